"""How an agent departs from its policy while it learns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lit_rl.envs.interface import Interface
from lit_rl.state import Stateful

OU_PULL = 0.15  # the share of the way back to zero that Ornstein-Uhlenbeck noise goes each step


def linear(start: float, end: float, duration: int, steps: int) -> float:
    """A value that moves evenly from `start` to `end` over `duration` steps, and stays there."""
    return end if steps >= duration else start + (end - start) * steps / duration


@dataclass(frozen=True)
class Ramp:
    """The same as a function of the run's steps, beginning at step `since`."""

    start: float
    end: float
    duration: int
    since: int = 0

    def __call__(self, steps: int) -> float:
        return linear(self.start, self.end, self.duration, steps - self.since)


class Exploration(Stateful):
    """A constructor may ask for `interface` and `envs`. Attributes in `saved` survive a resume."""

    rng: np.random.Generator  # this rank's own, which is saved already

    def __call__(self, choice: np.ndarray, level: float) -> np.ndarray:
        """Actions to try, from a row for each copy: its Q-values, or its policy's action.

        `level` is the current ε, or the noise in half ranges.
        """
        raise NotImplementedError

    def restart(self, ended: np.ndarray) -> None:
        """These copies have begun new episodes."""


class Noise(Exploration):
    """Gaussian or Ornstein-Uhlenbeck noise, driven by standard normal draws."""

    saved = ("level",)

    def __init__(
        self, interface: Interface, envs: int, kind: Literal["gaussian", "ou"] = "gaussian"
    ) -> None:
        self.kept = 1 - OU_PULL if kind == "ou" else 0.0
        self.unit = (np.float32(interface.action_high) - np.float32(interface.action_low)) / 2
        self.level = np.zeros((envs, len(self.unit)), np.float32)

    def __call__(self, choice: np.ndarray, level: float) -> np.ndarray:
        self.level = self.kept * self.level + self.rng.standard_normal(choice.shape, np.float32)
        return choice + level * self.unit * self.level

    def restart(self, ended: np.ndarray) -> None:
        self.level[ended] = 0


class RandomActions(Exploration):
    """ε-greedy. While ε is above `holds_above`, a random action may be held for up to `longest`
    steps (εz-greedy: Dabney et al., 2020)."""

    saved = ("held", "steps_left")

    def __init__(
        self, interface: Interface, envs: int, longest: int = 1, holds_above: float = 0.0
    ) -> None:
        self.actions, self.longest, self.holds_above = len(interface.choices), longest, holds_above
        self.held = np.zeros(envs, np.int64)
        self.steps_left = np.zeros(envs, np.int64)

    def __call__(self, choice: np.ndarray, level: float) -> np.ndarray:
        starting = (self.steps_left <= 0) & (self.rng.random(len(self.held)) < level)
        if count := np.count_nonzero(starting):
            longest = self.longest if level > self.holds_above else 1
            self.held[starting] = self.rng.integers(self.actions, size=count)
            self.steps_left[starting] = np.minimum(self.rng.zipf(2, count), longest)
        self.steps_left -= 1
        return np.where(self.steps_left >= 0, self.held, choice.argmax(1))
