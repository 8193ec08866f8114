"""The dataset: it steps the environments, and yields whole batches from replay."""

import math
import time
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils.data import IterableDataset

from lit_rl.envs.failures import explain
from lit_rl.envs.interface import Interface
from lit_rl.errors import Interruption, UserError
from lit_rl.experience.collector import Collector, Episode
from lit_rl.experience.exploration import Exploration
from lit_rl.experience.sources import Replay, Source
from lit_rl.memory import require_memory
from lit_rl.plugins import make_plugin
from lit_rl.replay.batch import Batch
from lit_rl.replay.samplers import Sampler
from lit_rl.replay.storage import Storage

BURST_SECONDS = 0.1
BURST_UPDATES = 250  # offline
BURST_TICKS = 16  # with several ranks, which must all pause at the same point


class Actor(Protocol):
    """What the stream needs of an agent, which says what each of these is."""

    hparams: Any
    envs: Any
    stage: Any
    interface: Interface
    clip_rewards: bool
    reads_plans: bool
    updates: int

    @property
    def trainer(self) -> Any: ...
    def modules(self) -> Iterator[Any]: ...
    def make_sampler(self, rng: np.random.Generator, capacity: int) -> Sampler: ...
    def make_exploration(self, interface: Interface, envs: int) -> Exploration: ...
    def explore(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]: ...
    def after_step(self, before: int, ended: np.ndarray) -> None: ...
    def after_offline_update(self, count: int) -> None: ...


class Burst:
    """The batches of one pass through Lightning's loop, each drawn only when it is asked for.

    A pass costs as much as a small update, so it is shared among several. A burst ends with an
    episode, after a tenth of a second, or at a step that a callback has asked for.
    """

    def __init__(self, stream: ExperienceStream) -> None:
        self.limit = math.inf
        self.last_step = math.inf  # of the run, as far as that is known
        self.batches = stream.run(self)
        self.episodes: list[Episode] = []
        self.evaluation: float | None = None  # the mean return, if one was made after it
        self.failure: Interruption | None = None  # raised once the callbacks have seen the burst
        self.score_at = math.inf  # the step at which episodes that have not ended are scored too
        self.ended_at = 0.0  # by time.monotonic(), before any callback has taken its time

    def end_by(self, steps: int) -> None:
        self.limit = min(self.limit, steps)

    def __iter__(self) -> Iterator[Batch]:
        return self.batches


class ExperienceStream(IterableDataset):
    """Endless bursts of batches. It holds all that is a rank's own: replay, and what is random."""

    def __init__(self, actor: Actor) -> None:
        self.actor, settings, interface, envs = actor, actor.hparams, actor.interface, actor.envs
        self.batch_size, self.updates_per_step = settings.batch_size, settings.updates_per_step
        _check_batch_fits(actor)
        self._generators = self.rng, for_envs, for_replay = _make_generators(rank=0)
        count, size = (envs.count, settings.replay_size) if envs else (1, settings.n_step)
        self.storage = make_storage(actor, size, count, settings.n_step, "model.replay_size")
        self.sampler = actor.make_sampler(for_replay, self.storage.capacity)
        self.collector: Any = envs and Collector(
            envs, self.storage, self.sampler, for_envs, actor.clip_rewards
        )
        if own := settings.exploration:
            offered: dict[str, Any] = {"interface": interface, "envs": count}
            self.exploration = make_plugin("model.exploration", own, Exploration, **offered)
        else:
            self.exploration = actor.make_exploration(interface, count)
        self.exploration.rng = self.rng
        self.replay = Replay(self.storage, self.sampler)
        self.draw_from(None, None, False)
        self.steps, self.ranks, self.stride = 0, 0, count  # steps in one tick
        self.learning_starts = settings.learning_starts

    def join(self, rank: int, ranks: int) -> None:
        if not self.ranks:  # a second call of `fit` carries on
            for generator, seeded in zip(self._generators, _make_generators(rank), strict=True):
                generator.bit_generator.state = seeded.bit_generator.state
            self.ranks, self.stride = ranks, ranks * self.stride
            self.learning_starts = max(self.learning_starts, self.stride)

    def draw_from(self, source: Source | None, offline: range | None, one_step: bool) -> None:
        self.source, self.offline = source or self.replay, offline
        self.storage.n_step = 1 if one_step else self.actor.hparams.n_step

    def __len__(self) -> int:
        return 2**62  # Lightning reads ahead in a dataset that has no length

    def __iter__(self) -> Iterator[Burst]:
        while True:
            yield Burst(self)

    def run(self, burst: Burst) -> Iterator[Batch]:
        yield from self._run_offline(self.offline) if self.offline else self._run_online(burst)

    def _run_offline(self, updates: range) -> Iterator[Batch]:
        length = BURST_UPDATES if self.actor.stage.traced else BURST_UPDATES // 10  # it is slower
        while self.actor.updates in updates:
            yield self.source.draw(self.batch_size, self.steps)
            self.actor.after_offline_update(done := self.actor.updates - updates.start)
            if not done % length or self._is_told_to_stop():
                return

    def _is_told_to_stop(self) -> bool:
        trainer = self.actor.trainer
        return 0 <= trainer.max_steps <= trainer.global_step

    def _run_online(self, burst: Burst) -> Iterator[Batch]:
        collector = self.collector
        deadline = time.monotonic() + BURST_SECONDS
        while collector and self.steps < burst.limit:
            before, after = self.steps, self.steps + self.stride
            # A rank whose environment has failed still joins the updates until the burst ends.
            self._act(collector, burst)
            if burst.failure and self.ranks == 1:
                return
            for _ in range(self._updates_by(after) - self._updates_by(before)):
                yield self.source.draw(self.batch_size, before)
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
            if self._is_told_to_stop():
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

    def rank_state(self) -> dict[str, Any]:
        return {
            "rng": self.rng.bit_generator.state,
            "exploration": self.exploration.state_dict(),
            "collector": self.collector and self.collector.state_dict(),
        }

    def load_rank_state(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        if state["exploration"]:
            self.exploration.load_state_dict(state["exploration"])
        if self.collector:
            self.collector.load_state_dict(state["collector"])


def make_storage(actor: Actor, size: int, envs: int, n_step: int, key: str) -> Storage:
    plan_steps = actor.hparams.n_step * actor.reads_plans
    return Storage(size, envs, actor.interface, actor.hparams.gamma, n_step, key, plan_steps)


def _make_generators(rank: int) -> list[np.random.Generator]:
    seeds = np.random.SeedSequence([torch.initial_seed(), rank])
    return [np.random.default_rng(seed) for seed in seeds.spawn(3)]


def _check_batch_fits(actor: Actor) -> None:
    widths = sum(getattr(layer, "out_features", 0) for layer in actor.modules())
    row = 4 * (4 * math.prod(actor.interface.observation_shape) + 2 * widths)
    size = actor.hparams.batch_size
    require_memory(size * row, f"model.batch_size {size:,} on this network")
