"""An operator's log as transitions."""

import hashlib
import math
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from lit_rl.errors import UserError
from lit_rl.logs.limits import refuse_above
from lit_rl.logs.recognition.fingerprint import (
    Fingerprint,
    covered_rows,
    first_copies,
    hash_rows,
    take_fingerprint,
)
from lit_rl.logs.recognition.landmarks import rows_passing, take_landmarks
from lit_rl.logs.rows import Columns, Rows, as_float32, latest
from lit_rl.logs.task import Task
from lit_rl.memory import require_memory
from lit_rl.past import Past

DIGEST_PREFIX = "v2-"  # up to 0.3.0 a digest had none, and covered less
HELD_OUT_SHARE = 0.2
HELD_OUT_SHARES_ALLOWED = (0.1, 0.35)


class OperatorLog:
    """Transitions in time order. Each row is stored once, and arrays are built on first use."""

    def __init__(
        self,
        rows: Rows,
        index: np.ndarray,
        past: Past | None = None,
        first: np.ndarray | None = None,
    ) -> None:
        self.rows, self.task = rows, rows.task or Task()
        self.past = past or Past(tuple(rows.observations), tuple(rows.actions), rows.history - 1)
        self._first = first  # for each transition, the first row of its unbroken stretch
        self.index = index  # the row at which each transition starts
        self.source = rows.source
        self.files = rows.files
        self.action_names = list(rows.actions)
        self.observation_names = self.past.names
        self.action_values = rows.action_values  # by name, for the actions that are discrete
        self.action_low: np.ndarray | None = None
        self.action_high: np.ndarray | None = None
        if rows.limits:
            self.action_low, self.action_high = np.array(
                [*rows.limits.values()], np.float32
            ).T.copy()

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        return f"OperatorLog({self.source!r}, {len(self):,} transitions)"

    @cached_property
    def observations(self) -> np.ndarray:
        self.require_memory()
        return self._states(self.index)

    @cached_property
    def actions(self) -> np.ndarray:
        return _gather(self.rows.actions, self.index)

    @cached_property
    def choices(self) -> np.ndarray | None:
        """Where all actions are discrete, the number of each transition's combination of them.

        The last action counts fastest. It is -1 where an action is none of its values.
        """
        if len(self.action_values) < len(self.action_names):
            return None
        refuse_above(
            2**62,
            math.prod(map(len, self.action_values.values())),
            "combinations of actions",
            self.source,
        )
        choices = np.zeros(len(self), np.int64)
        for taken, values in zip(self.actions.T, self.action_values.values(), strict=True):
            order = np.argsort(listed := as_float32(values))
            place = order[np.searchsorted(listed[order][:-1], taken)]
            choices = np.where(
                (choices < 0) | (listed[place] != taken), -1, choices * len(values) + place
            )
        return choices

    @cached_property
    def rewards(self) -> np.ndarray | None:
        return None if self.rows.rewards is None else self.rows.rewards[self.index]

    @cached_property
    def next_observations(self) -> np.ndarray:
        """A terminal transition whose next state was not logged repeats its own."""
        self.require_memory()
        rows = self.rows
        if rows.next_observations is None:
            return self._states(self.index + ~self.terminated)
        logged = _gather(rows.next_observations, self.index)
        return (
            logged
            if np.isfinite(logged).all()
            else np.where(np.isfinite(logged), logged, self.observations)
        )

    @cached_property
    def previous_actions(self) -> np.ndarray:
        """The action one row earlier in the episode; not finite where there is none."""
        previous = _gather(self.rows.actions, self.index - 1)
        previous[self.rows.starts[self.index]] = np.nan
        return previous

    @cached_property
    def terminated(self) -> np.ndarray:
        return self.rows.terminated[self.index]

    @cached_property
    def episode(self) -> np.ndarray:
        """Episodes are numbered from 0 in the whole log, and keep their number in a part of it."""
        return self.rows.episode[self.index].astype(np.int64)

    @cached_property
    def breaks(self) -> np.ndarray:
        """True where a transition does not follow on from the one before it."""
        return (np.diff(self.index, prepend=-2) != 1) | self.rows.starts[self.index]

    def with_past(self, readings: int, levers: int) -> OperatorLog:
        """States that also hold so many earlier readings, and earlier positions of the levers.

        Before the start of an unbroken stretch, its first row is repeated.
        """
        past = replace(self.past, earlier_readings=readings, earlier_levers=levers)
        if past == self.past:
            return self
        return OperatorLog(self.rows, self.index, past, self.index[latest(self.breaks)])

    def _states(self, index: np.ndarray) -> np.ndarray:
        rows, past = self.rows, self.past
        earliest = None if self._first is None else self._first - (rows.history - 1)
        readings = _gather(rows.observations, index, past.earlier_readings + 1, earliest)
        if not past.earlier_levers:
            return readings
        levers = _gather(rows.actions, index - 1, past.earlier_levers, self._first)
        return np.hstack([readings, levers])

    def require_memory(self, arrays: int = 1) -> None:
        width, history = len(self.observation_names), self.rows.history
        require_memory(
            arrays * len(self) * width * 4,
            f"{self.source}: a log of {len(self):,} states of {width:,} values",
            "Lower `history:`, or use fewer columns." if history > 1 else "Use a smaller log.",
        )

    def require_continuous(self, who: str) -> None:
        """A spec's `values` are settings along a lever, to which an action can be rounded."""
        for name in () if self.rows.task else self.action_values:
            raise UserError(
                f'{self.source}: the action "{name}" is discrete, and {who} needs continuous ones. '
                "Use a DQN."
            )

    def episode_returns(self) -> np.ndarray:
        """The sum of all logged rewards of each episode that has a transition here."""
        rewards = self.rows.rewards
        if rewards is None:
            return np.empty(0)
        totals = np.bincount(self.rows.episode, np.where(np.isfinite(rewards), rewards, 0))
        return totals[np.unique(self.episode)]

    def select(self, which: np.ndarray | slice) -> OperatorLog:
        first = None if self._first is None else self._first[which]
        return OperatorLog(self.rows, self.index[which], self.past, first)

    def head(self, records: int) -> OperatorLog:
        if not 0 < records <= len(self):
            raise UserError(
                f"{self.source} holds {len(self):,} records, and {records:,} were asked for. "
                f"Ask for 1 to {len(self):,}, or use a longer log."
            )
        return self.select(slice(records))

    def split(self) -> tuple[OperatorLog, OperatorLog]:
        """The part to train on, and the last fifth or so, cut between episodes if that is near.

        A copy of an episode goes to the same side as the original.
        """
        first_row = np.flatnonzero(self.rows.starts)
        original = first_copies(hash_rows(self.rows), self.rows.starts)[self.episode]
        original_row = first_row[original] + self.index - first_row[self.episode]
        distinct = np.unique(original_row)
        if len(distinct) < 2:
            return self, self.select(slice(0))
        cut = len(distinct) - max(1, round(HELD_OUT_SHARE * len(distinct)))
        boundaries = np.searchsorted(distinct, first_row)
        nearest = boundaries[np.abs(boundaries - cut).argmin()]
        least, most = HELD_OUT_SHARES_ALLOWED
        if least <= 1 - nearest / len(distinct) <= most:
            cut = nearest
        held_out = original_row >= distinct[cut]
        return self.select(~held_out), self.select(held_out)

    def fingerprint(self) -> Fingerprint:
        """Says which transitions these are, in plain values that a checkpoint can hold."""
        stretches = take_fingerprint(hash_rows(self.rows), self.rows.starts, self.index)
        return [*stretches, take_landmarks(self.rows, self.index)]

    def digest(self) -> str:
        """Changes if anything changes that training reads, and not if the file only moves."""
        rows = self.rows
        names = self.observation_names, self.action_names, rows.limits, len(self)
        digest = hashlib.sha256(repr((*names, *self.action_values.items())).encode())
        for stated in filter(None, (self.task.limits, self.task.rules)):
            digest.update(repr(stated).encode())
        digest.update(self.episode_returns().data)
        digest.update(np.r_[self.episode, self.index - self.index[:1]].data)
        for start in range(0, len(self), 2**12):  # by parts, so that no large array is kept
            part = self.select(slice(start, start + 2**12))
            steps = part.observations, part.actions, part.rewards, part.terminated
            for array in (*steps, part.next_observations, part.previous_actions):
                if array is not None:
                    digest.update(np.where(np.isfinite(array), array, np.inf).data)
        return DIGEST_PREFIX + digest.hexdigest()

    def has_digest(self, stored: str) -> bool:
        """Whether this is the log that gave `stored`, in this release or an earlier one."""
        if stored.startswith(DIGEST_PREFIX):
            return stored == self.digest()

        def fits(rewards: np.ndarray | None) -> bool:
            digest = hashlib.sha256()
            for column in (self.observations, self.actions, rewards, self.terminated):
                digest.update(b"" if column is None else column.data)
            return stored == digest.hexdigest()

        if fits(self.rewards):
            return True
        rounded = self.rows.rewards_from_float32 and self.rows.rewards_from_float32()
        return rounded is not None and fits(rounded[self.index])

    def unseen(self, fingerprints: list[Fingerprint]) -> OperatorLog:
        """The transitions that none of the fingerprints covers."""
        seen = exact = covered_rows(hash_rows(self.rows), fingerprints)
        for part in chain.from_iterable(fingerprints):
            if isinstance(part, dict):
                seen = seen | rows_passing(self.rows, part, exact)
        return self.select(~seen[self.index])


def _gather(
    columns: Columns, index: np.ndarray, history: int = 1, earliest: np.ndarray | None = None
) -> np.ndarray:
    gathered = np.empty((len(index), history, len(columns)), np.float32)
    for start in range(0, len(index), 2**14):  # by blocks, which stay in the processor's cache
        block = slice(start, start + 2**14)
        by_age = index[block, None] - np.arange(history)
        if earliest is not None:
            by_age = np.maximum(by_age, earliest[block, None])
        for i, values in enumerate(columns.values()):
            gathered[block, :, i] = values[by_age]
    return gathered.reshape(len(index), history * len(columns))
