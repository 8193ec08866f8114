"""Bringing raw readings to a size that a network learns from."""

import torch
from torch import Tensor, nn

from lit_rl.networks.kernels import asinh_


class Scaler(nn.Module):
    """`(x − mean) / deviation`, element by element. It is saved with the policy."""

    shift: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...], scale: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.full(shape, scale))

    def fit(self, examples: Tensor, floor: float = 0.0) -> None:
        """`floor` is added to each deviation. An element that never moved is scaled by its size."""
        deviation, mean = torch.std_mean(examples.float(), 0, correction=0)
        deviation += floor
        constant = deviation <= 1e-6 * mean.abs()
        self.scale.copy_(1 / torch.where(constant, mean.abs().clamp(min=1), deviation))
        self.shift.copy_(mean)

    def forward(self, x: Tensor) -> Tensor:
        # Bytes are converted first: mixing types would take a far slower kernel.
        return x.to(torch.float32, copy=True).sub_(self.shift).mul_(self.scale)


class VectorScaler(Scaler):
    """Also tames readings far outside those it was fitted to, without losing their order."""

    def forward(self, x: Tensor) -> Tensor:
        return asinh_((x - self.shift).mul_(self.scale))
