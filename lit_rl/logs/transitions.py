"""Which rows start a transition, and why the others were dropped."""

from collections import Counter

import numpy as np

from lit_rl.logs.rows import Columns, Rows, after, latest

ALONE = "no complete row beside it"
UNWANTED = "left out by `only:`"


def find_transitions(rows: Rows) -> tuple[np.ndarray, dict[str, int]]:
    """The rows that start a transition, and the number of rows dropped for each reason.

    A row counts under the first reason that applies. One that is complete and serves only as a
    next state or as history is not dropped.
    """
    dropped = Counter(rows.removed)
    blamed = ~np.broadcast_to(rows.wanted, len(rows))
    dropped[UNWANTED] += int(np.count_nonzero(blamed))

    def complete(columns: Columns, needed: np.ndarray | bool = True) -> np.ndarray:
        whole = np.ones(len(rows), bool)
        for name, values in columns.items():
            if not (present := np.isfinite(values)).all():
                lacking = ~present & needed
                dropped[f"no value for {name}"] += int(np.count_nonzero(lacking & ~blamed))
                blamed[lacking] = True
                whole &= ~lacking
        return whole

    observed = complete(rows.observations) & rows.wanted
    if rows.next_observations is None:
        may_start = ~rows.ends | rows.terminated
        if isinstance(rows.wanted, np.ndarray):
            may_start[:-1] &= rows.wanted[1:]
        has_next = rows.terminated | np.append(observed[1:], False)
    else:
        may_start = np.ones(len(rows), bool)
        has_next = complete(rows.next_observations, ~rows.terminated)
    usable = observed & may_start & has_next & complete(rows.actions, may_start)
    if rows.rewards is not None:
        usable &= complete({"reward": rows.rewards}, may_start)
    if rows.history > 1:
        readings_before = np.arange(len(rows)) - latest(rows.starts | after(~observed))
        usable &= readings_before >= rows.history - 1

    index = np.flatnonzero(usable)
    dropped[ALONE] += int(np.count_nonzero(~rows_in_use(rows, index) & ~blamed))
    return index, dict(+dropped)


def rows_in_use(rows: Rows, index: np.ndarray) -> np.ndarray:
    """True where a row is a state, a next state or history of the transitions at `index`."""
    states = np.zeros(len(rows), bool)
    states[index] = True
    used = states.copy()
    if rows.next_observations is None:
        used[1:] |= (states & ~rows.terminated)[:-1]
    for age in range(1, rows.history):
        used[:-age] |= states[age:]
    return used
