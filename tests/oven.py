"""A linear plant whose truth can be worked out by hand, and logs of it."""

from collections import deque
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import polars as pl

DELAY = 3
SPEC = {
    "observations": "[temp, target]",
    "actions": "{gas: [0, 100]}",
    "reward": "-abs(temp - target)",
    "episode": "run",
}


class Oven(gym.Env):
    """Each step closes a fifth of the way to 100 + the gas of three steps before + a draught."""

    observation_space = gym.spaces.Box(0, 300, (2,))
    action_space = gym.spaces.Box(0, 100, (1,))
    settings: ClassVar[list] = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temp, self.target, self.draught, self.pipe = 150.0, 150.0, 0.0, deque([50.0] * DELAY)
        return np.float32([self.temp, self.target]), {}

    def step(self, action):
        reward, random = -abs(self.temp - self.target), self.np_random
        Oven.settings.append(float(action[0]))
        self.pipe.append(float(action[0]))
        self.temp += (100 + self.pipe.popleft() + self.draught - self.temp) / 5
        self.draught = 0.9 * self.draught + 0.5 * random.normal()
        if random.random() < 0.02:
            self.target = float(random.integers(135, 166))
        return np.float32([self.temp, self.target]), reward, False, False, {}


gym.register("Oven-v0", Oven, max_episode_steps=200)


def sloppy(seed=0):
    """Sets the gas anew at one step in five, and with little regard for the target."""
    random = np.random.default_rng(seed)
    return lambda temp, target, gas: (
        50 + 0.2 * (target - 150) + 8 * random.normal() if random.random() < 0.2 else gas
    )


def play(control, seeds=range(20), begin=None):
    """Rows of the run, the temperature, the target and the gas."""
    rows = []
    for seed in seeds:
        oven, gas = Oven(), 50.0
        obs, _ = oven.reset(seed=seed)
        if begin:
            begin()
        for _ in range(200):
            gas = float(np.clip(control(*obs.tolist(), gas), 0, 100))
            rows.append((seed, *obs.tolist(), gas))
            obs, *_ = oven.step([gas])
    return pl.DataFrame(rows, ["run", "temp", "target", "gas"], orient="row")


def earnings(control, begin=None):
    rows = play(control, range(100, 130), begin)
    return -(rows["temp"] - rows["target"]).abs().mean()


def write_spec(folder, table, **keys):
    table.write_csv(Path(folder, "oven.csv"), float_precision=4)
    keys = {"files": "oven.csv"} | SPEC | keys
    path = Path(folder, "oven.yaml")
    path.write_text("".join(f"{key}: {value}\n" for key, value in keys.items() if value))
    return path
