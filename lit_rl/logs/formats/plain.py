"""Reading a table in the plain form, which needs no spec."""

import json
import re
from pathlib import Path

import numpy as np

from lit_rl.errors import UserError
from lit_rl.logs.rows import Rows, after
from lit_rl.logs.tables.episodes import group_episodes
from lit_rl.logs.tables.sheets import Layout
from lit_rl.logs.tables.table import Contents, Table

REQUIRED = ("episode", "obs_0", "action_0")
OPTIONAL = ("reward", "terminated", "truncated")
# Ignoring one of these would lose the rewards or the terminals without a word.
LOOKALIKES = {
    "reward": ("rewards",),
    "terminated": ("terminal", "terminals", "done", "dones"),
    "truncated": ("timeout", "timeouts"),
}


def read_plain(path: Path) -> Rows:
    table = Table(path, Layout(), REQUIRED)
    if not all(name in table for name in REQUIRED):
        raise UserError(_needs_a_spec(table))
    observations, actions, following = (_family(table, x) for x in ("obs", "action", "next_obs"))
    if following and len(following) != len(observations):
        raise UserError(
            f"{path} has {len(observations)} obs columns and {len(following)} next_obs columns. "
            "Give each its next_obs, or none."
        )
    optional = [name for name in OPTIONAL if name in table]
    contents = table.read([*observations, *actions, *following, *optional], ["episode"])
    starts, warnings = group_episodes(contents, "episode")
    terminated, truncated = _flag(contents, "terminated"), _flag(contents, "truncated")
    warnings += [
        f'{path}: the column "{other}" is not read. To have it read, rename it "{name}".'
        for name, others in LOOKALIKES.items()
        for other in others
        if other in table and name not in table
    ]
    values = contents.numbers
    return Rows(
        source=str(path),
        files=[path],
        observations={name: values[name] for name in observations},
        actions={name: values[name] for name in actions},
        rewards=values.get("reward"),
        starts=starts | after(terminated | truncated),
        terminated=terminated,
        locate=contents.locate,
        next_observations={name: values[name] for name in following} or None,
        removed=contents.removed,
        warnings=warnings,
    )


def _family(table: Table, prefix: str) -> list[str]:
    """As many names as the table has of this kind, so that a gap shows as a missing column."""
    count = sum(bool(re.fullmatch(rf"{prefix}_\d+", key)) for key in table.positions)
    return [f"{prefix}_{i}" for i in range(count)]


def _flag(contents: Contents, name: str) -> np.ndarray:
    if name not in contents.numbers:
        return np.zeros(len(contents.row), bool)
    values = contents.numbers.pop(name)
    if (wrong := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        row = int(wrong.argmax())
        raise UserError(f"{contents.locate(row, name)}: {values[row]:g} is neither 0 nor 1.")
    return values == 1


def _needs_a_spec(table: Table) -> str:
    def quote(name: str) -> str:
        return name if re.fullmatch(r"\w[\w .-]*", name) else json.dumps(name, ensure_ascii=False)

    names = [quote(name) for name in table.names if name]
    times = [name for name in names if re.search("time|date|sec", name, re.IGNORECASE)][:1]
    *sensors, lever = [name for name in names if name not in times] or ["lever"]
    spec = [
        f"files: {quote(table.path.name)}",
        *([] if table.has_header else [f"columns: [{', '.join(names)}]  # name them"]),
        *(f"time: {name}" for name in times),
        f"observations: [{', '.join(sensors[:4])}]  # what the controller sees",
        f"actions: {{{lever}: [0, 100]}}  # what it sets, with the limits",
    ]
    lacking = ", ".join(name for name in REQUIRED if name not in table)
    return (
        f"{table.path} is not in the plain form (it has no column {lacking}), so it needs a spec.\n"
        f"Its columns are {table.listing()}.\n"
        f"Save lines like these beside it as {table.path.stem}.yaml, put each column where it "
        "belongs, and give that file as the log:\n\n" + "\n".join(f"  {line}" for line in spec)
    )
