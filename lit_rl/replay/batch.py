"""What an agent learns from."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Batch(NamedTuple):
    """Transitions of up to n steps. The target is always `reward + discount * V(next_obs)`."""

    obs: Tensor
    action: Tensor
    reward: Tensor  # discounted sum over the transition's steps
    discount: Tensor  # γ to the number of steps; 0 after a terminal
    next_obs: Tensor
    next_frame: Tensor | None = None  # the newest image, or the whole vector, one step on
    weight: Tensor | None = None  # of each row in the value loss; None means 1
    slots: np.ndarray | None = None  # where replay keeps the rows

    def to(self, device: torch.device) -> Batch:
        """Images cross as bytes, and with CUDA the host does not wait for them to arrive."""
        if device.type == "cpu":
            return self
        at_once = device.type == "cuda"  # on Apple's GPU the source may be freed before it is read
        return Batch._make(
            part.to(device, non_blocking=at_once) if isinstance(part, Tensor) else part
            for part in self
        )

    def mean(self, losses: Tensor) -> Tensor:
        """One loss from each row's, with the rows' weights."""
        return (losses if self.weight is None else losses * self.weight).mean()
