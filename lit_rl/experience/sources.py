"""Where batches come from: replay, a log, or a mixture of the two."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from lit_rl.experience.exploration import Ramp
from lit_rl.replay.batch import Batch
from lit_rl.replay.samplers import RecentSampler, Sampler
from lit_rl.replay.storage import Storage


class Source(Protocol):
    def draw(self, count: int, steps: int) -> Batch:
        """`steps` is the run's count so far."""


@dataclass(frozen=True)
class Replay:
    storage: Storage
    sampler: Sampler

    def draw(self, count: int, steps: int) -> Batch:
        return self._gather(*self.sampler.draw(count, len(self.storage)))

    def spread(self, most: int) -> Batch:
        """Every transition, or `most` of them evenly spaced."""
        filled = len(self.storage)
        return self._gather(np.linspace(0, filled - 1, min(most, filled)).round().astype(int))

    def latest(self, window: int) -> Replay:
        """Only the newest transitions, uniformly."""
        return _Latest(self.storage, RecentSampler(self.sampler.rng, window))

    def _gather(self, slots: np.ndarray, weight: np.ndarray | None = None) -> Batch:
        return self.storage.gather(slots, weight)


class _Latest(Replay):
    def draw(self, count: int, steps: int) -> Batch:
        self.sampler.add([(self.storage.added - 1) % self.storage.capacity])
        return super().draw(count, steps)


@dataclass(frozen=True)
class Logged(Replay):
    """An operator's log. Its rows have no slot in replay, and without rewards no weight either."""

    has_rewards: bool = True

    def _gather(self, slots: np.ndarray, weight: np.ndarray | None = None) -> Batch:
        weight = weight if self.has_rewards else np.zeros(len(slots), np.float32)
        return Batch(*self.storage.gather(slots, weight)[:-1])


@dataclass(frozen=True)
class Mixture:
    """The first rows of a batch are the log's, and the rest replay's."""

    log: Logged
    replay: Source
    share: Ramp  # the log's

    def draw(self, count: int, steps: int) -> Batch:
        logged = round(count * self.share(steps))
        sources = (self.log, logged), (self.replay, count - logged)
        parts = [source.draw(rows, steps) for source, rows in sources if rows]
        age = (steps - self.share.since) / self.share.duration
        return Batch.join(parts)._replace(
            logged=torch.from_numpy(np.arange(count) < logged),
            age=torch.from_numpy(np.array(age, np.float32)),
        )
