"""The parts of NAF's Q(s, a) = V(s) − ½ (a − μ(s))ᵀ P(s) (a − μ(s)), on scaled observations."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_rl.networks.encoders import mlp

LEAST_DIAGONAL = 1e-4  # softplus alone underflows to zero


class Actor(nn.Module):
    """μ(s), in units of half the action's range about its middle. It starts near the middle."""

    def __init__(self, sizes: Sequence[int], actions: int, layer_norm: bool) -> None:
        super().__init__()
        self.layers = mlp(sizes, layer_norm, outputs=actions)
        self.rescale(torch.full((actions,), 0.1), torch.zeros(actions))

    @torch.no_grad()
    def rescale(self, factor: Tensor, shift: Tensor) -> None:
        """From now on give `factor * μ(s) + shift`."""
        weight, bias = self.layers[-1].parameters()
        weight.mul_(factor.unsqueeze(1))
        bias.mul_(factor).add_(shift)

    def forward(self, state: Tensor) -> Tensor:
        return self.layers(state).float()


class Critic(nn.Module):
    """V(s), and the lower-triangular L(s) whose L Lᵀ is P(s)."""

    rows: Tensor
    columns: Tensor

    def __init__(self, sizes: Sequence[int], actions: int, layer_norm: bool) -> None:
        super().__init__()
        rows, columns = torch.tril_indices(actions, actions, offset=-1)
        self.register_buffer("rows", rows, persistent=False)
        self.register_buffer("columns", columns, persistent=False)
        self.widths = [1, actions, len(rows)]  # V, L's diagonal, L below it
        self.layers = mlp(sizes, layer_norm, outputs=sum(self.widths))

    def value(self, state: Tensor) -> Tensor:
        return self.layers(state)[:, 0].float()

    def forward(self, state: Tensor, offset: Tensor) -> Tensor:
        """Q of the action that lies `offset` from μ(s)."""
        value, diagonal, below = self.layers(state).float().split_with_sizes(self.widths, 1)
        # Lᵀ (a − μ), without ever building L.
        stretched = (F.softplus(diagonal) + LEAST_DIAGONAL) * offset
        if self.widths[2]:
            stretched = stretched.index_add(
                1, self.columns, below * offset.index_select(1, self.rows)
            )
        return torch.addcmul(value / self.widths[1], stretched, stretched, value=-0.5).sum(1)
