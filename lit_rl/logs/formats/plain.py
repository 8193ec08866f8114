"""Reading a table in the plain form, which needs no spec."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.formats.roles import FLAGS, find_roles, mark_episodes
from lit_rl.logs.rows import Rows
from lit_rl.logs.spec.proposal import propose_spec
from lit_rl.logs.tables.cells import Column, as_number
from lit_rl.logs.tables.episodes import group_episodes
from lit_rl.logs.tables.sheets import Layout
from lit_rl.logs.tables.table import Table

REQUIRED = ("episode", "obs_0", "action_0")


def read_plain(path: Path) -> Rows:
    table = Table(path, Layout(), REQUIRED)
    if absent := ", ".join(name for name in REQUIRED if name not in table):
        raise propose_spec(path, f"is not in the plain form (it has no column {absent})")
    observations, actions, following = (_family(table, x) for x in ("obs", "action", "next_obs"))
    if following and len(following) != len(observations):
        raise UserError(
            f"{path} has {len(observations)} obs columns and {len(following)} next_obs columns. "
            "Give each its next_obs, or none."
        )
    roles = find_roles(table.names)
    roles[""] = [x for x in roles[""] if set(map(as_number, table.sample(x))) in ({0}, {1}, {0, 1})]
    reward = roles.get("rewards", [])[:1]
    flags = [name for role in (*FLAGS, "") for name in roles.get(role, ())]
    numbers = {name: Column() for name in (*observations, *actions, *following, *reward, *flags)}
    contents = table.read(numbers, {"episode": pl.String})
    starts, warnings = group_episodes(contents, "episode")
    values = contents.numbers
    rows = Rows(
        source=str(path),
        files=[path],
        observations={name: values[name] for name in observations},
        actions={name: values[name] for name in actions},
        rewards=values[reward[0]] if reward else None,
        starts=starts,
        terminated=np.zeros(len(starts), bool),
        locate=contents.locate,
        next_observations={name: values[name] for name in following} or None,
        removed=contents.removed,
        warnings=warnings,
    )
    mark_episodes(rows, roles, values.pop)
    return rows


def _family(table: Table, prefix: str) -> list[str]:
    """As many names as the table has of this kind, so that a gap shows as a missing column."""
    count = sum(bool(re.fullmatch(rf"{prefix}_\d+", key)) for key in table.positions)
    return [f"{prefix}_{i}" for i in range(count)]
