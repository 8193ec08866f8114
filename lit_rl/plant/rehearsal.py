"""Improving a policy by the gradient of its rewards, through rollouts in the plant's model."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_rl.past import Past
from lit_rl.plant.model import Controller, Plant, Rollout
from lit_rl.plant.regression import DRAWS, Worlds
from lit_rl.plant.responses import response_time
from lit_rl.plant.tape import Stretches

STRETCHES = 16  # for each member
SHORTEST, LONGEST = 50, 160  # steps: longer ones give wilder gradients
SCEPTICISM = 2.0  # deviations
# Costs, in units of how much the log's rewards vary.
ROUGH = 0.3  # for a move over half a lever's range
PAST_LIMIT = 30  # for a reading's deviation past a limit
BEYOND_LOG = 3  # for the square of a deviation beyond all that the log holds
MARGIN = 0.1  # of a reading's deviation, kept from a limit


class Rehearsal:
    """A sceptic makes two versions of each member, moved opposite ways within what the log allows.

    The policy learns from whichever treats it worse. Where the log leaves an effect open, one of
    the two always punishes counting on it, and acting as the operator did costs nothing in either.
    """

    def __init__(self, plant: Plant, past: Past, venture: float = 0.0) -> None:
        """Levers may go `venture` times their range in the log beyond it, at no cost."""
        self.plant, self.past, tape = plant, past, plant.tape
        assert tape.rewards is not None
        wanted = max(SHORTEST, 2 * response_time(plant, LONGEST) + plant.past.earlier_levers)
        self.steps = min(tape.usual_length, LONGEST, wanted)
        self.unit = (tape.rewards - tape.rewards.median()).abs().mean().clamp(min=1e-30)
        self.deviations = tape.after.std(0).clamp(min=1e-30)
        low, high = tape.levers.aminmax(dim=0)
        self.lever_low, self.lever_high = low.lerp(high, -venture), high.lerp(low, -venture)

    def loss(
        self,
        wish: Callable[[Tensor], Tensor],
        allowed: Callable[[Tensor, Tensor], Tensor],
        rng: np.random.Generator,
    ) -> tuple[Tensor, Tensor]:
        """A loss with the right gradient for `wish`, which gives μ, and the gain that was seen."""
        plant, members = self.plant, self.plant.members
        steps = int(rng.integers(2 * self.steps // 3, self.steps, endpoint=True))
        drawn = plant.tape.draw(rng, members * STRETCHES, steps)
        stretches = Stretches(*(part.unflatten(1, (members, -1)) for part in drawn))
        worlds = Worlds(
            torch.arange(members).repeat_interleave(2),
            torch.from_numpy(rng.integers(DRAWS, size=members)).repeat_interleave(2),
            torch.tensor([SCEPTICISM, -SCEPTICISM]).repeat(members),
        )
        states, wishes = list[Tensor](), list[Tensor]()

        def act(state: Tensor, _: int) -> Tensor:
            states.append(state)
            wishes.append(wish(state))
            return allowed(wishes[-1], state)

        rollout = plant.roll(Controller(self.past, act), stretches, worlds)
        going = stretches.going.repeat_interleave(2, 1)
        totals = ((rollout.rewards / self.unit - self._costs(rollout)) * going).sum((0, 2))
        worse = totals.view(-1, 2).argmin(1) + 2 * torch.arange(members)
        pulls = torch.stack(
            torch.autograd.grad(totals[worse].sum(), wishes, materialize_grads=True)
        )

        def of_worse(series: Tensor) -> Tensor:
            return series.detach().unflatten(1, (2 * members, -1))[:, worse]

        mu = wish(of_worse(torch.stack(states)).flatten(0, 2))
        pulls = _evened(of_worse(pulls)).flatten(0, 2)
        # Past a limit μ has no gradient, so it must not get far.
        loss = 0.01 * (mu.abs() - 1).relu().square().sum(1).mean() - (pulls * mu).sum(1).mean()
        assert plant.tape.rewards is not None
        gains = rollout.rewards.detach()[:, worse] - plant.tape.rewards[stretches.rows]
        return loss, gains[stretches.going].mean()

    def _costs(self, rollout: Rollout) -> Tensor:
        plant, tape, (levers, after, _) = self.plant, self.plant.tape, rollout
        half_range = tape.lever_spans / 2
        moves = levers.diff(dim=0, prepend=levers[:1]) / half_range
        costs = ROUGH * moves.square().sum(-1)
        beyond = _beyond(after, plant.low, plant.high) / self.deviations
        costs = costs + BEYOND_LOG * _huber(beyond)
        beyond = _beyond(levers, self.lever_low, self.lever_high) / half_range
        costs = costs + BEYOND_LOG * _huber(10 * beyond)
        if tape.task.limits:
            low, high = tape.limits
            margin = MARGIN * self.deviations
            past = _beyond(after, low + margin, high - margin) / self.deviations
            costs = costs + PAST_LIMIT * past.sum(-1)
        return costs


def _beyond(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return (values - values.detach().clamp(low, high)).abs()


def _huber(excess: Tensor) -> Tensor:
    return F.smooth_l1_loss(excess, torch.zeros_like(excess), reduction="none").sum(-1)


def _evened(pulls: Tensor) -> Tensor:
    """Through an unstable plant one gradient can be millions of times the others, and stall Adam.

    Cutting single stretches down would be worse: theirs is the warning that a fall is near.
    """
    pulls = pulls.nan_to_num(0, 0, 0).double()
    return (pulls / pulls.square().mean().sqrt().clamp(min=1)).float()
