"""The value of each discrete action."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_rl.networks.atoms import Atoms
from lit_rl.networks.encoders import Encoder
from lit_rl.networks.layers import Head
from lit_rl.networks.mlp import MLP


class QNetwork(nn.Module):
    """`head(encode(obs))`. The last layer starts at zero, so every Q-value does."""

    def __init__(
        self,
        encode: Encoder,
        hidden: Sequence[int],
        actions: int,
        layer_norm: bool,
        dueling: bool,
        atoms: Atoms | None = None,
    ) -> None:
        super().__init__()
        self.encode, self.atoms = encode, atoms
        sizes = [encode.size, *hidden]
        self.hidden = MLP(sizes, layer_norm)
        self.last = Head(sizes[-1], (actions + dueling) * (len(atoms.values) if atoms else 1))
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)
        # Q = V + A − mean A is linear in the outputs (A, V), so it is one small product.
        combine = torch.cat([torch.eye(actions) - 1 / actions, torch.ones(1, actions)])
        self.combine: Tensor | None
        self.register_buffer("combine", combine if dueling else None, persistent=False)

    def head(self, features: Tensor) -> Tensor:
        return self.values(self.outputs(self.hidden(features)))

    def outputs(self, hidden: Tensor) -> Tensor:
        """For each action its value or, with atoms, their logits."""
        out, combine = self.last(hidden), self.combine
        if self.atoms:
            out = out.unflatten(1, (-1, len(self.atoms.values)))
        if combine is None:
            return out
        with torch.autocast(out.device.type, enabled=False):
            return combine.T @ out if self.atoms else out @ combine

    def values(self, outputs: Tensor) -> Tensor:
        return self.atoms(outputs) if self.atoms else outputs

    @torch.no_grad()
    def rescale(self, factor: float) -> None:
        """From now on give `factor * Q`. Atoms stay where they are, and must learn that."""
        for part in () if self.atoms else self.last.parameters():
            part.mul_(factor)

    def forward(self, obs: Tensor) -> Tensor:
        return self.head(self.encode(obs))
