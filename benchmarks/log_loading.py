"""Time and peak memory of `read_log` on large CSV files, beside polars' bare `read_csv` of each.

python benchmarks/log_loading.py [--rows 10000000] [--repeats 3] [--only wide]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

SENSORS, LEVERS = [f"obs_{i}" for i in range(15)], ["action_0", "action_1"]
SIGNALS = [*SENSORS, *LEVERS, "reward"]
BLOCK = 100_000
SPEC = {
    "files": "log.csv",
    "time": "time",
    "observations": SENSORS,
    "actions": {name: [-9, 9] for name in LEVERS},
    "reward": "reward - abs(obs_0)",
    "hold": LEVERS,
    "missing": [-999],
}
NARROW = {
    "files": "log.csv",
    "time": "time",
    "observations": "obs_0",
    "actions": {"action_0": [-9, 9]},
}
TAGS = SPEC | {"tag": "tag", "value": "value"}
SHAPES = {
    "wide": SPEC | {"episode": "episode"},
    "wide, dates": SPEC,
    "narrow, dates": NARROW,
    "tags, by time": TAGS,
    "tags, by tag": TAGS,
}
# VmHWM and not ru_maxrss, which a child inherits from its parent. Linux only.
MEASURE = """
import re, sys, time
start = time.perf_counter()
read(sys.argv[1])
seconds = time.perf_counter() - start
print(seconds, re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


def blocks(shape: str, rows: int) -> Iterator[pl.DataFrame]:
    """Levers are logged in a tenth of the rows, as when they change, except in the plain form."""
    random = np.random.default_rng(0)
    steps = rows * 10 // (10 * len(SIGNALS) - 9 * len(LEVERS)) if "tags" in shape else rows
    signals = ["obs_0", "action_0"] if "narrow" in shape else SIGNALS
    for names in [[name] for name in signals] if shape == "tags, by tag" else [signals]:
        for start in range(0, steps, BLOCK):
            step = pl.int_range(start, min(start + BLOCK, steps), eager=True)
            values = {name: random.standard_normal(len(step), np.float32) for name in names}
            if shape == "wide":
                yield pl.DataFrame({"episode": step // 1000, "time": step, **values})
                continue
            block = pl.DataFrame({"time": pl.from_epoch(step + 1_700_000_000), **values})
            if "narrow" not in shape:
                block = block.with_columns(
                    pl.when(step % 10 == 0).then(x) for x in LEVERS if x in names
                )
            if "tags" in shape:
                block = block.unpivot(index="time", variable_name="tag").drop_nulls().sort("time")
            yield block


def write_table(path: Path, shape: str, rows: int) -> None:
    with path.open("wb") as file:
        for i, block in enumerate(blocks(shape, rows)):
            block.write_csv(file, include_header=i == 0, float_precision=4, datetime_format="%F %T")


def measure(reader: str, path: Path) -> tuple[float, float]:
    """Seconds and peak resident bytes, in a fresh process."""
    imports = "from {} import {} as read".format(*reader.rsplit(".", 1))
    output = subprocess.check_output([sys.executable, "-c", imports + MEASURE, path])
    seconds, kibibytes = map(float, output.split())
    return seconds, kibibytes * 1024


def compare(shape: str, rows: int, repeats: int) -> None:
    readers = [("polars.read_csv", "log.csv"), ("lit_rl.logs.read_log", "log.yaml")]
    if shape == "wide":
        readers += [("lit_rl.logs.read_log", "log.csv"), ("lit_rl.logs.inspect_log", "log.yaml")]
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "log.csv"), shape, rows)
        Path(folder, "log.yaml").write_text(json.dumps(SHAPES[shape]))
        rounds = [[measure(x, Path(folder, name)) for x, name in readers] for _ in range(repeats)]
    print(f"{shape}: {rows:,} rows")
    bare = statistics.median(each[0][0] for each in rounds)
    for (reader, name), results in zip(readers, zip(*rounds, strict=True), strict=True):
        seconds = statistics.median(seconds for seconds, _ in results)
        peak = max(peak for _, peak in results)
        call = f"{reader.rsplit('.')[-1]}({name})"
        print(
            f"  {call:24}{seconds:6.2f} s ({seconds / bare:.2f} of bare){peak / 1e9:6.2f} GB",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=SHAPES)
    arguments = parser.parse_args()
    for shape in arguments.only:
        for rows in arguments.rows:
            compare(shape, rows, arguments.repeats)


if __name__ == "__main__":
    main()
