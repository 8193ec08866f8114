"""Several copies of an environment, stepped together."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from lit_rl.envs.interface import Interface


class Outcome(NamedTuple):
    """One step of every copy. A copy whose episode ended has already begun the next."""

    next_obs: np.ndarray  # what the action led to, also at an episode's end
    reward: np.ndarray
    terminal: np.ndarray  # nothing follows for the learner; a time limit is not terminal
    ended: np.ndarray
    obs: np.ndarray  # what to act on next


class Envs(ABC):
    """`send` starts a step and `receive` finishes it, so a step can run during an update.

    Whatever an environment does wrong comes out as an `Interruption`.
    """

    count: int
    interface: Interface
    fps: float
    restorable = True  # seeding it and repeating its actions is harmless, and restores it
    has_time_limit = True
    window: int | None = None  # an episode that goes on is scored after this many steps

    @abstractmethod
    def reset(self, seeds: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """Restart the masked copies (or all) with their entries of `seeds`; observe every copy."""

    @abstractmethod
    def send(self, actions: np.ndarray) -> None: ...

    @abstractmethod
    def receive(self) -> Outcome: ...

    @abstractmethod
    def close(self) -> None:
        """Harmless a second time."""

    def render(self) -> np.ndarray:
        """The first copy, as an RGB image."""
        raise NotImplementedError

    def step(self, actions: np.ndarray) -> Outcome:
        self.send(actions)
        return self.receive()
