"""Adam for networks so small that the optimizer's bookkeeping costs more than its arithmetic."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

RARE_OPTIONS = ("amsgrad", "maximize", "decoupled_weight_decay")
ONE = torch.ones(())  # a Python 1 is made into a tensor for each weight, at three times the cost


class Adam(torch.optim.Adam):
    """torch's fused Adam, with its state and its results, but without regrouping at every step."""

    def __init__(self, weights: list[torch.nn.Parameter], **settings: Any) -> None:
        settings.setdefault("fused", True)
        super().__init__(weights, **settings)
        first = self.param_groups[0]["params"][0]
        # As each device's kernel takes it.
        dtype, device = (torch.float32, first.device) if first.is_cuda else (torch.float64, "cpu")
        self._rate, self._rate_is = torch.zeros((), dtype=dtype, device=device), 0.0

    def read_rate(self) -> Tensor:
        """The learning rate, in a tensor that a trace sees change."""
        if (rate := self.param_groups[0]["lr"]) != self._rate_is:
            self._rate_is = float(rate)
            self._rate.fill_(rate)
        return self._rate

    @property
    def is_usual(self) -> bool:
        group, *others = self.param_groups
        return group["fused"] and not others and not any(map(group.get, RARE_OPTIONS))

    def make_state(self) -> None:
        """Give every weight that has none the state from which torch starts."""
        for weight in self.param_groups[0]["params"]:
            self.state[weight] = self.state[weight] or {
                "step": torch.zeros((), device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[0]
        weights = [weight for weight in group["params"] if weight.grad is not None]
        states = [self.state[weight] for weight in weights]
        if not (self.is_usual and states and all(states)) or hasattr(self, "grad_scale"):
            super().step()  # it makes the state, and knows the rarer options and float16's scaling
            return loss
        steps = [state["step"] for state in states]
        with torch.no_grad():
            if steps[0].is_cpu:
                torch._foreach_add_(steps, [ONE] * len(steps))
            else:
                torch._foreach_add_(steps, 1)
            torch._fused_adam_(
                weights,
                [weight.grad for weight in weights],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                steps,
                lr=group["lr"] if steps[0].is_mps else self.read_rate(),
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )
        return loss


def _spelled_out(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    _peaks: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    **_: Any,
) -> None:
    counts = torch.stack(steps)
    rates, widenings = lr / (1 - beta1**counts), (1 - beta2**counts).rsqrt()
    # Stacked again so that the compiler stores them, and does not work them out for each element.
    factors = torch.cat([rates, widenings]).view(2, -1).unbind(1)
    for weight, gradient, mean, square, (rate, widening) in zip(
        weights, gradients, means, squares, factors, strict=True
    ):
        gradient = gradient + weight_decay * weight if weight_decay else gradient
        mean.lerp_(gradient, 1 - beta1)
        square.lerp_(gradient * gradient, 1 - beta2)
        weight.sub_(rate * mean / (square.sqrt() * widening + eps))


# torch's compiler would call the fused kernel on copies of every tensor.
DECOMPOSITIONS: dict[Any, Callable] = {torch.ops.aten._fused_adam_.tensor_lr: _spelled_out}
