"""Asking a network for an answer that may be acted on."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack

import numpy as np
import torch
from torch import Tensor

from lit_rl.errors import Diverged


def acting(device: torch.device) -> AbstractContextManager:
    """Actions are worked out in float32, so the live policy is the one that is saved."""
    if not torch.is_autocast_enabled(device.type):
        return torch.inference_mode()
    stack = ExitStack()
    stack.enter_context(torch.inference_mode())
    stack.enter_context(torch.autocast(device.type, enabled=False))
    return stack


def ask(network: Callable[[Tensor], Tensor], obs: Tensor, device: torch.device) -> Tensor:
    with acting(device):
        return network(obs.to(device))


def finite(answer: Tensor) -> np.ndarray:
    values = answer.numpy(force=True)
    if not np.isfinite(values).all():
        raise Diverged
    return values


def are_finite(weights: Iterable[Tensor]) -> bool:
    return bool(torch.stack([weight.detach().sum() for weight in weights]).isfinite().all())
