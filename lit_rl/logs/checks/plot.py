"""Drawing a log, which is the quickest way to see a misread."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lit_rl.errors import UserError
from lit_rl.files import OUR_PICTURE, replacing
from lit_rl.logs.operator_log import OperatorLog
from lit_rl.logs.transitions import rows_in_use

if TYPE_CHECKING:
    from matplotlib.figure import Figure

POINTS = 2000  # across the page; longer logs show the lowest and highest value behind each
PANELS = {"observation": 24, "action": 12, "reward": 1}


def save_png(figure: Figure, path: Path) -> None:
    metadata = dict([OUR_PICTURE.decode().split("\0")])
    try:
        with replacing(path) as unfinished:
            figure.savefig(unfinished, format="png", dpi=110, metadata=metadata)
    except OSError as error:
        raise UserError(f"Cannot write the plot {path}: {error}") from error


def draw_log(log: OperatorLog) -> Figure:
    """Rows are evenly spaced, so that the night between two shifts takes no room."""
    from matplotlib.figure import Figure

    rows = log.rows
    columns = [
        (f"{name} ({role})", values)
        for role, named in rows.by_role().items()
        for name, values in list(named.items())[: PANELS[role]]
    ]
    first = np.arange(0, len(rows), -(-len(rows) // POINTS))
    edges = np.append(first, len(rows))
    dropped = np.logical_or.reduceat(~rows_in_use(rows, log.index), first)
    starts = first[np.logical_or.reduceat(rows.starts, first)][1:]
    figure = Figure(figsize=(12, 1.2 + 1.2 * len(columns)), layout="constrained")
    panels = figure.subplots(len(columns), sharex=True, squeeze=False)[:, 0]
    for (name, values), panel in zip(columns, panels, strict=True):
        present = np.where(np.isfinite(values), values, np.nan).astype(float)
        extremes = np.c_[np.fmin.reduceat(present, first), np.fmax.reduceat(present, first)]
        panel.plot(np.c_[first, edges[1:]].ravel(), extremes.ravel(), color="0.15", linewidth=0.8)
        behind = {"transform": panel.get_xaxis_transform(), "zorder": 0}
        panel.vlines(starts, 0, 1, "tab:blue", linewidth=0.6, label="new episode", **behind)
        panel.fill_between(
            edges, 0, np.append(dropped, 0), step="post", fc="mistyrose", label="dropped", **behind
        )
        panel.set_title(name, loc="left", fontsize=10, parse_math=False)
    panels[-1].set(xlim=(0, len(rows)), xlabel="Row" if rows.time is None else "Time")
    if (time := rows.time) is not None:
        panels[-1].xaxis.set_major_formatter(
            lambda row, _: time(int(np.clip(row, 0, len(rows) - 1))).replace(" ", "\n")
        )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower right", ncols=2)
    count = sum(map(len, rows.by_role().values()))
    shown = f" ({len(columns)} of {count} columns)" * (len(columns) < count)
    figure.suptitle(log.source + shown, parse_math=False)
    return figure
