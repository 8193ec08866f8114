"""Method E online: it sets out with caution, keeps the log, and turns back if returns fall."""

import logging
import math
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np
from lightning import Trainer
from torch import Tensor

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.agents.saved_state import passed_a_gate
from lit_rl.agents.stage import Stage
from lit_rl.callbacks.base import BurstCallback, Turn
from lit_rl.callbacks.phases import Phase, Pupil
from lit_rl.experience.collector import Episode
from lit_rl.experience.exploration import Ramp
from lit_rl.experience.sources import Logged, Mixture
from lit_rl.experience.stream import Burst

WINDOW = 5  # training episodes that a policy is judged by
# A fall is clear when it is larger than both of these.
STANDARD_ERRORS = 3
SHARE_OF_LEVEL = 0.1
logger = logging.getLogger(__name__)


class Caution(NamedTuple):
    log_share: float
    first_noise: float
    settling_steps: int


class Safeguard(BurstCallback):
    """Sees training episodes only, so it works the same on a machine that cannot be evaluated."""

    turn = Turn.SAFEGUARD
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
        self,
        agent: OffPolicyAgent,
        phase: Phase,
        log: Logged,
        log_returns: np.ndarray,
        caution: Caution,
    ) -> None:
        self.agent, self.phase, self.log, self.caution = agent, phase, log, caution
        self.log_returns = log_returns
        self.most_noise = cast(Pupil, agent).lasting_exploration
        self.least_noise = min(caution.first_noise, self.most_noise)
        self.past_operator = (
            False  # it has learned online or in a model, so the log would drag it back
        )
        self.since = 0  # the step at which it last set out
        self.level: float | None = None  # the return at the handover
        self.scores: list[float] = []  # of the latest episodes
        self.squared_jumps, self.jumps = 0.0, 0  # from one score to the next
        self.weights: list[dict[str, Tensor]] = []  # before each of those episodes, and now
        self.best_score = -math.inf
        self.best: dict[str, Tensor] = {}
        self._entered: tuple[int, bool] | None = None

    def on_train_start(self, trainer: Trainer, agent: OffPolicyAgent) -> None:
        self._entered = None
        self._guide()

    def before_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        if self._holds_still():
            burst.end_by(self.since + self.caution.settling_steps)

    def after_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        self._watch(burst.episodes)
        self._guide()

    def _holds_still(self) -> bool:
        waits = self.past_operator or self.phase.waits
        return waits and self.agent.steps < self.since + self.caution.settling_steps

    def _noise(self) -> Ramp:
        steps = round(self.phase.patience * self.caution.settling_steps)
        return Ramp(self.least_noise, self.most_noise, steps, self.since)

    def _guide(self) -> None:
        """Until replay holds enough of this policy's own steps, they would be overfitted.

        So at first nearly all of a batch is the log or, once past the operator, μ is held still.
        """
        self.past_operator |= passed_a_gate(self.agent.history)
        agent, phase, holds = self.agent, self.phase, self._holds_still()
        if agent.stage.offline or self._entered == (self.since, holds):
            return
        self._entered, self.weights = (self.since, holds), self.weights or [self._copy_weights()]
        pupil, replay, (lasting, _, settling) = (
            cast(Pupil, agent),
            agent.stream.replay,
            self.caution,
        )
        share = Ramp(lasting if self.past_operator else 1, lasting, settling, self.since)
        stage = Stage(
            loss=partial(phase.loss, pupil),
            frozen=pupil.policy_and_value[:holds],
            source=Mixture(self.log, replay.latest(settling) if phase.on_policy else replay, share),
            exploration=self._noise(),
            one_step=phase.on_policy,
            pretrained=True,
        )
        agent.enter(stage)

    def _watch(self, episodes: list[Episode]) -> None:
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
        agent.learner.forget_momentum()
        self.past_operator = True
        # The noise itself may be what costs the returns; then the same would only happen again.
        self.most_noise = (self.least_noise + self._noise()(agent.steps)) / 2
        self.since, self.scores, self.weights = agent.steps, [], [self.best]
        agent.reporter.log({"safeguard/turned_back": recent}, agent.steps)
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
