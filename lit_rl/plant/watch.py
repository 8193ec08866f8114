"""Noticing that a plant is no longer the one that a model was fitted to."""

import numpy as np
import torch
from torch import Tensor

from lit_rl.plant.model import Plant
from lit_rl.plant.regression import AS_FITTED
from lit_rl.plant.tape import Tape

BLOCK, BLOCKS = 20, 8  # steps, over which a sensor's noise cancels, and blocks that must agree
FEWEST_ROWS = 1500  # a model of fewer errs too much on new rows to tell
USUAL = 0.9  # the quantile of a block's error in the fitted rows
MISSED = 2.2  # times that
# Scaling the model's effects must mend this share of its error's variance, by a correction that is
# this large beside its prediction.
CLEAR, LARGE = 0.05, 0.2


class Watch:
    """Holds only tensors, so that it can leave the process that fitted the model."""

    def __init__(self, plant: Plant) -> None:
        tape, self.past, self.moves = plant.tape, plant.past, ~plant.given
        self.change = plant.change.versions(AS_FITTED)
        rounding = 1e-3 * tape.after.std(0)[self.moves]
        errors = self._block_errors(tape, torch.arange(len(tape))[-50_000:])
        self.most = MISSED * errors.quantile(USUAL, 0) + rounding

    @property
    def steps(self) -> int:
        """That `missed` needs."""
        return BLOCK * BLOCKS + max(self.past.depths) + 1

    def missed(self, tape: Tape) -> str | None:
        """A reading that the model now misses. A rare disturbance does that too."""
        if len(rows := self._whole(tape)) < BLOCK * (BLOCKS - 1):
            return None
        return self._first(self._block_errors(tape, rows).median(0).values > self.most)

    def altered(self, tape: Tape) -> str | None:
        """A reading that answers the levers, or its own past, more or less than in the model.

        That shows only in steps that probed. A disturbance adds to the error, but not in step with
        the probes.
        """
        if len(rows := self._whole(tape)) < BLOCK * BLOCKS:
            return None
        inputs, count = tape.inputs(rows, self.past), len(self.past.levers)
        foreseen, effects = self._foresee(inputs), []
        for lever in range(count):
            still, own = inputs.clone(), slice(self.past.levers_start + lever, None, count)
            still[:, own] = inputs[:, own].mean()
            effects.append(foreseen - self._foresee(still))
        parts = torch.stack([*effects, foreseen - sum(effects)], 2).double()
        errors = (self._changes(tape, rows) - foreseen).double()[:, :, None]
        x, y = ((own - own.mean(0)).transpose(0, 1) for own in (parts, errors))
        mended = (x @ torch.linalg.lstsq(x, y).solution).var((1, 2))
        return self._first((mended > CLEAR * y.var((1, 2))) & (mended > LARGE**2 * foreseen.var(0)))

    def _whole(self, tape: Tape) -> Tensor:
        """The rows whose whole past is on the tape."""
        ages = np.arange(len(tape)) - np.repeat(tape.starts, tape.lengths)
        return torch.from_numpy(np.flatnonzero(ages >= max(self.past.depths)))

    @torch.no_grad()
    def _foresee(self, inputs: Tensor) -> Tensor:
        return self.change(inputs[None])[0][:, self.moves]

    def _changes(self, tape: Tape, rows: Tensor) -> Tensor:
        return (tape.after - tape.readings)[rows][:, self.moves]

    def _block_errors(self, tape: Tape, rows: Tensor) -> Tensor:
        """By block and reading: the size of its mean error."""
        rows = rows[len(rows) % BLOCK :]
        errors = self._changes(tape, rows) - self._foresee(tape.inputs(rows, self.past))
        return errors.unflatten(0, (-1, BLOCK)).mean(1).abs()

    def _first(self, chosen: Tensor) -> str | None:
        places = self.moves.nonzero()[chosen]
        return self.past.readings[int(places[0])] if len(places) else None
