"""Run folders: choosing one that destroys nothing, and asking after one from outside."""

import json
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from lit_rl.errors import UserError

OUTPUT = "output.txt"  # what a study's run prints
LOCK = ".lock"


def run_lock(folder: Path) -> BaseFileLock:
    """Held while a process trains in the folder. The system frees it if that process dies."""
    return FileLock(folder / LOCK)


def run_status(folder: Path) -> str:
    """finished, failed, interrupted, running (which a killed run also says) or not started."""
    return _summary(folder).get("status", "not started")


def run_holding(checkpoint: Path) -> Path | None:
    """The run folder that a checkpoint lies in, if it lies in one."""
    folder = Path(os.path.normpath(checkpoint / "../.."))
    inside = checkpoint.absolute().parent.name == "checkpoints"
    return folder if inside and "lit-rl" in _summary(folder).get("versions", ()) else None


def _summary(folder: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads((folder / "summary.json").read_text()))
    return {}


def contents(folder: Path) -> list[str]:
    """What a new run in this folder would be mixed up with."""
    return sorted({path.name for path in folder.glob("*")} - {OUTPUT, LOCK})


def make_empty(folder: Path) -> Path:
    if (folder / "checkpoints" / "last.ckpt").exists():
        raise UserError(f"{folder} holds a run already. Resume it with --ckpt_path {folder}.")
    if found := contents(folder):
        raise UserError(f"{folder} holds {found[0]}. Give --folder a new or an empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def make_next_version(root: Path) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    taken = [path.name.removeprefix("version_") for path in root.glob("version_*")]
    for version in count(1 + max((int(n) for n in taken if n.isdigit()), default=-1)):
        with suppress(FileExistsError):  # another run, started at the same moment, took it
            (folder := root / f"version_{version}").mkdir()
            break
    return folder


def branch(source: Path, folder: Path, checkpoint: dict[str, Any]) -> None:
    """Copy what the run had recorded by this checkpoint. `Records` cuts off the later rows."""
    from lit_rl.checkpoint import read_checkpoint

    for name in {"episodes.csv", "evaluations.csv"} & set(contents(source)):
        shutil.copyfile(source / name, folder / name)
    best = source / "checkpoints" / "best.ckpt"
    if best.is_file() and read_checkpoint(best)["steps"] <= checkpoint["steps"]:
        (folder / "checkpoints").mkdir()
        shutil.copyfile(best, folder / "checkpoints" / "best.ckpt")
