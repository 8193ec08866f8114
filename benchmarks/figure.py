"""One of a study's figures, with only some of its settings, as the docs show them.

python benchmarks/figure.py STUDY TASK CURVE OUT [WORD ...]

CURVE is steps, seconds, episodes, evaluation or max_q. A setting is drawn if its label has a WORD.
"""

import sys
from pathlib import Path

from lit_rl.workflows.reports.curves import draw_task
from lit_rl.workflows.reports.runs import find_groups

if __name__ == "__main__":
    study, task, curve, out, *words = sys.argv[1:]
    groups = [
        group
        for group in find_groups(Path(study))[0]
        if group.task == task and (not words or set(words) & set(group.label.split()))
    ]
    dict(draw_task(groups))[f"{curve}_1"].savefig(out, dpi=110)
