"""Time and memory of method F, the forecast and `operate`, as commands, on logs of several sizes.

python benchmarks/plant_sizes.py [ROWS ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import yaml
from plants.control import write_log
from plants.equations import Sump

STEPS = 5000


class Timed:
    """The sump as a connection, which notes how long each action takes to follow its reading."""

    def __init__(self) -> None:
        self.plant, self.delays = Sump(1, 0), []
        self.levers = dict(zip(Sump.levers, self.plant.rest, strict=True))

    def read(self) -> dict[str, float]:
        self.plant.step(*torch.tensor([*self.levers.values()])[:, None])
        readings = dict(zip(Sump.readings, map(float, self.plant.read()), strict=True))
        self.since = time.perf_counter()
        return readings | self.levers

    def write(self, levers: dict[str, float]) -> None:
        self.levers = levers
        self.delays.append(time.perf_counter() - self.since)

    def close(self) -> None:
        median, most = 1e3 * np.quantile(self.delays[:-1], [0.5, 0.999])
        print(f"An action follows in {median:.2f} ms, and 99.9% in {most:.2f} ms", file=sys.stderr)


def lit_rl(*arguments: object) -> dict:
    began = time.perf_counter()
    command = [sys.executable, "-m", "lit_rl", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parent) as process:
        result, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
    print(f"  {arguments[0]}: {time.perf_counter() - began:.0f} s, {usage.ru_maxrss / 1e6:.1f} GB")
    return result


if __name__ == "__main__":
    for rows in map(int, sys.argv[1:] or [20_000, 130_000, 1_300_000]):
        print(f"{rows:,} rows", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            spec, run = write_log(Sump, "sloppy", 11, rows, Path(scratch)), Path(scratch, "run")
            quiet = "--trainer.enable_progress_bar=false"
            lit_rl(
                "fit", "--config=naf_offline", f"--pretrain.log={spec}", f"--folder={run}", quiet
            )
            print(" ", lit_rl("evaluate", run, "--log", spec)["forecast"])
            live = {"clock": "machine", "connect": "plant_sizes.Timed"}
            live["fallback"] = {"Valve": "Inflow * 80 + 5 * (Level - 50)", "Pump": "Level > 55"}
            with spec.open("a") as file:
                yaml.safe_dump(live, file)
            options = f"--mode=control --steps={STEPS} --record={scratch}/record.csv".split()
            print(" ", lit_rl("operate", run, "--spec", spec, *options)["steps"], flush=True)
