"""Learning curves: the mean over seeds, in a band of one standard deviation."""

import textwrap
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from lit_rl.experience import WINDOW
from lit_rl.workflows.reports.runs import Group

POINTS = 300
MOST_LINES = 6
LABEL_WIDTH = 60  # characters
RETURN = f"return (mean of {WINDOW} episodes)"
CURVES = {  # a run's table, x, y, and what y is
    "steps": ("episodes", "steps", "moving", RETURN),
    "seconds": ("episodes", "seconds", "moving", RETURN),
    "episodes": ("episodes", "episode", "return", "return"),
    "evaluation": ("evaluations", "steps", "mean_return", "return without exploration"),
    "max_q": ("max_q", "steps", "q", "episode's mean of max Q"),
}


def draw_task(groups: list[Group]) -> Iterator[tuple[str, Figure]]:
    """Many settings are spread over several figures, each with the baseline."""
    baseline, others = groups[0], groups[1:]
    for part, start in enumerate(range(0, max(1, len(others)), MOST_LINES - 1), 1):
        for name, curve in CURVES.items():
            if figure := _draw([baseline, *others[start : start + MOST_LINES - 1]], *curve):
                yield f"{name}_{part}", figure


def _draw(groups: list[Group], table: str, x: str, y: str, meaning: str) -> Figure | None:
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes, lines, labels = figure.subplots(), [], []
    for colour, group in enumerate(groups):
        tables = [getattr(run, table) for run in group.finished or group.runs]
        if not (tables := [found for found in tables if found[x].size]):
            continue
        # A run that stopped early keeps its last value; dropping it would bend the mean.
        grid = np.linspace(max(t[x][0] for t in tables), max(t[x][-1] for t in tables), POINTS)
        values = np.array([np.interp(grid, found[x], found[y]) for found in tables])
        middle, spread = values.mean(0), values.std(0, ddof=int(len(tables) > 1))
        lines += axes.plot(grid, middle, f"C{colour}", marker="o" if grid[0] == grid[-1] else None)
        axes.fill_between(
            grid, middle - spread, middle + spread, color=f"C{colour}", alpha=0.15, lw=0
        )
        labels.append(textwrap.fill(f"{group.label} (n={len(tables)})", LABEL_WIDTH))
    if not lines:
        return None
    axes.set(xlabel=x, ylabel=meaning)
    axes.set_title(groups[0].task, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    legend = axes.legend(lines, labels, fontsize="small")
    legend.set_in_layout(False)  # or a large one would squeeze the curves away
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
