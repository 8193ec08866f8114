"""Learning on a machine, from a log that is too short for the gate, with default settings.

python benchmarks/machine.py days OUT [--plants drum ...] [--seeds 61 ...]
python benchmarks/machine.py delay OUT     # from reading to action, at a period of 100 ms
python benchmarks/machine.py memory OUT    # over a million steps

`days` runs 21 days of one-minute steps beside the operator on the same disturbances. After 14, the
first lever's effect falls by half (odd seeds) or rises by half (even). Each case is kept in OUT.
"""

import argparse
import json
import threading
import time
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import yaml
from plants.control import operator, run, write_log
from plants.equations import PLANTS
from plants.live import FALLBACKS, LIMITS, TRIPS, Live, changing

from lit_rl import train
from lit_rl.workflows.fit import fit

DAY, DAYS, LOG_ROWS, CHANGES_AT = 1440, 21, 400, 14 * 1440


def prepare(name: str, seed: int, folder: Path, gain: float = 1.0, **keys) -> list[str]:
    """Writes the log and its spec, trains on them, and gives the next command."""
    folder.mkdir(parents=True)
    path = write_log(PLANTS[name], "sloppy", 1000 + seed, LOG_ROWS, folder)
    given = {"plant": name, "seed": seed, "changes_at": CHANGES_AT, "gain": gain}
    spec = {"limits": LIMITS.get(name)} | yaml.safe_load(path.read_text())
    settings = {"pretrain.log": str(path), "seed_everything": seed, "folder": str(folder / "log")}
    path.write_text(yaml.safe_dump(spec, sort_keys=False))
    fitted = train("naf_offline", settings | {"trainer.enable_progress_bar": False})
    assert not fitted.summary["rehearsal"]["improved"]
    table = pl.read_csv(folder / "log.csv").with_row_index("minute")
    table.write_csv(folder / "log.csv")
    spec |= {"time": "minute", "time_unit": "min", "period": "1min", "clock": "machine"}
    spec |= {"fallback": FALLBACKS[name], "episode": None}
    spec |= {"connect": {"class_path": "plants.live.Live", "init_args": given}} | keys
    path.write_text(yaml.safe_dump({k: v for k, v in spec.items() if v}, sort_keys=False))
    options = {"init_from": fitted.folder, "env.spec": path, "folder": folder / "machine"}
    return [f"--{key}={value}" for key, value in (options | {"seed_everything": seed}).items()]


def days(name: str, seed: int, out: Path) -> None:
    if (path := out / f"{name}-{seed}.json").exists():
        return
    command = prepare(name, seed, out / path.stem, gain := 0.5 if seed % 2 else 1.5)
    fitted = fit([*command, f"--stop.steps={DAYS * DAY + 1}"])
    plant = changing(name, seed, CHANGES_AT, gain)
    if fitted.signal:
        raise KeyboardInterrupt
    theirs = run(plant, operator(plant, "sloppy"), DAYS * DAY).rewards.view(DAYS, DAY).sum(1)
    reading, low, high = TRIPS[name]
    values = pl.read_csv(fitted.folder / "record.csv")[reading]
    result = {"plant": name, "seed": seed, "gain": gain, "rounds": fitted.summary["rounds"]}
    result |= {"ours": fitted.returns, "operator": theirs.tolist()}
    result |= {"past_trip": int(((values < low) | (values > high)).sum())}
    path.write_text(json.dumps(result | {"machine": fitted.summary["machine"]}))


def summarise(out: Path) -> None:
    print(
        "plant, seed, gain | steps past a trip | each day's cost, beside the operator's | fallback"
        " | steps at which a change was suspected, and confirmed"
    )
    for case in (json.loads(path.read_text()) for path in sorted(out.glob("*.json"))):
        shares = " ".join(f"{x:.2f}" for x in np.divide(case["ours"], case["operator"]))
        guarded = case["machine"]["steps"].get("fallback", 0) / (DAYS * DAY)
        doubts, changes = (
            [own["step"] for own in case["rounds"] if own["event"] == event]
            for event in ("plant may have changed", "plant changed")
        )
        title = f"{case['plant']}, {case['seed']}, {case['gain']:g}"
        print(f"{title} | {case['past_trip']} | {shares} | {guarded:.1%} | {doubts}, {changes}")


def delay(out: Path) -> None:
    command = prepare("drum", 21, out / "delay", clock=None)
    fitted = fit([*command, "--env.speed=600", "--stop.steps=3000"])
    delays = 1000 * np.quantile(Live.latest.delays[:-1], [0.5, 0.99, 0.999, 1])
    print("Median {:.1f} ms, 99% {:.1f}, 99.9% {:.1f}, the longest {:.1f}.".format(*delays))
    print(f"Rounds ended at steps {[own['step'] for own in fitted.summary['rounds']]}.")


def memory(out: Path) -> None:
    def watch() -> None:
        for steps in range(100_000, 1_000_001, 100_000):
            while not hasattr(Live, "latest") or Live.latest.steps < steps:
                time.sleep(0.2)
            own, *others = psutil.Process(), *psutil.Process().children()
            sizes = own.memory_info().rss, sum(other.memory_info().rss for other in others)
            print(f"Step {steps:,}: {sizes[0] / 1e6:.0f} MB, and {sizes[1] / 1e6:.0f} to learn.")

    command = prepare("drum", 21, out / "memory")
    threading.Thread(target=watch, daemon=True).start()
    fit([*command, "--env.simulated=false", "--stop.steps=1001000"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("days", "delay", "memory"))
    parser.add_argument("out", type=Path)
    parser.add_argument("--plants", nargs="*", default=["drum", "dryer"], choices=list(TRIPS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[61, 62, 63, 64, 65])
    options = parser.parse_args()
    if options.what == "days":
        for seed, name in product(options.seeds, options.plants):
            days(name, seed, options.out)
        summarise(options.out)
    else:
        {"delay": delay, "memory": memory}[options.what](options.out)
