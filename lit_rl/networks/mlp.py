"""Fully connected layers."""

import platform
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDE = (
    50_000  # weights; in a smaller layer, converting the input for oneDNN costs more than it saves
)
LEAST_ROWS = 8
HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")


class MLP(nn.Module):
    """Hidden layers with ReLU through `sizes`, then a linear layer if there are `outputs`."""

    def __init__(self, sizes: Sequence[int], layer_norm: bool, outputs: int | None = None) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.norms = nn.ModuleList(nn.LayerNorm(size) for size in sizes[1:] if layer_norm)
        self.last = None if outputs is None else nn.Linear(sizes[-1], outputs)
        # Going through the modules would cost as much as a small layer's arithmetic.
        norms = [tuple(norm.parameters()) for norm in self.norms] or [()] * len(self.hidden)
        self._hidden = [
            (tuple(linear.parameters()), norm)
            for linear, norm in zip(self.hidden, norms, strict=True)
        ]
        self._last = tuple(self.last.parameters()) if self.last else ()

    def forward(self, x: Tensor) -> Tensor:
        for linear, norm in self._hidden:
            x = _linear(x, *linear)
            if norm:
                x = torch.layer_norm(x, norm[0].shape, norm[0], norm[1])
            x = x.relu_()
        return _linear(x, *self._last) if self._last else x


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A wide layer runs on oneDNN. The default, MKL, is half as fast on AMD processors."""
    if (
        weight.numel() >= WIDE
        and HAS_ONEDNN
        and x.is_cpu
        and torch.backends.mkldnn.enabled
        and not torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
        and len(x) >= LEAST_ROWS
    ):
        return F.linear(x.to_mkldnn(), weight, bias).to_dense()
    return F.linear(x, weight, bias)
