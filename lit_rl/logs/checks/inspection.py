"""The account of a log that `inspect` gives."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.errors import require
from lit_rl.files import check_output
from lit_rl.logs.checks.plot import draw_log, save_png
from lit_rl.logs.checks.problems import find_problems
from lit_rl.logs.read import read_log
from lit_rl.logs.rows import outside_limits
from lit_rl.logs.transitions import find_transitions


@dataclass(frozen=True)
class ColumnRange:
    name: str
    role: str
    min: float
    mean: float
    max: float
    missing: int


@dataclass(frozen=True)
class Inspection:
    source: str
    rows: int
    transitions: int
    episodes: int
    episodes_without_transitions: int
    mean_return: float | None
    min_return: float | None
    max_return: float | None
    columns: list[ColumnRange]
    dropped: dict[str, int]
    problems: list[str]
    trainable: bool
    plot: str | None

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        counts = f"rows {self.rows:,}, transitions {self.transitions:,}, episodes {self.episodes:,}"
        if self.episodes_without_transitions:
            counts += f" (and {self.episodes_without_transitions:,} with no transition)"
        returns = "No rewards, so only cloning (method A) can learn from it."
        if self.mean_return is not None:
            spread = f"from {self.min_return:g} to {self.max_return:g}"
            returns = f"Return: mean {self.mean_return:g}, {spread}"
        width = max(len(column.name) for column in self.columns) + 2
        lines = [
            f"{self.source}: {counts}",
            returns,
            "",
            f"{'':{width}}{'':12}{'min':>12}{'mean':>12}{'max':>12}{'missing':>12}",
            *(
                f"{c.name:{width}}{c.role:12}{c.min:12.5g}{c.mean:12.5g}{c.max:12.5g}{c.missing:12,}"
                for c in self.columns
            ),
            "",
            "Rows dropped:" if self.dropped else "No row was dropped.",
            *(f"{count:12,}  {reason}" for reason, count in self.dropped.items()),
            "Problems:" if self.problems else "No problem was found.",
            *(f"  - {problem}" for problem in self.problems),
        ]
        if not self.trainable:
            lines.append("Training will not start until the actions are inside their limits.")
        return "\n".join(lines + ([f"Plot: {self.plot}"] if self.plot else []))


def inspect_log(path: str | Path, plot: str | None = None, overwrite: bool = False) -> Inspection:
    """With `plot`, the log is also drawn to that PNG file."""
    require(not plot or plot.lower().endswith(".png"), "--plot", plot, "a .png file")
    log = read_log(path)
    if plot:
        check_output(plot, overwrite, log.files)
        save_png(draw_log(log), Path(plot))
    rows, returns = log.rows, log.episode_returns()
    episodes = len(np.unique(log.episode))
    return Inspection(
        source=log.source,
        rows=len(rows) + rows.removed.total() - rows.repeated,
        transitions=len(log),
        episodes=episodes,
        episodes_without_transitions=int(rows.starts.sum()) - episodes,
        mean_return=float(returns.mean()) if len(returns) else None,
        min_return=float(returns.min()) if len(returns) else None,
        max_return=float(returns.max()) if len(returns) else None,
        columns=[
            _column_range(name, role, values if rows.wanted is True else values[rows.wanted])
            for role, columns in rows.by_role().items()
            for name, values in columns.items()
        ],
        dropped=find_transitions(rows)[1],
        problems=find_problems(log),
        trainable=not outside_limits(rows),
        plot=plot,
    )


def _column_range(name: str, role: str, values: np.ndarray) -> ColumnRange:
    present = values[np.isfinite(values)]
    # Through text, so that float32's 0.1 is reported as 0.1.
    low, high = float(str(present.min())), float(str(present.max()))
    return ColumnRange(
        name, role, low, float(present.mean(dtype=float)), high, len(values) - len(present)
    )
