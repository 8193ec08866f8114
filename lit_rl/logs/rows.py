"""What every reader produces: the log's rows in time order, one float32 array a column."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lit_rl.logs.task import Task

Columns = dict[str, np.ndarray]
Limits = dict[str, tuple[float, float]]

OUTAGE = np.inf  # a value that is declared missing. A blank is NaN, and only a blank is ever held


@dataclass
class Rows:
    """A value that is not finite is a missing one."""

    source: str
    observations: Columns
    actions: Columns
    rewards: np.ndarray | None
    starts: np.ndarray  # True on the first row of each episode
    terminated: np.ndarray
    locate: Callable[[int], str]  # a row's place in the user's file
    next_observations: Columns | None = None  # None: they are in the next row
    files: list[Path] = field(default_factory=list)  # all that was read
    time: Callable[[int], str] | None = None  # a row's time, in words
    limits: Limits | None = None
    action_values: dict[str, list[float]] = field(default_factory=dict)  # of discrete actions
    wanted: np.ndarray | bool = True  # False on the rows that a spec's filter leaves out
    rewards_from_float32: Callable[[], np.ndarray | None] | None = (
        None  # as stored digests had them
    )
    history: int = 1
    task: Task | None = None  # only a spec has one
    repeated: int = 0  # rows that resampling added
    removed: Counter[str] = field(default_factory=Counter)  # rows the reader left out, by reason
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.starts)

    def by_role(self) -> dict[str, Columns]:
        rewards = {} if self.rewards is None else {"reward": self.rewards}
        return {"observation": self.observations, "action": self.actions, "reward": rewards}

    @property
    def ends(self) -> np.ndarray:
        return np.append(self.starts[1:], True)

    @property
    def episode(self) -> np.ndarray:
        return np.cumsum(self.starts, dtype=np.int32) - 1


def numbered(prefix: str, array: np.ndarray) -> Columns:
    """The columns of an array, as prefix_0, prefix_1 and so on."""
    flat = as_float32(array).reshape(len(array), -1)
    return {f"{prefix}_{i}": column for i, column in enumerate(flat.T)}


def as_float32(array: np.ndarray | list[float]) -> np.ndarray:
    with np.errstate(over="ignore"):  # too large becomes infinite, and so missing
        return np.asarray(array, dtype=np.float32)


def after(ends: np.ndarray) -> np.ndarray:
    """The rows that start an episode, given those that end one."""
    return np.append(True, ends[:-1])


def changes(values: np.ndarray) -> np.ndarray:
    """True on the first row, and on each that differs from the one before."""
    return np.append(True, values[1:] != values[:-1])


def latest(marked: np.ndarray) -> np.ndarray:
    """For each row, the nearest marked row at or before it."""
    return np.maximum.accumulate(np.arange(len(marked), dtype=np.int32) * marked)


def outside_limits(rows: Rows) -> list[str]:
    faults = []
    for name, (low, high) in (rows.limits or {}).items():
        values = rows.actions[name]
        if allowed := rows.action_values.get(name):
            wrong = ~np.isin(values, as_float32(allowed))
            rule = "none of " + ", ".join(f"{x:g}" for x in allowed)
        else:
            wrong, rule = (values < low) | (values > high), f"outside {low:g} to {high:g}"
        if len(outside := np.flatnonzero(wrong & np.isfinite(values) & rows.wanted)):
            if more := np.count_nonzero(changes(values)[outside[1:]]):  # one held value is one
                rule += f" (and {more:,} more)"
            place, value = rows.locate(int(outside[0])), str(values[outside[0]]).removesuffix(".0")
            faults.append(
                f'{place}, column "{name}": {value} is {rule}. Fix the cell, or widen '
                f"actions.{name}."
            )
    return faults
