"""The A-network, which predicts the next state from the Q-network's features."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from lit_rl.networks.mlp import MLP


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
