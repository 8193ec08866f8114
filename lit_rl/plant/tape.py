"""A log as unbroken stretches, which a rollout can follow."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_rl.logs import OperatorLog
from lit_rl.logs.checks.problems import SPIKE_SPANS
from lit_rl.logs.rows import latest
from lit_rl.past import Past

SAMPLE_ROWS = 50_000


class Stretches(NamedTuple):
    """By step, and then by stretch. One that ends early repeats its last row."""

    rows: Tensor
    going: Tensor

    @staticmethod
    def of(starts: np.ndarray, lengths: np.ndarray) -> Stretches:
        steps = np.arange(lengths.max())[:, None]
        rows = starts + np.minimum(steps, lengths - 1)
        return Stretches(torch.from_numpy(rows), torch.from_numpy(steps < lengths))


class Tape:
    """Its readings are the observations, and then the further columns that the task needs."""

    def __init__(self, log: OperatorLog) -> None:
        rows, self.task = log.rows, log.task
        further = {name: _filled(column) for name, column in self.task.further.items()}
        whole = OperatorLog(replace(rows, observations=rows.observations | further), log.index)
        self.log = whole.select(_followable(whole.with_past(0, 0)))
        now = self.log.with_past(0, 0)
        self.names, self.lever_names = now.past.readings, now.past.levers
        self.readings, self.after, self.levers = (
            torch.from_numpy(part)
            for part in (now.observations, now.next_observations, now.actions)
        )
        self.rewards = None if now.rewards is None else torch.from_numpy(now.rewards)
        self.starts = np.flatnonzero(self.log.breaks)
        self.lengths = np.diff(self.starts, append=len(self))
        self._with_past: dict[tuple[int, int], OperatorLog] = {}

    def __len__(self) -> int:
        return len(self.log)

    @cached_property
    def usual_length(self) -> int:
        """Of the stretch that the median row lies in."""
        return int(np.median(np.repeat(self.lengths, self.lengths))) if len(self) else 0

    @cached_property
    def lever_spans(self) -> Tensor:
        """Their ranges, or else as far as they went."""
        log = self.log
        if log.action_low is not None and log.action_high is not None:
            spans = torch.from_numpy(log.action_high - log.action_low)
        else:
            spans = self.levers.amax(0) - self.levers.amin(0)
        return torch.where(spans > 0, spans, 1)

    @cached_property
    def limits(self) -> tuple[Tensor, Tensor]:
        pairs = [self.task.limits.get(name, (-np.inf, np.inf)) for name in self.names]
        return torch.tensor(pairs, dtype=torch.float32).unbind(1)  # type: ignore[return-value]

    def past(self, readings: int, levers: int) -> Past:
        return Past(self.names, self.lever_names, readings, levers)

    def states(self, rows: Tensor, past: Past) -> Tensor:
        if (log := self._with_past.get(past.depths)) is None:
            log = self._with_past[past.depths] = self.log.with_past(*past.depths)
        states = log.select(rows.flatten().numpy()).observations
        return torch.from_numpy(states).view(*rows.shape, -1)

    def inputs(self, rows: Tensor, past: Past) -> Tensor:
        """What a model of the plant is given: the state, and then the levers as they are set."""
        return torch.cat([self.states(rows, past), self.levers[rows]], -1)

    def sample(self, most: int = SAMPLE_ROWS) -> Tensor:
        """Rows in order, from all over the log, and in step with no period that it may have."""
        return torch.from_numpy(np.sort(np.random.default_rng(0).permutation(len(self))[:most]))

    def draw(self, rng: np.random.Generator, count: int, steps: int) -> Stretches:
        """Stretches round random rows, moved so that they are cut short only if they must be."""
        rows = rng.integers(len(self), size=count)
        run = np.searchsorted(self.starts, rows, side="right") - 1
        first, lengths = self.starts[run], self.lengths[run].clip(max=steps)
        last = first + self.lengths[run] - lengths
        return Stretches.of((rows - rng.integers(steps, size=count)).clip(first, last), lengths)

    def whole_stretches(self, steps: int) -> Tensor:
        """The rows of a few, always the same, by step and then by stretch."""
        rows, going = self.draw(np.random.default_rng(0), 64, min(self.usual_length, steps))
        return rows[:, going[-1]][:, :16].unique(dim=1)

    def pieces(self, chosen: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
        """The starts and lengths of the chosen rows' stretches, with long ones cut evenly."""
        rows = np.flatnonzero(chosen)
        begins = np.flatnonzero((np.diff(rows, prepend=-2) != 1) | self.log.breaks[rows])
        parts = [
            part
            for run in np.split(rows, begins[1:])
            if len(run)
            for part in np.array_split(run, -(-len(run) // longest))
        ]
        return np.array([x[0] for x in parts], int), np.array([len(x) for x in parts], int)


def _filled(column: np.ndarray) -> np.ndarray:
    known = np.isfinite(column)
    return np.nan_to_num(column[np.maximum(latest(known), known.argmax())], posinf=0, neginf=0)


def _followable(log: OperatorLog) -> np.ndarray:
    """Not the transitions that lack a next state, nor those to and from a sensor's spike."""
    sample = log.observations[:: 1 + len(log) // SAMPLE_ROWS].astype(float)
    low, high = np.percentile(sample, [1, 99], axis=0)
    margin = np.where(high > low, SPIKE_SPANS * (high - low), np.inf)
    for name in log.task.limits:  # what passes a limit matters most
        margin[log.past.readings.index(name)] *= 4
    usable = ~log.terminated | (log.next_observations != log.observations).any(1)
    for states in (log.observations, log.next_observations):
        usable &= ((low - margin <= states) & (states <= high + margin)).all(1)
    return usable
