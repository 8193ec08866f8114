"""Bringing raw readings to a size that a network learns from, whatever their units."""

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.accelerate.kernels import asinh

ROUNDING = 1e-6  # of a reading's size: less movement than this is none
FAR = 100  # times the width of a reading's 1st to 99th percentile
PERCENTILE_ROWS = 2000


class Scaler(nn.Module):
    """`(x − mean) / deviation`, element by element. It is saved with the policy."""

    shift: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...], scale: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.full(shape, scale))

    def fit(self, examples: Tensor, floor: float = 0.0) -> None:
        """`floor` is added to each deviation. An element that never moved goes by the others."""
        deviation, mean = torch.std_mean(examples.float(), 0, correction=0)
        deviation += floor
        constant = deviation <= ROUNDING * mean.abs()
        self.scale.copy_(1 / torch.where(constant, float(deviation.max()) or 1.0, deviation))
        self.shift.copy_(mean)

    def forward(self, x: Tensor) -> Tensor:
        # Bytes are converted first: mixing types would take a far slower kernel.
        return (x.float() - self.shift).mul_(self.scale)


class VectorScaler(Scaler):
    """Also tames readings far outside those it was fitted to, without losing their order.

    Nothing tells the units of a reading that has not moved, so it counts as 0 until it has.
    `columns` are its readings' places in the whole observation, if they are only a part of it.
    """

    def __init__(self, shape: tuple[int, ...], columns: np.ndarray | None = None) -> None:
        super().__init__(shape)
        self.columns = slice(None) if columns is None else columns

    def fit(self, examples: Tensor, floor: float = 0.0) -> None:
        rows = examples.cpu().numpy()
        low, high = np.quantile(rows[:: 1 + len(rows) // PERCENTILE_ROWS], [0.01, 0.99], axis=0)
        # One spike would make the deviation so large that all else looked constant.
        reach = np.where(high > low, FAR * (high - low), np.inf)
        usual = (low - reach <= rows) & (rows <= high + reach)
        self.shift.copy_(torch.from_numpy(rows.mean(0, float, where=usual)))
        self.scale.zero_()
        self._scale_by(rows.std(0, float, where=usual) + floor)

    def notice(self, extent: np.ndarray) -> None:
        """Scale the readings that have begun to move, by the extent of each in the observation."""
        if (own := extent[self.columns]).shape == self.scale.shape:
            self._scale_by(own / 2)

    def _scale_by(self, spread: np.ndarray) -> None:
        scale, shift = self.scale.cpu().numpy().copy(), self.shift.cpu().numpy()
        moving = (scale == 0) & (spread > ROUNDING * np.abs(shift) + 1e-36)
        scale[moving] = 1 / spread[moving]
        self.scale.copy_(torch.from_numpy(scale))

    def forward(self, x: Tensor) -> Tensor:
        return asinh((x - self.shift).mul_(self.scale))
