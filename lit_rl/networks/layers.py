"""torch's layers, with their weights and their hooks, on the quickest kernel for each size."""

import torch
from torch import Tensor, nn

from lit_rl.accelerate.kernels import convolve, is_any_autocast_on, linear


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Head(nn.Linear):
    """A last layer, in float32: half precision would round away small gaps between values."""

    def forward(self, input: Tensor, outputs: int | None = None) -> Tensor:
        """The first outputs, or all."""
        weight, bias = self.weight, self.bias
        parts = (weight[:outputs], bias[:outputs]) if outputs else (weight, bias)
        return full_linear(input, *parts)


def full_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """In float32, whatever the run's precision."""
    if not is_any_autocast_on():
        return linear(x, weight, bias)
    with torch.autocast(x.device.type, enabled=False):
        return linear(x.float(), weight, bias)


class Convolution(nn.Conv2d):
    """Without padding, dilation or groups."""

    def forward(self, input: Tensor) -> Tensor:
        return convolve(input, self)
