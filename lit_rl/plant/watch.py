"""Noticing that a plant is no longer the one that a model was fitted to."""

import numpy as np
import torch
from torch import Tensor

from lit_rl.plant.model import Plant
from lit_rl.plant.regression import AS_FITTED

BLOCK, BLOCKS = 20, 8  # steps, over which a sensor's noise cancels, and blocks that must agree
FEWEST_ROWS = 1500  # a model of fewer errs too much on new rows to tell
USUAL = 0.9  # the quantile of a block's error in the fitted rows
CHANGED = 2.2  # times that


class Watch:
    """Holds only tensors, so that it can leave the process that fitted the model."""

    def __init__(self, plant: Plant) -> None:
        tape, self.past, self.moves = plant.tape, plant.past, ~plant.given
        self.change = plant.change.versions(AS_FITTED)
        rows = torch.arange(len(tape))[-50_000:]
        errors = self._errors(tape.inputs(rows, self.past), (tape.after - tape.readings)[rows])
        rounding = 1e-3 * tape.after.std(0)[self.moves]
        self.most = CHANGED * errors.quantile(USUAL, 0) + rounding

    @property
    def steps(self) -> int:
        """That it looks at."""
        return BLOCK * BLOCKS + max(self.past.depths) + 1

    def changed(self, readings: np.ndarray, levers: np.ndarray) -> str | None:
        """A reading that the model now misses, given so many unbroken steps of each column."""
        now = np.arange(max(self.past.depths), len(readings) - 1)
        earlier_readings, earlier_levers = self.past.depths
        parts = [readings[now - age] for age in range(earlier_readings + 1)]
        parts += [levers[now - age] for age in (*range(1, earlier_levers + 1), 0)]
        errors = self._errors(
            *map(torch.from_numpy, (np.hstack(parts), np.diff(readings, 1, 0)[now]))
        )
        missed = (errors.median(0).values > self.most).nonzero()
        return self.past.readings[int(self.moves.nonzero()[missed[0]])] if len(missed) else None

    @torch.no_grad()
    def _errors(self, inputs: Tensor, changes: Tensor) -> Tensor:
        """By block and reading: the size of its mean error."""
        errors = (changes - self.change(inputs[None])[0])[len(inputs) % BLOCK :, self.moves]
        return errors.unflatten(0, (-1, BLOCK)).mean(1).abs()
