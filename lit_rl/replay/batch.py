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
    logged: Tensor | None = None  # in a mixture, which rows are the log's
    age: Tensor | None = None  # of the mixture: 1 when it has reached its lasting shares
    plan: Tensor | None = None  # if the agent `reads_plans`: each step's action, then −1s
    slots: np.ndarray | None = None  # where replay keeps the rows; in a mixture, the last rows

    @staticmethod
    def join(parts: list[Batch]) -> Batch:
        if len(parts) == 1:
            return parts[0]
        if not (last := parts[-1].obs).is_cpu:  # replay's frames are on a GPU, and a log's are not
            parts = [part.to(last.device) for part in parts]
        columns = list(map(torch.cat, zip(*[part[:6] for part in parts], strict=True)))
        if any(part.weight is not None for part in parts):
            weights = [
                torch.ones_like(own.reward) if own.weight is None else own.weight for own in parts
            ]
            columns.append(torch.cat(weights))
        plans = [part.plan for part in parts if part.plan is not None]
        return Batch(*columns)._replace(
            plan=torch.cat(plans) if plans else None, slots=parts[-1].slots
        )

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
