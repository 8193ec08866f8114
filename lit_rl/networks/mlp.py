"""Fully connected layers."""

from collections.abc import Sequence
from itertools import pairwise, zip_longest

from torch import Tensor, nn

from lit_rl.memory import require_memory
from lit_rl.networks.layers import Head, Linear

BYTES_PER_WEIGHT = 4 * 10  # itself, its target, gradient and moments, and copies to trace and save
ADVICE = "Lower model.hidden, or the key that gives these sizes."


class MLP(nn.Module):
    """Hidden layers with ReLU through `sizes`, then a linear layer if there are `outputs`."""

    def __init__(self, sizes: Sequence[int], layer_norm: bool, outputs: int | None = None) -> None:
        super().__init__()
        weights = sum(a * b for a, b in pairwise([*sizes, outputs or 0]))
        require_memory(BYTES_PER_WEIGHT * weights, f"A network with layers of {sizes[1:]}", ADVICE)
        self.hidden = nn.ModuleList(Linear(*pair) for pair in pairwise(sizes))
        self.norms = nn.ModuleList(nn.LayerNorm(size) for size in sizes[1:] if layer_norm)
        self.last = None if outputs is None else Head(sizes[-1], outputs)

    def forward(self, x: Tensor, outputs: int | None = None) -> Tensor:
        """The first outputs, or all."""
        for layer, norm in zip_longest(self.hidden, self.norms):
            x = (layer(x) if norm is None else norm(layer(x))).relu()
        return x if (last := self.last) is None else last(x, outputs)
