"""Noticing that a plant is no longer the one that a model was fitted to."""

import numpy as np
import torch
from torch import Tensor

from lit_rl.plant.model import Plant
from lit_rl.plant.regression import AS_FITTED
from lit_rl.plant.tape import Tape

FEWEST_FITTED = 1500  # rows: a model of fewer errs too much on new ones to tell
FEWEST_SEEN = 200
# Scaling the model's effects must mend this share of its error's variance, by a correction that is
# this large beside its prediction.
CLEAR, LARGE = 0.1, 0.25


class Watch:
    """Holds only tensors, so that it can leave the process that fitted the model."""

    def __init__(self, plant: Plant) -> None:
        self.past, self.moves = plant.past, ~plant.given
        self.change = plant.change.versions(AS_FITTED)

    @torch.no_grad()
    def altered(self, tape: Tape) -> str | None:
        """A reading that answers a lever, or all else, more or less than it does in the model.

        A large error alone would not tell: a rare disturbance gives one too, but not in step with
        the levers.
        """
        ages = np.arange(len(tape)) - np.repeat(tape.starts, tape.lengths)
        rows = torch.from_numpy(np.flatnonzero(ages >= max(self.past.depths)))
        if len(rows) < FEWEST_SEEN:
            return None
        inputs, count = tape.inputs(rows, self.past), len(self.past.levers)
        foreseen, effects = self._foresee(inputs), []
        for lever in range(count):
            still, own = inputs.clone(), slice(self.past.levers_start + lever, None, count)
            still[:, own] = inputs[:, own].mean()
            effects.append(foreseen - self._foresee(still))
        parts = torch.stack([*effects, foreseen - sum(effects)], 2)
        errors = ((tape.after - tape.readings)[rows][:, self.moves] - foreseen)[:, :, None]
        x, y = ((own - own.mean(0)).double().transpose(0, 1) for own in (parts, errors))
        mended = (x @ torch.linalg.lstsq(x, y).solution).var((1, 2))
        is_off = (mended > CLEAR * y.var((1, 2))) & (mended > LARGE**2 * foreseen.var(0))
        places = self.moves.nonzero()[is_off]
        return self.past.readings[int(places[0])] if len(places) else None

    def _foresee(self, inputs: Tensor) -> Tensor:
        return self.change(inputs[None])[0][:, self.moves]
