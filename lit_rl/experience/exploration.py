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
