"""Tiny environments whose every value can be worked out by hand."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

LEVER = spaces.Box(-1.0, 1.0, (1,))


class Counter(gym.Env):
    """Shows 0, 1, 2, … and pays 1 a step. It reuses one array, as some real environments do."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, terminal_at=None):
        self.terminal_at = terminal_at
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[0] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, 1.0, self.count[0] == self.terminal_at, False, {}


class Match(gym.Env):
    """Pays 1 for naming the lit position, shown as a vector or as a bar in an image."""

    action_space = spaces.Discrete(3, start=5)

    def __init__(self, image=False):
        shape, dtype = ((9, 9, 3), np.uint8) if image else ((3,), np.float32)
        self.observation_space = spaces.Box(0, 255, shape, dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        reward = float(action == 5 + self.lit)
        return self._show(), reward, False, False, {}

    def _show(self):
        self.lit = self.np_random.integers(3)
        obs = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        obs[self.lit * len(obs) // 3] = 255
        return obs


class Aim(gym.Env):
    """Two levers in awkward units, each best at a place that a nested observation tells."""

    observation_space = spaces.Dict(
        {"level": spaces.Box(1000, 1100, ()), "more": spaces.Tuple([spaces.Discrete(2), LEVER])}
    )
    action_space = spaces.Box(np.float32([0, -0.01]), np.float32([100, 0.01]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        miss = (action - self.best) / [50, 0.01]
        return self._show(), -float(miss @ miss), False, False, {}

    def _show(self):
        level, side = self.np_random.uniform(1020, 1080), self.np_random.integers(2)
        self.best = np.array([level - 1000, 0.005 if side else -0.005])
        return {"level": np.float32(level), "more": (side, np.zeros(1, np.float32))}


class Machine(gym.Env):
    """Stands in for a real machine: it notes all that is done to it, and can break down."""

    observation_space = LEVER
    action_space = LEVER
    opened = 0
    actions: ClassVar[list] = []

    def __init__(self, breaks_at=None, fault="crash"):
        Machine.opened += 1
        self.breaks_at, self.fault, self.steps = breaks_at, fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.state, {}

    def step(self, action):
        Machine.actions.append(action.item())
        self.steps += 1
        reward = -abs(action.item() - 0.5 * self.state.item())
        self.state = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        if self.steps == self.breaks_at:
            if self.fault == "crash":
                raise ConnectionError("the cable came out")
            self.state[0] = np.nan
        return self.state, reward, False, False, {}


class ByRank(Counter):
    """Rank 0 ends two episodes in four steps, scoring 1 and 3; rank 1 ends one, scoring 8."""

    def __init__(self):
        super().__init__()
        self.steps = 0

    def step(self, action):
        self.steps += 1
        first = torch.distributed.get_rank() == 0
        reward = ({1: 1.0, 4: 3.0} if first else {4: 8.0}).get(self.steps, 0.0)
        return self.count, reward, reward > 0, False, {}


class RareByRank(Machine):
    """Only rank 0 is ever paid."""

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 50.0 * (torch.distributed.get_rank() == 0), *rest


gym.register("RareByRank-v0", RareByRank, max_episode_steps=10)
gym.register("Counter-v0", Counter, max_episode_steps=3)
gym.register("Endless-v0", Counter)
gym.register("Match-v0", Match, max_episode_steps=10)
gym.register("Aim-v0", Aim, max_episode_steps=10)
gym.register("Machine-v0", Machine, max_episode_steps=10)
gym.register("ByRank-v0", ByRank)
