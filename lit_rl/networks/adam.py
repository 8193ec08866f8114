"""Adam for networks so small that the optimizer's bookkeeping costs more than its arithmetic."""

from collections.abc import Callable
from typing import Any

import torch


class Adam(torch.optim.Adam):
    """torch's fused Adam, with its state and its results, but without regrouping at every step."""

    def __init__(self, weights: list[torch.nn.Parameter], **settings: Any) -> None:
        settings.setdefault("fused", True)
        super().__init__(weights, **settings)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        (group,) = self.param_groups
        weights = [weight for weight in group["params"] if weight.grad is not None]
        states = [self.state[weight] for weight in weights]
        usual = group["fused"] and not group["amsgrad"] and not group["decoupled_weight_decay"]
        if not (usual and states and all(states)) or hasattr(self, "grad_scale"):
            super().step()  # it makes the state, and knows the rarer options and float16's scaling
            return loss
        steps = [state["step"] for state in states]
        with torch.no_grad():
            torch._foreach_add_(steps, 1)
            torch._fused_adam_(
                weights,
                [weight.grad for weight in weights],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                steps,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=group["maximize"],
            )
        return loss
