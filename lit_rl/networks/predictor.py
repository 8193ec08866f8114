"""The A-network, which predicts the next state from the Q-network's features."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_rl.networks.mlp import MLP

SHARPNESS = 10  # of the choice among outcomes, whose likeness is from −1 to 1


class NextStatePredictor(nn.Module):
    """Three layers. An image may be predicted coarsely, as means over `pool` × `pool` pixels."""

    def __init__(self, features: int, hidden: int, shape: tuple[int, ...], pool: int = 1) -> None:
        super().__init__()
        self.pool = pool
        if pool > 1:
            shape = (shape[0] // pool, shape[1] // pool)
        self.size = math.prod(shape)
        self.layers = MLP([features, hidden, hidden], layer_norm=False, outputs=self.size)

    def coarsen(self, state: Tensor) -> Tensor:
        """A true state in the form that is predicted, [batch, size]."""
        state = state.float()
        return (F.avg_pool2d(state, self.pool) if self.pool > 1 else state).flatten(1)

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features)


class FuturePredictor(nn.Module):
    """From features and the actions that followed: the features and the reward that came."""

    choices: Tensor

    def __init__(self, features: int, hidden: int, choices: int, steps: int) -> None:
        super().__init__()
        self.register_buffer("choices", torch.arange(choices), persistent=False)
        self.layers = MLP([features + steps * choices, hidden], True, outputs=features + 1)

    def forward(self, features: Tensor, plan: Tensor) -> tuple[Tensor, Tensor]:
        taken = (plan.unsqueeze(2) == self.choices).flatten(1).to(features.dtype)
        foreseen = self.layers(torch.cat([features, taken], 1))
        return foreseen[:, 1:], foreseen[:, 0]


def contrast(foreseen: Tensor, true: Tensor) -> Tensor:
    """For each row, the surprise at picking its own outcome from all the batch's by likeness.

    Unlike a squared error, it is not lowered by features that say nothing (van den Oord, 2018).
    """
    likeness = F.normalize(foreseen) @ F.normalize(true - true.mean(0)).T
    return -(likeness.float() * SHARPNESS).log_softmax(1).diagonal()
