"""One study with one worker, with two, and on a Ray cluster: its time, and whether it is the same.

python benchmarks/workers.py [1] [2] [ADDRESS of a Ray cluster]
"""

import csv
import sys
import tempfile
from pathlib import Path

from commands import lit_rl

STUDY = """
base: naf_pendulum
set: {stop.steps: 6000, evaluation.every: 0}
grid: {model.lr: [0.001, 0.002, 0.003]}
seeds: 4
"""

if __name__ == "__main__":
    tables = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(STUDY)
        for number, way in enumerate(sys.argv[1:] or ["1", "2"]):
            option = f"--workers {way}" if way.isdigit() else f"--ray {way}"
            seconds = lit_rl(f"study --config {folder}/study.yaml --out {folder}/{number} {option}")
            with Path(folder, str(number), "results.csv").open() as file:
                tables.append(list(csv.reader(file)))
            print(f"{option}: {seconds:.1f} s; results as the first's: {tables[-1] == tables[0]}")
