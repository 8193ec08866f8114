"""Weighted draws and updates in O(log n), a whole batch at a time."""

from itertools import pairwise

import numpy as np
import torch

# NumPy's cost is mostly for each call, so a wide and shallow tree is fastest.
FANOUT = 16
TOP = 4096  # the most nodes in the top level, which is searched directly
# A draw that rounding has carried to the very top would land past the last weighted slot.
ALMOST_ONE = 1 - 2**-52


class SumTree:
    def __init__(self, size: int) -> None:
        self.levels: list[np.ndarray] = []  # leaves first
        while size > TOP:
            size = -(-size // FANOUT)
            self.levels.append(np.zeros(size * FANOUT))
        self.levels.append(np.zeros(size))

    @property
    def weights(self) -> np.ndarray:
        return self.levels[0]

    def set(self, slots: np.ndarray, weights: np.ndarray | float) -> None:
        self.weights[slots] = weights
        for below, level in pairwise(self.levels):
            # Summed afresh rather than adjusted, so rounding errors cannot build up.
            slots = slots // FANOUT
            level[slots] = _sums(below.reshape(-1, FANOUT).take(slots, 0))

    def load(self, weights: np.ndarray) -> None:
        """Set the first leaves all at once, in O(n)."""
        self.weights[: len(weights)] = weights
        for below, level in pairwise(self.levels):
            level[: len(below) // FANOUT] = _sums(below.reshape(-1, FANOUT))

    def find(self, fractions: np.ndarray) -> np.ndarray | None:
        """The slots at these fractions of the total weight; None if there is no weight at all."""
        running = _running(self.levels[-1])
        if not running[-1] > 0:
            return None
        mass = np.minimum(fractions, ALMOST_ONE) * running[-1]
        nodes = running.searchsorted(mass, side="right")
        mass -= running[nodes - 1] * (nodes > 0)
        starts = np.arange(0, FANOUT * len(nodes), FANOUT)
        for level in reversed(self.levels[:-1]):
            running = _running(level.reshape(-1, FANOUT).take(nodes, 0))
            mass = np.minimum(mass, ALMOST_ONE * running[:, -1])
            child = (running > mass[:, None]).argmax(1)
            nodes = nodes * FANOUT + child
            if level is not self.weights:
                mass -= running.take(starts + child - 1) * (child > 0)
        return nodes


def _running(rows: np.ndarray) -> np.ndarray:
    return torch.from_numpy(rows).cumsum(-1).numpy()  # NumPy's takes four times as long


def _sums(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij->i", rows)  # `sum` takes three times as long on short rows
