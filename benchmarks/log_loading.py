"""Time and peak memory of `read_log` on a large CSV file, beside polars' bare `read_csv`.

python benchmarks/log_loading.py [--rows 10000000] [--repeats 3]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

COLUMNS = 20
SENSORS = [f"obs_{i}" for i in range(15)]
SPEC = {
    "files": "log.csv",
    "time": "seconds",
    "episode": "episode",
    "observations": SENSORS,
    "actions": {"action_0": [-9, 9], "action_1": [-9, 9]},
    "reward": "reward - abs(obs_0)",
    "hold": ["action_0", "action_1"],
    "missing": [-999],
}
READERS = {
    "polars.read_csv": ("from polars import read_csv as read", "log.csv"),
    "read_log, plain": ("from lit_rl.logs import read_log as read", "log.csv"),
    "read_log, spec": ("from lit_rl.logs import read_log as read", "log.yaml"),
    "inspect_log, spec": ("from lit_rl.logs import inspect_log as read", "log.yaml"),
}
# VmHWM and not ru_maxrss, which a child inherits from its parent. Linux only.
MEASURE = """
import re, sys, time
start = time.perf_counter()
read(sys.argv[1])
seconds = time.perf_counter() - start
print(seconds, re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


def write_table(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    names = [*SENSORS, "action_0", "action_1", "reward"]
    with path.open("wb") as file:
        for start in range(0, rows, 100_000):
            step = np.arange(start, min(start + 100_000, rows))
            values = {name: random.standard_normal(len(step), np.float32) for name in names}
            block = pl.DataFrame({"episode": step // 1000, "seconds": step, **values})
            block.write_csv(file, include_header=start == 0, float_precision=4)


def measure(imports: str, path: Path) -> tuple[float, float]:
    """Seconds and peak resident bytes, in a fresh process."""
    output = subprocess.check_output([sys.executable, "-c", imports + MEASURE, path])
    seconds, kibibytes = map(float, output.split())
    return seconds, kibibytes * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for rows in (arguments.rows // 10, arguments.rows):
        with tempfile.TemporaryDirectory() as folder:
            write_table(Path(folder, "log.csv"), rows)
            Path(folder, "log.yaml").write_text(json.dumps(SPEC))
            rounds = [
                [measure(imports, Path(folder, name)) for imports, name in READERS.values()]
                for _ in range(arguments.repeats)
            ]
        print(f"{rows:,} rows of {COLUMNS} columns")
        bare = statistics.median(each[0][0] for each in rounds)
        for name, results in zip(READERS, zip(*rounds, strict=True), strict=True):
            seconds = statistics.median(seconds for seconds, _ in results)
            peak = max(peak for _, peak in results)
            print(
                f"  {name:18}{seconds:6.2f} s ({seconds / bare:.2f} of bare)"
                f"{peak / 1e9:6.2f} GB ({peak / (4 * COLUMNS * rows):.2f} of float32)"
            )


if __name__ == "__main__":
    main()
