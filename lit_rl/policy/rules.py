"""A spec's rules for its levers, as a function of the state, so an exported policy has them too."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.past import Past

STILL = 0.005  # of a lever's range: under `min_hold`, a smaller change is a sensor's jitter


class Rules(nn.Module):
    """From the positions that are wished for to the nearest that are allowed."""

    low: Tensor
    high: Tensor
    max_step: Tensor
    still: Tensor
    holding: Tensor
    values: Tensor
    listed: Tensor

    def __init__(
        self, past: Past, rules: dict[str, dict[str, Any]], low: Tensor, high: Tensor
    ) -> None:
        super().__init__()
        own = [rules.get(name, {}) for name in past.levers] or [{}] * len(low)
        self.steps, self.holds, self.snaps = (
            any(rule in each for each in own) for rule in ("max_step", "min_hold", "values")
        )
        holds = torch.tensor([each.get("min_hold", 0) for each in own], dtype=torch.long)
        self.depth = max([int(self.steps), *holds.tolist()])
        self.start, self.count = past.levers_start, len(own)
        listed = [each.get("values", [0.0]) for each in own]
        max_step = torch.tensor([float(each.get("max_step", "inf")) for each in own])
        most = max(map(len, listed), default=0)
        for name, tensor in {
            "low": low,
            "high": high,
            "max_step": max_step,
            "still": (STILL * (high - low)).minimum(max_step / 4) * (holds > 0),
            "holding": torch.arange(1, max(self.depth, 1)).unsqueeze(1) < holds,
            "values": torch.tensor([x + x[:1] * (most - len(x)) for x in listed]).float(),
            "listed": torch.tensor(["values" in each for each in own]),
        }.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, wish: Tensor, state: Tensor) -> Tensor:
        if self.depth:
            recent = state.narrow(1, self.start, self.depth * self.count)
            last = recent[:, : self.count]
        if self.holds:
            positions = recent.detach().unflatten(1, (self.depth, self.count))
            moved = (positions.diff(dim=1).abs() > self.still).logical_and(self.holding).any(1)
            # A move that would pass for jitter would not start the wait.
            slight = (wish.detach().clamp(self.low, self.high) - last).abs() < 2 * self.still
            wish = _as_if(slight, last, wish)
            wish = torch.where(moved, last, wish)
        if self.steps:
            wish = wish.clamp(last - self.max_step, last + self.max_step)
        wish = wish.clamp(self.low, self.high)
        if not self.snaps:
            return wish
        too_far: Tensor | float = 0.0
        if self.steps:  # from the value that the lever is at, which its sensor may miss a little
            leaps = (self._nearest(last).unsqueeze(2) - self.values).abs()
            too_far = torch.where(leaps > self.max_step.unsqueeze(1) * (1 + 1e-6), torch.inf, 0)
        return _as_if(self.listed, self._nearest(wish, too_far), wish)

    def _nearest(self, position: Tensor, barred: Tensor | float = 0.0) -> Tensor:
        distance = (position.detach().unsqueeze(2) - self.values).abs() + barred
        return self.values.expand_as(distance).gather(2, distance.argmin(2, True)).squeeze(2)


def _as_if(where: Tensor, given: Tensor, wish: Tensor) -> Tensor:
    """`given` in those places, but with the gradient of the wish, of which it has none itself."""
    if not wish.requires_grad:
        return torch.where(where, given, wish)
    return torch.where(where, given, wish).detach() + (wish - wish.detach())
