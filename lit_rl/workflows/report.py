"""The `report` command."""

import base64
import csv
import math
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from lit_rl.errors import require
from lit_rl.experience import WINDOW
from lit_rl.files import OUR_PICTURE, check_output
from lit_rl.workflows.reports import statistics
from lit_rl.workflows.reports.atari import find_suites
from lit_rl.workflows.reports.curves import draw_task
from lit_rl.workflows.reports.runs import Group, Run, find_groups

Row = dict[str, Any]
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
SIGNATURES = {
    "report.html": b"A run's score is the mean return of its last",
    "results.csv": b"task,setting,runs,finished,failed",
    "atari.csv": b"setting,runs,iqm",
}


@dataclass
class Reported:
    page: str
    table: str
    results: list[Row]
    atari: list[Row]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return f"Compared {len(self.results)} setting(s).\n{self.page}\n{self.table}"


def check_outputs(root: Path, overwrite: bool) -> None:
    """An earlier report may be replaced, and with it the figures beside it."""
    for name, signature in SIGNATURES.items():
        check_output(root / name, overwrite, signature=signature)


def report(
    folder: str,
    last: int | None = None,
    thresholds: list[float] | None = None,
    overwrite: bool = False,
) -> Reported:
    root = Path(folder)
    groups, options = find_groups(root)
    check_outputs(root, overwrite)
    redrawn = overwrite or (root / "report.html").exists()
    last = options.get("last", WINDOW) if last is None else last
    require(isinstance(last, int) and last > 0, "last", last, "a whole number above 0")
    thresholds = np.ravel(thresholds or options.get("thresholds", [])).tolist()
    (root / "figures").mkdir(exist_ok=True)

    def keep(figure: Figure, name: str) -> str:
        path = root / "figures" / re.sub(r"[^\w.-]+", "_", f"{name}.png")
        check_output(path, redrawn, signature=OUR_PICTURE)
        figure.savefig(path, dpi=130, metadata={"Software": "lit_rl"})
        return base64.b64encode(path.read_bytes()).decode()

    suites: list[dict[str, Any]] = [
        {"games": own.games, "rows": [*own.rows()], "image": keep(own.profile(), f"profile_{n}")}
        for n, own in enumerate(find_suites(groups), 1)
    ]
    if atari := [row for suite in suites for row in suite["rows"]]:
        _write_table(root / "atari.csv", atari)
    tasks: list[dict[str, Any]] = []
    for name in dict.fromkeys(group.task for group in groups):
        own = [group for group in groups if group.task == name]
        images = [(curve, keep(figure, f"{name}_{curve}")) for curve, figure in draw_task(own)]
        rows = [_summarize(group, own[0], last, thresholds) for group in own]
        tasks.append({"name": name, "rows": rows, "images": images})
    results = [row for task in tasks for row in task["rows"]]
    _write_table(root / "results.csv", results)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("lit_rl.workflows", "reports"), autoescape=True
    )
    pages.filters["number"] = _number
    page = pages.get_template("page.html").render(
        title=root.resolve().name,
        last=last,
        tasks=tasks,
        suites=suites,
        thresholds=[f"{threshold:g}" for threshold in thresholds],
        unfinished=[(g.label, run) for g in groups for run in g.runs if run.status != "finished"],
    )
    (root / "report.html").write_text(page, encoding="utf-8")
    return Reported(str(root / "report.html"), str(root / "results.csv"), results, atari)


def _summarize(group: Group, baseline: Group, last: int, thresholds: list[float]) -> Row:
    row: Row = {
        "task": group.task,
        "setting": group.label,
        "runs": len(group.runs),
        "finished": len(group.finished),
        "failed": sum(run.status == "failed" for run in group.runs),
    }
    if not group.finished:
        return row
    sides = [group.finished, [] if group is baseline else baseline.finished]
    scores, theirs = (np.array([run.episodes["return"][-last:].mean() for run in s]) for s in sides)
    row |= _spread("mean", "std", scores)
    row |= statistics.estimate(scores, statistics.interquartile_mean).columns("iqm")
    row |= _compare("", scores, theirs, ("worse", "better"))
    for name, measure in (("overall", Run.overall), ("evaluation", Run.last_evaluation)):
        ours, others = (np.array([measure(run) for run in side]) for side in sides)
        if np.isfinite(ours).all():
            row |= _spread(name, f"{name}_std", ours)
            if np.isfinite(others).all():
                row |= _compare(f"{name}_", ours, others, ("worse", "better"))
    for threshold in thresholds:
        for unit in ("steps", "seconds"):
            ours, others = (
                np.reshape([run.reaching(threshold, unit) for run in s], (-1, 2)) for s in sides
            )
            name, median = (
                f"{unit}_to_{threshold:g}",
                np.median(np.where(ours[:, 1], ours[:, 0], np.inf)),
            )
            row[f"reached_{threshold:g}"] = int(ours[:, 1].sum())
            row[name] = float(median) if math.isfinite(median) else "never"
            row |= _compare(f"{name}_", ours[:, 0], others[:, 0], ("sooner", "later"))
    return row


def _spread(mean: str, deviation: str, values: np.ndarray) -> Row:
    row = {mean: float(values.mean())}
    return row | {deviation: float(values.std(ddof=1))} if len(values) > 1 else row


def _compare(prefix: str, ours: np.ndarray, theirs: np.ndarray, words: tuple[str, str]) -> Row:
    if not theirs.size:
        return {}
    gap, is_clear = statistics.difference(ours, theirs)
    verdict = words[gap.value > 0] if is_clear else "within the noise"
    return gap.columns(f"{prefix}difference") | {f"{prefix}verdict": verdict}


def _number(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _write_table(path: Path, rows: list[Row]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        columns = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
        writer = csv.DictWriter(file, list(columns))
        writer.writeheader()
        writer.writerows({key: _as_cell(value) for key, value in row.items()} for row in rows)


def _as_cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS)
        else value
    )
