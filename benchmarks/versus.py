"""Every command and the Python interface, beside the fastest peer on the same work.

python benchmarks/versus.py [GROUP ...] [--repeats 3] [--without TorchRL ...] [--d3rlpy-python PATH]

Needs the `benchmarks` extra. d3rlpy pins an older Gymnasium, so give it an environment of its
own. Each case runs in a fresh process, in turn, and gives the seconds for one unit of its work.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import commands
import sampling
import training

GROUPS = training.GROUPS | sampling.GROUPS | commands.GROUPS
PEERS = ("SB3", "SBX", "TorchRL", "d3rlpy")


def measure(group: str, case: str, folder: str, python: str = sys.executable) -> float:
    command = [python, str(Path(__file__).resolve()), group, f"--case={case}"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{group}, {case}:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def shown(seconds: float) -> str:
    factor, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * factor:.3g} {unit}"


def compare(group: str, folder: str, repeats: int, without: list[str], d3rlpy_python: str) -> None:
    cases = [case for case in GROUPS[group] if not any(part in case for part in without)]
    times: dict[str, list[float]] = {case: [] for case in cases}
    for _ in range(repeats):
        for case, found in times.items():
            python = d3rlpy_python if case.startswith("d3rlpy") else sys.executable
            found.append(measure(group, case, folder, python))
    medians = {case: statistics.median(found) for case, found in times.items()}
    peer = min((time for case, time in medians.items() if case.startswith(PEERS)), default=None)
    for case, found in times.items():
        spread = f"({shown(min(found))} to {shown(max(found))})"
        ratio = f"{peer / medians[case]:.2f}×" if peer else ""
        print(f"{group:18} {case:30} {shown(medians[case]):>9} {spread:24} {ratio}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"the start of any of: {', '.join(GROUPS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--without", nargs="+", default=[], help="parts of cases' names")
    parser.add_argument("--d3rlpy-python", default=sys.executable)
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(GROUPS[options.groups[0]][options.case]())
        return
    with tempfile.TemporaryDirectory() as folder:  # shared, so that inputs are made only once
        for group in GROUPS:
            if group.startswith(tuple(options.groups) or ""):
                compare(group, folder, options.repeats, options.without, options.d3rlpy_python)


if __name__ == "__main__":
    main()
