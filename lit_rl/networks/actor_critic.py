"""The policy μ, and the critics of NAF and TD3, on scaled observations."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_rl.networks.encoders import users_network
from lit_rl.networks.layers import Head, full_linear
from lit_rl.networks.mlp import MLP
from lit_rl.plugins import Plugin

LEAST_DIAGONAL = -20.0  # before softplus, which would otherwise underflow to zero
VALUE_GAIN = 10  # values are many rewards large, which Adam's small steps would be slow to reach


class _Network(MLP):
    """Its layers follow the user's encoder, if there is one, and take so many `further` inputs."""

    last: Head

    def __init__(
        self,
        sizes: Sequence[int],
        layer_norm: bool,
        outputs: int,
        encoder: Plugin | None,
        further: int = 0,
    ) -> None:
        encode, size = users_network(encoder, (sizes[0],)) if encoder else (None, sizes[0])
        super().__init__([size + further, *sizes[1:]], layer_norm, outputs)
        self.encode = encode

    def forward(self, x: Tensor, outputs: int | None = None) -> Tensor:
        return super().forward(self.see(x), outputs)

    def see(self, state: Tensor) -> Tensor:
        return state if self.encode is None else self.encode(state)


class Actor(_Network):
    """μ(s), in units of half the action's range about its middle. It starts near the middle."""

    def __init__(
        self, sizes: Sequence[int], actions: int, layer_norm: bool, encoder: Plugin | None = None
    ) -> None:
        super().__init__(sizes, layer_norm, actions, encoder)
        self.rescale(torch.full((actions,), 0.1), torch.zeros(actions))

    @torch.no_grad()
    def rescale(self, factor: Tensor, shift: Tensor) -> None:
        """From now on give `factor * μ(s) + shift`."""
        self.last.weight.mul_(factor.unsqueeze(1))
        self.last.bias.mul_(factor).add_(shift)


class Critic(_Network):
    """NAF's V(s), and the lower-triangular L(s) whose L Lᵀ is P(s)."""

    rows: Tensor  # one-hot, for each element below L's diagonal
    columns: Tensor

    def __init__(
        self, sizes: Sequence[int], actions: int, layer_norm: bool, encoder: Plugin | None = None
    ) -> None:
        rows, columns = torch.tril_indices(actions, actions, offset=-1)
        widths = [1, actions, len(rows)]  # V, L's diagonal, L below it
        super().__init__(sizes, layer_norm, sum(widths), encoder)
        self.widths = widths
        # A product with these is several times as quick as a gather or a scatter.
        places = torch.eye(actions)
        self.register_buffer("rows", places[:, rows].t(), persistent=False)
        self.register_buffer("columns", places[columns].t(), persistent=False)

    def value(self, state: Tensor) -> Tensor:
        return self(state, 1).squeeze(1)  # L's rows are most of the work

    @torch.no_grad()
    def rescale(self, factor: float) -> None:
        """From now on give `factor * Q`: V exactly, and P as far as softplus is like exp."""
        diagonal = slice(1, 1 + self.widths[1])
        for part in (self.last.weight, self.last.bias):
            part[:1] *= factor
            part[diagonal.stop :] *= math.sqrt(factor)
        self.last.bias[diagonal] += math.log(factor) / 2

    def q(self, state: Tensor, action: Tensor, mu: Tensor, spread: float = 0.0) -> Tensor:
        """Q(s, a), where the action's limits are ±1, and V is Q's mean over μ ± `spread`.

        μ may lie past a limit, which is how a parabola says "the more the better". V then goes by
        the limit, so that targets never count on an action that cannot be taken.
        """
        value, diagonal, below = self(state).split_with_sizes(self.widths, 1)
        diagonal = F.softplus(diagonal.clamp(min=LEAST_DIAGONAL))

        def stretch(offset: Tensor) -> Tensor:
            """Lᵀ offset, without ever building L."""
            if not self.widths[2]:
                return diagonal * offset
            rest = below * full_linear(offset, self.rows)
            return full_linear(rest, self.columns).addcmul(diagonal, offset)

        best = mu.detach().clamp(-1, 1)
        low = (best - spread).clamp_(min=-1)
        reach = (best + spread).clamp_(max=1).sub_(low).mul_(0.5)
        middle = low.add_(reach)
        # |Lᵀ(a − μ)|² − |Lᵀ(middle − μ)|², as the product of their difference and their sum.
        shortfall = stretch(action - middle) * stretch((action + middle).sub(mu, alpha=2))
        # What the noise costs goes by P's diagonal: the sums of squares of L's rows.
        variance = reach.mul_(reach)
        excess = shortfall.addcmul(diagonal * variance, diagonal, value=-1).sum(1)
        if self.widths[2]:
            excess = excess - (below * full_linear(variance, self.rows) * below).sum(1)
        return value.squeeze(1).sub(excess, alpha=0.5)


class ActionValue(_Network):
    """TD3's Q(s, a), where the action's limits are ±1."""

    def __init__(
        self, sizes: Sequence[int], actions: int, layer_norm: bool, encoder: Plugin | None = None
    ) -> None:
        super().__init__(sizes, layer_norm, 1, encoder, further=actions)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:  # type: ignore[override]
        return MLP.forward(self, torch.cat([self.see(state), action], 1)).squeeze(1) * VALUE_GAIN

    @torch.no_grad()
    def rescale(self, factor: float) -> None:
        """From now on give `factor * Q`."""
        for part in self.last.parameters():
            part.mul_(factor)
