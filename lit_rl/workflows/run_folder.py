"""Asking after a run folder from outside the process that trains in it."""

import json
from pathlib import Path

from filelock import BaseFileLock, FileLock


def run_lock(folder: Path) -> BaseFileLock:
    """Held while a process trains in the folder. The system frees it if that process dies."""
    return FileLock(folder / ".lock")


def run_status(folder: Path) -> str:
    """finished, failed, interrupted, running (which a killed run also says) or not started."""
    summary = folder / "summary.json"
    return json.loads(summary.read_text())["status"] if summary.is_file() else "not started"
