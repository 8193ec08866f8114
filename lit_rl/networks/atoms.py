"""A value as a distribution over fixed points (Bellemare, Dabney and Munos, 2017)."""

import math

import torch
from torch import Tensor, nn

FINE = 0.5  # typical rewards: up to here the points are about even, and then they spread out
LONGEST_HORIZON = 1000  # steps


class Atoms(nn.Module):
    """They reach as far as a typical reward at every step would add up to."""

    values: Tensor

    def __init__(self, count: int, gamma: float) -> None:
        super().__init__()
        reach = math.asinh(1 / max(1 - gamma, 1 / LONGEST_HORIZON) / FINE)
        self.register_buffer("values", FINE * torch.linspace(-reach, reach, count).sinh(), False)

    def forward(self, logits: Tensor) -> Tensor:
        """The mean."""
        return (logits.softmax(-1) * self.values).sum(-1)

    def project(self, chances: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        """The chances of `reward + discount * value`, each shared between its two neighbours."""
        values = self.values
        moved = torch.addcmul(reward[:, None], discount[:, None], values)
        below = torch.searchsorted(values[1:-1], moved)
        up = ((moved - values[below]) / values.diff()[below]).clamp(0, 1) * chances
        return (
            torch.zeros_like(up).scatter_add(1, below, chances - up).scatter_add(1, below + 1, up)
        )
