"""Running a command in a process of its own, so that a crash cannot take other runs with it."""

import multiprocessing
import os
import runpy
import sys
import threading
from collections import deque
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

# Forking a server that has imported Lightning saves each run two seconds. Windows has none.
_method = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
_context: Any = multiprocessing.get_context(_method)
_context.set_forkserver_preload(["lit_rl.workflows.fit", "lit_rl.workflows.collect"])
_live: dict[Any, int] = {}  # each process, and its place among those that run
_bookkeeping = threading.Lock()  # starting a process also reads the exit codes of the others


def run_command(arguments: list[str], cwd: Path, output: Path) -> int:
    """The exit code of `lit-rl ARGUMENTS`, run on one thread."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with _bookkeeping:
        place = min(set(range(len(_live) + 1)) - set(_live.values()))
        process = _context.Process(target=_main, args=(arguments, cwd, output, environment, place))
        process.start()
        _live[process] = place
    wait([process.sentinel])
    with _bookkeeping:
        process.join()
        del _live[process]
    return process.exitcode


def stop_all() -> None:
    """Ask every running command to save and end."""
    with _bookkeeping:
        for process in _live:
            process.terminate()


def take_turn_on_gpus(place: int, gpus: int) -> None:
    """Put another GPU first for each worker. Counting them has not yet started CUDA."""
    if gpus > 1:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = deque(visible.split(",")[:gpus] if visible else map(str, range(gpus)))
        names.rotate(-place)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names)


def _main(
    arguments: list[str], cwd: Path, output: Path, environment: dict[str, str], place: int
) -> None:
    import torch

    os.chdir(cwd)
    os.environ.update(environment)
    torch.set_num_threads(1)
    take_turn_on_gpus(place, torch.cuda.device_count())
    with output.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv[1:] = arguments
    runpy.run_module("lit_rl", run_name="__main__", alter_sys=True)
