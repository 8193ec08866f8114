"""Method E online: it sets out with caution, keeps the log, and turns back if returns fall."""

import logging
import math
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_rl.agents.naf import NAF
from lit_rl.callbacks.phases import Improve
from lit_rl.experience.collector import Episode
from lit_rl.experience.exploration import linear
from lit_rl.replay.batch import Batch
from lit_rl.replay.log_replay import LogReplay

WINDOW = 5  # training episodes that a policy is judged by
# A fall is clear when it is larger than both of these.
STANDARD_ERRORS = 3
SHARE_OF_LEVEL = 0.1
SHARPNESS = 3.0  # of the weights, once noise shows what an action changes
logger = logging.getLogger(__name__)


class Caution(NamedTuple):
    log_share: float
    first_noise: float
    settling_steps: int


class Safeguard:
    """Sees training episodes only, so it works the same on a machine that cannot be evaluated."""

    saved = (
        "most_noise",
        "since",
        "past_operator",
        "level",
        "scores",
        "squared_jumps",
        "jumps",
        "weights",
        "best_score",
        "best",
    )

    def __init__(
        self, agent: NAF, phase: Improve, log: LogReplay, log_returns: np.ndarray, caution: Caution
    ) -> None:
        self.agent, self.phase, self.log, self.caution = agent, phase, log, caution
        self.log_returns = log_returns
        self.most_noise = agent.hparams.noise_scale
        self.least_noise = min(caution.first_noise, self.most_noise)
        self.past_operator = False  # it has learned online, so the log would drag it back
        self.since = 0  # the step at which it last set out
        self.level: float | None = None  # the return at the handover
        self.scores: list[float] = []  # of the latest episodes
        self.squared_jumps, self.jumps = 0.0, 0  # from one score to the next
        self.weights: list[dict[str, Tensor]] = []  # before each of those episodes, and now
        self.best_score = -math.inf
        self.best: dict[str, Tensor] = {}

    def take_over(self) -> None:
        agent = self.agent
        self.sharpness = torch.zeros((), device=agent.device)
        agent.objective = partial(self.phase.loss, agent, sharpness=self.sharpness)
        agent.before_update, agent.noise_scale = self.mix, self.noise_scale
        self.weights = self.weights or [self._copy_weights()]

    def _settling(self, start: float, end: float) -> float:
        return linear(start, end, self.caution.settling_steps, self.agent.steps - self.since)

    def noise_scale(self) -> float:
        return self._settling(self.least_noise, self.most_noise)

    def mix(self, batch: Batch) -> Batch:
        """Until replay holds enough of this policy's own steps, they would be overfitted.

        So at first nearly all of a batch is the log or, once past the operator, μ is held still.
        """
        share = self.caution.log_share
        if self.past_operator:
            self.agent.frozen = [self.agent.mu] if self._settling(1, 0) else []
        else:
            share = self._settling(1, share)
        count = round(len(batch.reward) * share)
        self.sharpness.fill_(self._settling(0, SHARPNESS))
        return self.log.mix_into(batch, count, self.agent.rng)

    def watch(self, episodes: list[Episode]) -> None:
        for episode in episodes:
            if self.scores:
                self.squared_jumps += (episode.score - self.scores[-1]) ** 2
                self.jumps += 1
            self.scores = [*self.scores, episode.score][-WINDOW:]
            self.weights = [*self.weights, self._copy_weights()][-WINDOW - 1 :]
            if len(self.scores) < WINDOW:
                continue
            recent = fmean(self.scores)
            if self.level is None:
                self.level = self._handover_level(recent)
            if recent > self.best_score:
                self.best_score, self.best = recent, self.weights[0]
            # Jumps between neighbours measure the scatter, and not a trend or the fall itself.
            standard_error = math.sqrt(self.squared_jumps / self.jumps / WINDOW)
            margin = max(STANDARD_ERRORS * standard_error, SHARE_OF_LEVEL * abs(self.level))
            if recent < self.level - margin:
                self._turn_back(recent)
                return

    def _handover_level(self, first: float) -> float:
        """A few episodes may be lucky, so the log's many are taken if the two agree."""
        returns = self.log_returns
        if self.past_operator or len(returns) <= WINDOW:
            return first
        agree = abs(first - returns.mean()) < STANDARD_ERRORS * returns.std() / math.sqrt(WINDOW)
        return float(returns.mean()) if agree else first

    def _turn_back(self, recent: float) -> None:
        agent = self.agent
        agent.load_state_dict(self.best)
        agent.update.forget_momentum()
        self.past_operator = True
        # The noise itself may be what costs the returns; then the same would only happen again.
        self.most_noise = (self.least_noise + self.noise_scale()) / 2
        self.since, self.scores, self.weights = agent.steps, [], [self.best]
        agent.log_curves({"safeguard/turned_back": recent}, agent.steps)
        if agent.trainer.is_global_zero:
            logger.warning(
                f"\nAt step {agent.steps:,} training returns had fallen to {recent:.4g}, from "
                f"{self.level:.4g} at the handover. Going back to the best policy so far "
                f"({self.best_score:.4g}), with less noise."
            )

    def _copy_weights(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self.agent.state_dict().items()}

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.saved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in self.saved})
