"""Weighted draws and updates in O(log n), a whole batch at a time."""

from itertools import pairwise

import numpy as np

# NumPy's cost is per call, not per element, so a wide and shallow tree is fastest.
FANOUT = 32
TOP = 4096  # the most nodes in the top level, which is searched directly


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
            level[slots] = below.reshape(-1, FANOUT).take(slots, 0).sum(1)

    def load(self, weights: np.ndarray) -> None:
        """Set the first leaves all at once, in O(n)."""
        self.weights[: len(weights)] = weights
        for below, level in pairwise(self.levels):
            level[: len(below) // FANOUT] = below.reshape(-1, FANOUT).sum(1)

    def find(self, fractions: np.ndarray) -> np.ndarray | None:
        """The slots at these fractions of the total weight; None if there is no weight at all."""
        running = self.levels[-1].cumsum()
        if not running[-1] > 0:
            return None
        mass = _below(fractions * running[-1], running[-1])
        nodes = running.searchsorted(mass, side="right")
        mass -= np.where(nodes > 0, running[nodes - 1], 0)
        rows = np.arange(len(nodes))
        for level in reversed(self.levels[:-1]):
            running = level.reshape(-1, FANOUT).take(nodes, 0).cumsum(1)
            mass = _below(mass, running[:, -1])
            child = (running > mass[:, None]).argmax(1)
            mass -= np.where(child > 0, running[rows, child - 1], 0)
            nodes = nodes * FANOUT + child
        return nodes


def _below(mass: np.ndarray, total: np.ndarray) -> np.ndarray:
    """A draw that rounding has carried to the very top would land past the last weighted slot."""
    return np.minimum(mass, np.nextafter(total, 0))
