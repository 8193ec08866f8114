"""Operator logs: reading, writing and checking them. Nothing here needs torch."""

from lit_rl.logs.checks.inspection import Inspection, inspect_log
from lit_rl.logs.checks.problems import check_trainable, find_problems
from lit_rl.logs.formats.write import check_writable, write_log
from lit_rl.logs.operator_log import OperatorLog
from lit_rl.logs.read import read_log
from lit_rl.logs.recognition.fingerprint import Fingerprint

__all__ = [
    "Fingerprint",
    "Inspection",
    "OperatorLog",
    "check_trainable",
    "check_writable",
    "find_problems",
    "inspect_log",
    "read_log",
    "write_log",
]
