"""How an agent departs from its policy while it learns."""

from typing import Literal

import numpy as np

from lit_rl.state import Stateful

OU_PULL = 0.15  # the share of the way back to zero that Ornstein-Uhlenbeck noise goes each step


def linear(start: float, end: float, duration: int, steps: int) -> float:
    """A value that moves evenly from `start` to `end` over `duration` steps, and stays there."""
    return end if steps >= duration else start + (end - start) * steps / duration


class Noise(Stateful):
    """Gaussian or Ornstein-Uhlenbeck noise, driven by standard normal draws."""

    saved = ("level",)

    def __init__(self, kind: Literal["gaussian", "ou"], shape: tuple[int, int]) -> None:
        self.kept = 1 - OU_PULL if kind == "ou" else 0.0
        self.level = np.zeros(shape, np.float32)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        self.level = self.kept * self.level + rng.standard_normal(self.level.shape, np.float32)
        return self.level

    def restart(self, ended: np.ndarray) -> None:
        self.level[ended] = 0


class RandomActions(Stateful):
    """ε-greedy, where a random action may be held for a while (εz-greedy: Dabney et al., 2020)."""

    saved = ("held", "steps_left")

    def __init__(self, envs: int, actions: int) -> None:
        self.actions = actions
        self.held = np.zeros(envs, np.int64)
        self.steps_left = np.zeros(envs, np.int64)

    def mix(
        self, greedy: np.ndarray | int, epsilon: float, longest: int, rng: np.random.Generator
    ) -> np.ndarray:
        starting = (self.steps_left <= 0) & (rng.random(len(self.held)) < epsilon)
        if count := np.count_nonzero(starting):
            self.held[starting] = rng.integers(self.actions, size=count)
            self.steps_left[starting] = np.minimum(rng.zipf(2, count), longest)
        self.steps_left -= 1
        return np.where(self.steps_left >= 0, self.held, greedy)
