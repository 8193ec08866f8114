"""Fully connected layers."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from lit_rl.memory import require_memory
from lit_rl.networks.kernels import linear

BYTES_PER_WEIGHT = 4 * 10  # itself, its target, gradient and moments, and copies to trace and save
ADVICE = "Lower model.hidden, or the key that gives these sizes."


class MLP(nn.Module):
    """Hidden layers with ReLU through `sizes`, then a linear layer if there are `outputs`."""

    def __init__(self, sizes: Sequence[int], layer_norm: bool, outputs: int | None = None) -> None:
        super().__init__()
        weights = sum(a * b for a, b in pairwise([*sizes, outputs or 0]))
        require_memory(BYTES_PER_WEIGHT * weights, f"A network with layers of {sizes[1:]}", ADVICE)
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.norms = nn.ModuleList(nn.LayerNorm(size) for size in sizes[1:] if layer_norm)
        self.last = None if outputs is None else nn.Linear(sizes[-1], outputs)
        # Going through the modules would cost as much as a small layer's arithmetic.
        norms = [tuple(norm.parameters()) for norm in self.norms] or [()] * len(self.hidden)
        self._hidden = [
            (tuple(layer.parameters()), norm)
            for layer, norm in zip(self.hidden, norms, strict=True)
        ]
        self._last = tuple(self.last.parameters()) if self.last else ()

    def forward(self, x: Tensor) -> Tensor:
        x = self.features(x)
        return linear(x, *self._last) if self._last else x

    def float32_outputs(self, x: Tensor, count: int | None = None) -> Tensor:
        """The first outputs, or all. Half precision would round away small gaps between values."""
        weight, bias = self._last if count is None else (part[:count] for part in self._last)
        x = self.features(x)
        if not torch.is_autocast_enabled(x.device.type):
            return linear(x, weight, bias)
        with torch.autocast(x.device.type, enabled=False):
            return linear(x.float(), weight, bias)

    def features(self, x: Tensor) -> Tensor:
        for layer, norm in self._hidden:
            x = linear(x, *layer)
            if norm:
                x = torch.layer_norm(x, norm[0].shape, norm[0], norm[1])
            x = x.relu_()
        return x
