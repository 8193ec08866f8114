"""Method F and its forecasts on six plants, each with three operators, against the true equations.

python benchmarks/plant_suite.py OUT [--seeds 11 ...] [--plants sump ...] [--operators sloppy ...]

Each case is kept in OUT, so a study that is stopped goes on. The summary covers all that is there,
what neorl.py wrote included.
"""

import argparse
import json
import tempfile
from itertools import product
from pathlib import Path
from statistics import median

import torch
from joblib import Parallel, delayed
from plants.cases import run_case
from plants.control import OPERATORS, operator, run, score, tune_reference, with_policy, write_log
from plants.equations import PLANTS

ROWS = 20_000
BETTER = "better than the operator"


def reference(name: str, out: Path) -> None:
    kind, path = PLANTS[name], out / f"reference-{name}.txt"
    if not path.exists():
        torch.set_num_threads(1)
        plant = kind(-(-ROWS // kind.episode), 0)
        logged = run(plant, operator(plant, "sloppy"), kind.episode)
        path.write_text(str(score(kind, tune_reference(kind, logged).afresh)[0]))


def case(name: str, style: str, seed: int, out: Path) -> None:
    kind, path = PLANTS[name], out / f"{name}-{style}-{seed}.json"
    if path.exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        log = write_log(kind, style, seed, ROWS, Path(scratch))
        result = run_case(
            log, seed, lambda x: score(kind, lambda _: with_policy(kind, x)), Path(scratch, "run")
        )
    level, past = score(kind, lambda plant: operator(plant, style))
    result |= {"plant": name, "style": style, "operator": level, "operator_past_limits": past}
    path.write_text(json.dumps(result))


def spread(values: list[float], form: str) -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def summarise(out: Path) -> None:
    cases = [json.loads(path.read_text()) for path in sorted(out.glob("*.json"))]
    print("log | operator | reference | clone | F | gap closed | kept | past limits")
    for name, style in product(PLANTS, OPERATORS):
        if own := [x for x in cases if (x.get("plant"), x.get("style")) == (name, style)]:
            level, best = own[0]["operator"], float((out / f"reference-{name}.txt").read_text())
            ours = [x["policies"]["fitted"] for x in own]
            print(
                f"{name}, {style} | {level:.3f} | {best:.3f} | "
                f"{median(x['clone'] for x in own):.3f} | "
                f"{spread([x['true'] for x in ours], '.3f')} | "
                f"{spread([(x['true'] - level) / (best - level) for x in ours], '.0%')} | "
                f"{sum(x['improved'] for x in own)} of {len(own)} | "
                f"{own[0]['operator_past_limits']:.2%}, {max(x['past_limits'] for x in ours):.2%}"
            )
    judged = [(x, own) for x in cases for own in x["policies"].values()]
    praised = [own["true"] > x["operator"] for x, own in judged if own["verdict"] == BETTER]
    good = [
        own["verdict"] == BETTER
        for x, own in judged
        if x.get("style") != "blind" and own["true"] - x["operator"] >= 0.2 * abs(x["operator"])
    ]
    held = [y["low"] <= own["true"] <= y["high"] for _, own in judged if (y := own["forecast"])]
    bad = sum(
        own["true"] < x["operator"] for x, own in judged if own is not x["policies"]["fitted"]
    )
    falls = [(x["clone"] - x["policies"]["fitted"]["true"]) / abs(x["clone"]) for x in cases]
    print(f"{len(judged)} policies, of which {bad} were spoilt to below their operator.")
    print(f"'{BETTER}' was said of {len(praised)}, and wrongly of {praised.count(False)}.")
    print(f"It was said of {sum(good)} of the {len(good)} that cut the cost by a fifth.")
    print(f"The interval held the true figure for {sum(held)} of the {len(held)} that had one.")
    print(f"The worst fall below the clone was {max(falls):.1%}.")
    print(f"Seconds for a fit: {spread([x['seconds'] for x in cases], '.0f')}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", nargs="*", type=int, default=[11, 12, 13, 14, 15])
    parser.add_argument("--plants", nargs="+", default=list(PLANTS), choices=list(PLANTS))
    parser.add_argument("--operators", nargs="+", default=OPERATORS, choices=OPERATORS)
    parser.add_argument("--workers", type=int, default=-1)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    grid = product(options.seeds, options.plants, options.operators)
    Parallel(options.workers)(
        [delayed(reference)(name, options.out) for name in options.plants]
        + [delayed(case)(name, style, seed, options.out) for seed, name, style in grid]
    )
    summarise(options.out)
