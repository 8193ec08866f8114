"""Asking a network for an answer that may be acted on."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack

import numpy as np
import torch
from torch import Tensor

from lit_rl.accelerate.kernels import inference_mode, is_any_autocast_on
from lit_rl.envs.observations import is_surely_finite
from lit_rl.errors import Diverged


def acting(device: torch.device) -> AbstractContextManager:
    """Actions are worked out in float32, so the live policy is the one that is saved."""
    if not is_any_autocast_on():
        return inference_mode(True)
    stack = ExitStack()
    stack.enter_context(inference_mode(True))
    stack.enter_context(torch.autocast(device.type, enabled=False))
    return stack


def finite(answer: Tensor) -> np.ndarray:
    values = answer.numpy() if answer.is_cpu else answer.cpu().numpy()
    if not (is_surely_finite(values) or np.isfinite(values).all()):
        raise Diverged
    return values


def are_finite(weights: Iterable[Tensor]) -> bool:
    return bool(torch.stack([weight.detach().sum() for weight in weights]).isfinite().all())
