"""Target networks that trail the trained ones."""

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


@torch.no_grad()
def follow(target: nn.Module, network: nn.Module, share: float) -> None:
    """Move the target's weights this share of the way to the network's."""
    get_ema_multi_avg_fn(1 - share)(list(target.parameters()), list(network.parameters()), None)
