"""Made-up work of any size."""

from typing import Any

import gymnasium as gym
import numpy as np


class Levers(gym.Env):
    """Each action moves three readings, which should stay at zero."""

    def __init__(self, actions: int) -> None:
        self.action_space = gym.spaces.Box(-1, 1, (actions,))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (3 * actions,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self.np_random.standard_normal(self.observation_space.shape, np.float32)
        return self.state, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.state = 0.9 * self.state + 0.1 * action.repeat(3)
        return self.state, -float(self.state @ self.state), False, False, {}


gym.register("Levers20-v0", Levers, max_episode_steps=200, kwargs={"actions": 20})


def random_log(actions: int, rows: int = 30_000) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {
        "observations": rng.normal(size=(rows, 3 * actions)).astype(np.float32),
        "actions": rng.uniform(-1, 1, (rows, actions)).astype(np.float32),
        "rewards": rng.normal(size=rows).astype(np.float32),
        "terminals": np.zeros(rows),
        "timeouts": (np.arange(rows) % 200 == 199).astype(float),
    }


class Reversal(gym.Wrapper):
    """CartPole, until after so many steps a lamp comes on and each push goes the other way."""

    def __init__(self, after: int) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self.left = after
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (5,))

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        self.lit = self.left <= 0
        return np.float32([*obs, self.lit]), info

    def step(self, action):
        self.left -= 1
        obs, *rest = self.env.step(int(action) ^ self.lit)
        return np.float32([*obs, self.lit]), *rest


gym.register("Reversal-v0", Reversal, max_episode_steps=500, kwargs={"after": 5000})
