"""Several copies of an environment, stepped together."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from lit_rl.envs.interface import Interface, describe, describe_observations, flatten


class Outcome(NamedTuple):
    """One step of every copy. A copy whose episode ended has already begun the next."""

    next_obs: np.ndarray  # what the action led to, also at an episode's end
    reward: np.ndarray
    terminal: np.ndarray  # nothing follows for the learner; a time limit is not terminal
    ended: np.ndarray
    obs: np.ndarray  # what to act on next


class Envs(ABC):
    """`send` starts a step and `receive` finishes it, so a simulator can run during an update."""

    interface: Interface
    restorable: bool  # seeding it and repeating its actions is harmless, and restores it
    fps: float

    def __init__(self, vector: gym.vector.VectorEnv) -> None:
        self.vector = vector
        self.count = vector.num_envs

    @abstractmethod
    def reset(self, seeds: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """Restart the masked copies (or all) with their entries of `seeds`; observe every copy."""

    @abstractmethod
    def send(self, actions: np.ndarray) -> None: ...

    @abstractmethod
    def receive(self) -> Outcome: ...

    def render(self) -> np.ndarray:
        """The first copy, as an RGB image."""
        return self.vector.render()[0]  # type: ignore[index,return-value]

    def step(self, actions: np.ndarray) -> Outcome:
        self.send(actions)
        return self.receive()

    def close(self) -> None:
        self.vector.close()


class GymEnvs(Envs):
    """Any Gymnasium environment. It steps inside `send`, so a machine never waits for an update."""

    def __init__(
        self, make: Callable[[], gym.Env], count: int, allowed: list[int] | None, restorable: bool
    ) -> None:
        same_step = gym.vector.AutoresetMode.SAME_STEP
        vector = gym.vector.SyncVectorEnv(
            [lambda: _AsArray(make())] * count, copy=False, autoreset_mode=same_step
        )
        super().__init__(vector)
        first: Any = vector.envs[0]
        self.interface = describe(first.env.observation_space, first.action_space, allowed, False)
        self.restorable = restorable
        self.fps = first.metadata.get("render_fps") or 30
        self._action_space = first.action_space

    def reset(self, seeds: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        options = None if mask is None else {"reset_mask": mask}
        return self.vector.reset(seed=seeds.tolist(), options=options)[0].copy()

    def send(self, actions: np.ndarray) -> None:
        space = self._action_space
        if not self.interface.choices:
            actions = actions.reshape(self.count, *space.shape).astype(space.dtype)
            actions = np.minimum(np.maximum(actions, space.low), space.high)  # np.clip is slower
        self._result = self.vector.step(actions)

    def receive(self) -> Outcome:
        obs, reward, terminated, truncated, info = self._result
        next_obs = obs = obs.copy()
        ended = terminated | truncated
        if "final_obs" in info:
            next_obs = obs.copy()
            next_obs[ended] = np.stack(info["final_obs"][ended])
        return Outcome(next_obs, reward, terminated, ended, obs)


class _AsArray(gym.Wrapper):
    """Gives each observation as a new array, and drops the info, which is costly to batch."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._seen = Interface(**describe_observations(env.observation_space))
        self.observation_space = gym.spaces.Box(
            0, 255, self._seen.observation_shape, np.dtype(self._seen.observation_dtype).type
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        return self._convert(self.env.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict]:
        obs, reward, terminated, truncated, _ = self.env.step(action)
        return self._convert(obs), reward, terminated, truncated, {}

    def _convert(self, obs: Any) -> np.ndarray:
        if self._seen.layout:
            return flatten(self._seen.layout, obs)
        return np.array(obs, self._seen.observation_dtype)
