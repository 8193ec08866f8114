"""Steps the environments, stores what happens, and keeps each episode's score."""

import logging
from typing import Any, NamedTuple

import numpy as np

from lit_rl.envs.snapshot import Snapshot
from lit_rl.envs.vector import Envs
from lit_rl.replay.samplers import Sampler
from lit_rl.replay.storage import Storage
from lit_rl.state import Stateful

logger = logging.getLogger(__name__)


class Episode(NamedTuple):
    steps: int  # of the whole run, when it ended
    score: float  # the raw return
    length: int
    mean_value: float  # the mean of max Q over its states


class Collector(Stateful):
    saved = ("storage", "sampler", "rng", "obs", "totals", "extremes")

    def __init__(
        self,
        envs: Envs,
        storage: Storage,
        sampler: Sampler,
        rng: np.random.Generator,
        clip_rewards: bool = False,
    ) -> None:
        self.envs, self.storage, self.sampler, self.rng = envs, storage, sampler, rng
        self.clip_rewards = clip_rewards
        self.snapshot = Snapshot(envs, rng)
        self.choices = np.array(envs.interface.choices)
        self.obs: np.ndarray | None = None
        self.totals = np.zeros((3, envs.count))  # reward, steps and value of the running episodes
        watched = 0 if envs.interface.is_image else envs.interface.observation_shape[0]
        self.extremes = np.tile([[[np.inf]], [[-np.inf]]], (1, envs.count, watched))
        self.finished: list[Episode] = []
        self.rewards = [0.0]  # of the latest step, as they were stored
        self.under_way = False  # a step has been sent and not received

    def observe(self) -> np.ndarray:
        """What to act on. The environments are first touched here."""
        if self.obs is None:
            self.obs = self.snapshot.start()
            self.storage.begin(self.obs)
            self.totals[:] = 0
        return self.obs

    def send(self, actions: np.ndarray, values: np.ndarray | float) -> None:
        """Start a step. Discrete actions are positions among the allowed ones."""
        self._actions, self._values = actions, values
        self._commands = self.choices[actions] if self.choices.size else actions
        self.envs.send(self._commands)
        self.under_way = True

    def receive(self, steps: int) -> np.ndarray:
        """Finish the step and store it. Returns which episodes ended."""
        self.under_way = False
        outcome = self.envs.receive()
        reward, ended, obs = outcome.reward, outcome.ended, outcome.obs
        if self.extremes.size:
            np.minimum(self.extremes[0], outcome.next_obs, out=self.extremes[0])
            np.maximum(self.extremes[1], outcome.next_obs, out=self.extremes[1])
        if self.clip_rewards:
            outcome = outcome._replace(reward=reward.clip(-1, 1))
        self.rewards = outcome.reward.tolist()
        self.sampler.add(self.storage.add(self._actions, outcome))
        self.snapshot.record(self._commands)
        self.totals[0] += reward
        self.totals[1] += 1
        self.totals[2] += self._values
        if ended.any():
            self.score(ended, steps)
            self.obs = None  # so that a bad first reading leaves no episode half begun
            obs = self.snapshot.reseed(ended, obs)
            self.storage.begin(obs, ended)
        self.obs = obs
        if (window := self.envs.window) and max(self.totals[1].tolist()) >= window:
            self.score(self.totals[1] >= window, steps)
        return ended

    def score(self, which: np.ndarray, steps: int) -> None:
        """Record these copies' episodes so far. One that goes on is counted afresh."""
        for score, length, value in self.totals[:, which].T.tolist():
            self.finished.append(Episode(steps, score, int(length), value / length))
        self.totals[:, which] = 0

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"snapshot": self.snapshot.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.obs is not None:
            restored = self.snapshot.restore(state["snapshot"])
            if restored is None or not np.array_equal(restored, self.obs):
                logger.warning("The environment cannot be restored, so a new episode starts.")
                self.obs = None
