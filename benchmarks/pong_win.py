"""Time to +18 on Pong from the command's start, beside the time SB3's DQN needs for 10,000 steps.

python benchmarks/pong_win.py [--config NAME] [--seeds 311 ...] [fit's options]
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
from pathlib import Path

from versus import measure

from lit_rl.workflows.reports.runs import Run


def lit_rl(*arguments: object) -> dict:
    command = [sys.executable, "-m", "lit_rl", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="dqn_weighted_pong_fast")
    parser.add_argument("--seeds", nargs="+", default=range(311, 316))
    options, overrides = parser.parse_known_args()
    rate = 1 / measure("atari-pong", "SB3 DQN", ".")
    print(f"SB3 at its best: {rate:.0f} steps/s, so {10_000 / rate:.0f} s for 10,000", flush=True)
    times = []
    for seed in options.seeds:
        run = lit_rl("fit", "--config", options.config, "--seed_everything", seed, *overrides)
        games = Run(Path(run["folder"]))
        (steps, won), (seconds, _) = (games.reaching(18, unit) for unit in ("steps", "seconds"))
        times.append(seconds if won else math.inf)
        played = lit_rl("evaluate", run["folder"], "--episodes", 10, "--seed", 20_000)
        print(
            f"seed {seed}: {'+18' if won else 'no win'} after {steps:,.0f} steps "
            f"and {seconds:.0f} s; the run took {run['seconds']:.0f} s; "
            f"{played['mean_return']:.1f} ± {statistics.pstdev(played['returns']):.1f} "
            "in 10 new games",
            flush=True,
        )
    print(f"Median: the time of {statistics.median(times) * rate:,.0f} SB3 steps")


if __name__ == "__main__":
    main()
