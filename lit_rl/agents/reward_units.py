"""Learning sees rewards in units of their typical size, so their own units change nothing."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

SLACK = 2.0  # the factor stays until it is this many times off, since each change jolts learning
SURPRISE = 30.0  # a reward of this many units cannot wait for the next fit
SPIKE = 1e5  # times the 99th percentile of the rewards' sizes
logger = logging.getLogger(__name__)


class Tally(NamedTuple):
    """All that the units need to know of some transitions."""

    squares: float = 0.0
    paid: int = 0  # rewards other than zero, so that a rare one is not blown up
    best_on_the_way: float = -math.inf  # for one step
    best_at_the_end: float = -math.inf  # for a whole transition that ends in a terminal

    @classmethod
    def of(cls, step_rewards: np.ndarray, rewards: np.ndarray, terminal: np.ndarray) -> Tally:
        return cls(
            float(np.einsum("i,i", step_rewards, step_rewards, dtype=float)),
            int(np.count_nonzero(step_rewards)),
            float(step_rewards.max(where=~terminal, initial=-math.inf)),
            float(rewards.max(where=terminal, initial=-math.inf)),
        )


class RewardUnits(nn.Module):
    """Its numbers are buffers, so that they travel with the values that were learned in them."""

    factor: Tensor  # multiplies rewards
    known: Tensor  # whether there has been a reward to go by
    ceiling: Tensor  # the highest value that the rewards so far allow, times the factor
    records: Tensor  # the best on the way, and at the end

    def __init__(self, gamma: float, fixed: float = 0.0) -> None:
        super().__init__()
        self.gamma, self.fixed = gamma, float(fixed)
        self.logged = Tally()  # of an operator's log, which counts beside replay
        self.register_buffer("factor", torch.tensor(float(fixed or 1)))
        self.register_buffer("known", torch.tensor(bool(fixed)))
        self.register_buffer("ceiling", torch.tensor(math.inf))
        self.register_buffer("records", torch.full((2,), -math.inf))
        self.register_load_state_dict_post_hook(RewardUnits._read_buffers)
        self._read_buffers()

    def _read_buffers(self, _: Any = None) -> None:
        """Copies for the checks of every step, which must not wait for a device."""
        self.unit, best = 1 / float(self.factor), float(self.records.max())
        widest = math.inf if self.fixed else SURPRISE * self.unit if self.known else 0.0
        self._usual = -widest, min(widest, max(best * 0.99, best * 1.01))

    def start_anew(self) -> float:
        """For another run, whose rewards and setting may differ. Returns as `fit` does."""
        self.records.fill_(-math.inf)
        return self.fit([])

    def is_surprised_by(self, rewards: list[float]) -> bool:
        return min(rewards) < self._usual[0] or max(rewards) > self._usual[1]

    def fit(self, tallies: list[Tally]) -> float:
        """Returns what the values learned so far must be multiplied by, to mean the same."""
        squares, counts, *bests = zip(self.logged, *tallies, strict=True)
        before = float(self.factor * self.known)
        if self.fixed:
            self.factor.fill_(self.fixed)
        elif sum(squares):
            wanted = math.sqrt(sum(counts) / sum(squares))
            if not before / SLACK < wanted < before * SLACK:
                self.factor.fill_(wanted)
        self.known |= bool(self.fixed or sum(squares))
        factor = float(self.factor)
        self.records.clamp_(min=self.records.new_tensor([max(best) for best in bests]))
        on_the_way, at_the_end = self.records.tolist()
        # Any way through an episode is worth something between going on for ever and ending now.
        for_ever = on_the_way / (1 - self.gamma) if self.gamma < 1 else math.inf
        highest = max(for_ever, at_the_end)
        self.ceiling.fill_(highest * factor if self.known and highest > -math.inf else math.inf)
        self._read_buffers()
        return factor / before if before else 1.0


def warn_of_a_spike(rewards: np.ndarray) -> None:
    sizes = np.abs(rewards[rewards != 0])
    if sizes.size and sizes.max() > SPIKE * (usual := np.quantile(sizes, 0.99, method="lower")):
        logger.warning(
            f"\nWarning: the reward {rewards[np.abs(rewards).argmax()]:g} dwarfs the usual "
            f"{usual:g}, so little else will be learned. If it is a fault, limit the rewards."
        )
