"""The dataset: it steps the environments, and yields whole batches from replay."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
from torch.utils.data import IterableDataset

from lit_rl.envs.failures import explain
from lit_rl.errors import Interruption, UserError
from lit_rl.experience.collector import Collector, Episode
from lit_rl.replay.batch import Batch

BURST_SECONDS = 0.1
BURST_TICKS = 16  # with several ranks, which must all pause at the same point


class Actor(Protocol):
    def explore(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Actions to try, and what the agent thinks each state is worth."""

    def after_step(self, before: int, ended: np.ndarray) -> None:
        """The step count has moved on from `before`, and these episodes ended."""

    def wants_pause(self) -> bool: ...


class Burst:
    """The batches of one pass through Lightning's loop, each drawn only when it is asked for.

    A pass costs as much as a small update, so it is shared among several. A burst ends with an
    episode, after a tenth of a second, or at a step that a callback has asked for.
    """

    def __init__(self, stream: ExperienceStream) -> None:
        self.limit = math.inf
        self.batches: Iterable[Batch] = stream.run(self)  # a pretraining phase puts its own here
        self.episodes: list[Episode] = []
        self.evaluation: float | None = None  # the mean return, if one was made after it
        self.failure: Interruption | None = None  # raised once the callbacks have seen the burst
        self.score_at = math.inf  # the step at which episodes that have not ended are scored too
        self.ended_at = 0.0  # by time.monotonic(), before any callback has taken its time

    def end_by(self, steps: int) -> None:
        self.limit = min(self.limit, steps)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)


class ExperienceStream(IterableDataset):
    """Endless bursts of batches. With no collector, and so no environment, they are empty."""

    def __init__(
        self,
        actor: Actor,
        collector: Collector | None,
        batch_size: int,
        updates_per_step: float,
        learning_starts: int,
        ranks: int = 1,
    ) -> None:
        self.actor, self.collector, self.ranks = actor, collector, ranks
        self.batch_size, self.updates_per_step = batch_size, updates_per_step
        self.stride = ranks * (collector.envs.count if collector else 1)  # steps in one tick
        self.learning_starts = max(learning_starts, self.stride)
        self.steps = 0

    def __len__(self) -> int:
        return 2**62  # Lightning reads ahead in a dataset that has no length

    def __iter__(self) -> Iterator[Burst]:
        while True:
            yield Burst(self)

    def run(self, burst: Burst) -> Iterator[Batch]:
        collector = self.collector
        deadline = time.monotonic() + BURST_SECONDS
        while collector and self.steps < burst.limit:
            before, after = self.steps, self.steps + self.stride
            # A rank whose environment has failed still joins the updates until the burst ends.
            self._act(collector, burst)
            if burst.failure and self.ranks == 1:
                return
            for _ in range(self._updates_by(after) - self._updates_by(before)):
                yield collector.storage.gather(
                    *collector.sampler.draw(self.batch_size, len(collector.storage))
                )
            self.steps = after
            ended = np.zeros(collector.envs.count, bool)
            if not burst.failure:
                try:
                    ended = collector.receive(after)
                except Interruption as failure:
                    burst.failure = failure
            if after >= burst.score_at and not collector.finished:
                collector.score(collector.totals[1] > 0, after)
            self.actor.after_step(before, ended)
            burst.episodes += collector.finished
            collector.finished.clear()
            if self.actor.wants_pause():
                return
            if self.ranks > 1:
                over = after // self.stride % BURST_TICKS == 0
            else:
                over = bool(burst.episodes or burst.failure) or time.monotonic() > deadline
            if over:
                # A machine does not wait for the callbacks, unless they have something to decide.
                if not (collector.envs.restorable or burst.episodes) and after < burst.limit:
                    self._act(collector, burst)
                return

    def _act(self, collector: Collector, burst: Burst) -> None:
        if burst.failure or collector.under_way:
            return
        try:
            collector.send(*self.actor.explore(collector.observe()))
        except Interruption as failure:
            burst.failure = failure
        except UserError as error:
            burst.failure = Interruption(str(error))
        except Exception as error:  # the environment's own come as an Interruption
            burst.failure = Interruption(explain(f"The agent {type(self.actor).__name__}", error))

    def _updates_by(self, steps: int) -> int:
        return int(max(0, steps - self.learning_starts) * self.updates_per_step)
