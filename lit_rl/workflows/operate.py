"""The `operate` command."""

import math
from pathlib import Path

from lit_rl.checkpoint import find_checkpoint
from lit_rl.errors import require
from lit_rl.files import check_output
from lit_rl.machines.shift import Operated, Shift
from lit_rl.policy.loading import load_policy
from lit_rl.workflows.hardware import tune_process


def operate(
    run: str,
    spec: str,
    record: str,
    mode: str = "shadow",
    steps: int | None = None,
    speed: float = 1.0,
    overwrite: bool = False,
    allow: tuple[str, ...] = (),
) -> Operated:
    require(mode in ("shadow", "control"), "--mode", mode, "shadow or control")
    require(steps is None or steps > 0, "--steps", steps, "above 0")
    require(0 < speed < math.inf, "--speed", speed, "above 0")
    require(Path(record).suffix.lower() == ".csv", "--record", record, "a .csv file")
    shift = Shift(load_policy(run, allow), spec, mode == "control", speed)
    check_output(record, overwrite, [find_checkpoint(run), *shift.log.files])
    tune_process()
    return shift.run(Path(record), steps, overwrite)
