"""Which slots to replay. A sampler knows nothing of what the slots hold."""

from typing import Any, ClassVar

import numpy as np
import torch

from lit_rl.replay.sum_tree import SumTree
from lit_rl.state import Stateful

PEAK_DECAY = 0.9  # per step of the environments, so an early outlier is soon forgotten
LEAST_ERROR = 1e-8  # no slot becomes impossible to draw
MOST_ERROR = 1e38  # nor does an overflow make the total infinite

type Reports = list[tuple[np.ndarray, torch.Tensor]]  # slots, and their errors


class Sampler(Stateful):
    """Draws uniformly. Subclasses draw by the errors that the agent reports."""

    saved: ClassVar[tuple[str, ...]] = ("rng",)

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    @property
    def listens(self) -> bool:
        """If not, the errors need not be worked out."""
        return type(self).update is not Sampler.update

    def add(self, slots: np.ndarray) -> None:
        """These slots hold new transitions."""

    def update(self, slots: np.ndarray, errors: torch.Tensor) -> None:
        """The agent has just measured these errors."""

    def draw(self, count: int, filled: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Slots below `filled`, and their weights in the loss if those are not all 1."""
        return self.rng.integers(filled, size=count), None


class RecentSampler(Sampler):
    """Draws uniformly from the latest `window` slots."""

    saved = ("rng", "newest")

    def __init__(self, rng: np.random.Generator, window: int) -> None:
        super().__init__(rng)
        self.window = window
        self.newest = 0

    def add(self, slots: np.ndarray) -> None:
        self.newest = int(slots[-1])

    def draw(self, count: int, filled: int) -> tuple[np.ndarray, np.ndarray | None]:
        ages, _ = super().draw(count, min(filled, self.window))
        return (self.newest - ages) % filled, None


class WeightedSampler(Sampler):
    """Draws in proportion to `error ** exponent`. New slots get the largest recent weight."""

    saved = ("rng", "peak")

    def __init__(
        self, rng: np.random.Generator, capacity: int, exponent: float = 1, correction: float = 0
    ) -> None:
        super().__init__(rng)
        self.exponent, self.correction = exponent, correction
        self.tree = SumTree(capacity)
        self.peak: float | None = None
        self._reported: Reports = []
        self._put_off: tuple[Reports, np.ndarray] | None = None  # the latest call of `add`

    def add(self, slots: np.ndarray) -> None:
        self._catch_up()
        reported, self._reported = self._reported, []
        self._put_off = reported, slots
        # A GPU's errors are read after its next actions, which have waited for them anyway.
        if not reported or reported[0][1].is_cpu:
            self._catch_up()

    def _catch_up(self) -> None:
        if self._put_off:
            (reported, slots), self._put_off = self._put_off, None
            self._weigh(reported)
            self.tree.set(slots, self.peak or 1.0)

    def update(self, slots: np.ndarray, errors: torch.Tensor) -> None:
        # Kept until the next step, so that updates need not wait for the device.
        self._reported.append((slots, errors))

    def settle(self) -> None:
        """Turn the reported errors into weights."""
        self._catch_up()
        self._weigh(self._reported)
        self._reported = []

    def _weigh(self, reported: Reports) -> None:
        if not reported:
            return
        slots, errors = zip(*reported, strict=True)
        measured = (torch.cat(errors) if errors[1:] else errors[0]).cpu().numpy().astype(np.float64)
        weights = np.minimum(np.fmax(measured, LEAST_ERROR), MOST_ERROR) ** self.exponent
        most = float(weights.max())
        if self.peak is None:
            # Until now there was no scale, and waiting slots would be starved or would swamp.
            self.tree.load(np.where(self.tree.weights > 0, most, 0))
        self.peak = max(most, PEAK_DECAY * (self.peak or 0))
        self.tree.set(np.concatenate(slots), weights)

    def draw(self, count: int, filled: int) -> tuple[np.ndarray, np.ndarray | None]:
        self._catch_up()
        # One draw from each equal share of the total, which lowers the variance of a batch.
        slots = self.tree.find((np.arange(count) + self.rng.random(count)) / count)
        if slots is None:
            return super().draw(count, filled)
        if not self.correction:
            return slots, None
        weights = self.tree.weights.take(slots)
        return slots, (weights.min() / weights).astype(np.float32) ** self.correction

    def state_dict(self) -> dict[str, Any]:
        self.settle()
        weights = np.trim_zeros(self.tree.weights, "b")
        return super().state_dict() | {"weights": torch.from_numpy(weights)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.tree.load(state["weights"].numpy())
