"""Any Gymnasium environment, with all that goes in and comes out checked against its spaces."""

import logging
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit

from lit_rl.envs.failures import guarded
from lit_rl.envs.interface import describe
from lit_rl.envs.observations import LARGEST_READING, as_bytes, flatten, out_of_range
from lit_rl.envs.vector import Envs, Outcome
from lit_rl.envs.wrapping import layers_of
from lit_rl.errors import Interruption, UserError

LARGEST_REWARD = 1e25  # a sensor's error code, and not a reward in any unit
logger = logging.getLogger(__name__)


class GymEnvs(Envs):
    """Steps inside `send`. Gymnasium's own vector would cost as much as a small environment."""

    def __init__(self, make: Callable[[], gym.Env], count: int, allowed: Any) -> None:
        self.count = count
        self.copies: list[gym.Env] = []
        try:
            while len(self.copies) < count:
                self.copies.append(make())
            first = self.copies[0]
            self._seen, self._levers = first.observation_space, first.action_space
            self.interface = describe(self._seen, self._levers, allowed, stacked=False)
        except BaseException:
            self.close()
            raise
        self.has_time_limit = any(isinstance(layer, TimeLimit) for layer in layers_of(first))
        self.fps = first.metadata.get("render_fps") or 30
        shape, dtype = self.interface.observation_shape, self.interface.observation_dtype
        self._obs = np.zeros((count, *shape), dtype)

    def reset(self, seeds: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        self._obs = self._obs.copy()
        for i in range(self.count) if mask is None else np.flatnonzero(mask):
            guarded(self._restart, i, int(seeds[i]))
        return self._checked(self._obs)

    def send(self, actions: np.ndarray) -> None:
        self._outcome = guarded(self._step, self._commands(actions))

    def receive(self) -> Outcome:
        return self._outcome

    def render(self) -> np.ndarray:
        return np.asarray(guarded(self.copies[0].render))

    def close(self) -> None:
        while self.copies:
            try:
                guarded(self.copies.pop().close)
            except Interruption as error:  # it must not hide why the run ended
                logger.warning("While closing: %s", error)

    def _commands(self, actions: np.ndarray) -> np.ndarray:
        space: Any = self._levers
        actions = actions.reshape(self.count, *space.shape)
        if not self.interface.choices:
            # Before the cast, which would wrap an integer round. np.clip is slower.
            actions = np.minimum(np.maximum(actions, space.low), space.high)
            if self.interface.whole_actions:
                actions = np.rint(actions)
        return actions.astype(space.dtype)

    def _restart(self, i: int, seed: int | None = None) -> None:
        obs, _ = self.copies[i].reset(seed=seed)
        self._obs[i] = self._convert(obs)

    def _step(self, actions: np.ndarray) -> Outcome:
        next_obs, rewards = np.empty_like(self._obs), np.empty(self.count)
        terminal, ended = np.zeros((2, self.count), bool)
        restarting = []
        for i, env in enumerate(self.copies):
            obs, reward, terminated, truncated, _ = env.step(actions[i])
            next_obs[i], rewards[i] = self._convert(obs), _as_reward(reward)
            if terminated or truncated:
                terminal[i], ended[i] = bool(terminated), True
                restarting.append(i)
        self._obs = self._checked(next_obs)
        if restarting:
            self._obs = next_obs.copy()
            for i in restarting:
                self._restart(i)
            self._checked(self._obs)
        return Outcome(next_obs, rewards, terminal, ended, self._obs)

    def _convert(self, obs: Any) -> np.ndarray:
        interface = self.interface
        try:
            if interface.layout:
                array = flatten(interface.layout, obs)
            elif interface.observation_dtype == "uint8":
                array = as_bytes(obs)
            else:
                array = np.asarray(obs)
            if array.shape != interface.observation_shape:
                raise UserError(f"its shape is {array.shape}, not {interface.observation_shape}.")
        except (ValueError, LookupError, TypeError) as error:
            cause = f"it has no part {error}." if isinstance(error, KeyError) else error
            raise Interruption(
                f"The environment gave an observation that does not fit its space {self._seen}: "
                f"{cause}"
            ) from error
        return array

    @staticmethod
    def _checked(obs: np.ndarray) -> np.ndarray:
        if where := out_of_range(obs):
            raise Interruption(
                f"The environment gave {obs[where]!s} in observation {list(where[1:])}. A reading "
                f"must be a number within ±{LARGEST_READING:g}."
            )
        return obs


def _as_reward(reward: Any) -> float:
    if not isinstance(reward, float):
        if np.size(reward) != 1:
            raise Interruption(
                f"The environment gave a reward of shape {np.shape(reward)}, not ()."
            )
        reward = np.asarray(reward, float).item()
    if not abs(reward) <= LARGEST_REWARD:
        raise Interruption(
            f"The environment gave the reward {reward:g}. It must be a number within "
            f"±{LARGEST_REWARD:g}."
        )
    return reward
