"""Playing without exploration during training."""

import logging
import math
from statistics import fmean
from typing import Any

from lightning import Trainer

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.callbacks.base import BurstCallback, Turn
from lit_rl.envs.vector import Envs
from lit_rl.errors import (
    Diverged,
    Interruption,
    UserError,
    require,
    require_fraction,
    require_not_negative,
    require_positive,
)
from lit_rl.experience.rollouts import FIRST_SEED, Endless, play
from lit_rl.experience.stream import Burst
from lit_rl.policy.loading import Policy

logger = logging.getLogger(__name__)


class Evaluation(BurstCallback):
    """Evaluates on copies of a simulated environment: at the handover, then at intervals.

    Args:
        every: Steps between evaluations. With 0 there are none.
        episodes: Episodes in each, on reset seeds 10000, 10001, …
        epsilon: The chance of a random action. Default: 0.001 on Atari, else 0.
    """

    turn = Turn.EVALUATION

    def __init__(self, every: int = 0, episodes: int = 10, epsilon: float | None = None) -> None:
        require_not_negative("evaluation", every=every)
        require_positive("evaluation", episodes=episodes)
        require_fraction("evaluation", epsilon=epsilon or 0)
        self.every, self.episodes, self.epsilon = every, episodes, epsilon
        self.evaluated_at: int | None = None
        self.envs: Envs | None = None

    def evaluates(self, agent: OffPolicyAgent) -> bool:
        return bool(self.every) and has_copies(agent)

    def on_fit_start(self, trainer: Trainer, agent: OffPolicyAgent) -> None:
        fits = not self.epsilon or bool(agent.interface.choices)
        require(fits, "evaluation.epsilon", self.epsilon, "0 when actions are continuous")
        if self.every and agent.envs and not has_copies(agent):
            say_why_not(agent, "There are no evaluations")

    def _due_at(self, agent: OffPolicyAgent) -> int | None:
        if agent.stage.offline or not self.evaluates(agent):
            return None
        if self.evaluated_at is None and agent.pretrained:
            return 0
        return ((self.evaluated_at or 0) // self.every + 1) * self.every

    def before_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        if (due := self._due_at(agent)) is not None:
            burst.end_by(due)

    def after_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        if (due := self._due_at(agent)) is not None and agent.steps >= due:
            self.evaluate(agent, burst)

    def evaluate(self, agent: OffPolicyAgent, burst: Burst, longest: float = math.inf) -> None:
        """Note the mean return on the burst, or else the failure, for the callbacks that follow."""
        if burst.evaluation is not None or burst.failure:
            return
        outcome = self._play(agent, longest) if agent.trainer.is_global_zero else (None, None)
        burst.evaluation, burst.failure = agent.trainer.strategy.broadcast(outcome)
        if burst.evaluation is not None:
            self.evaluated_at = agent.steps
            agent.reporter.log({"evaluation/mean_return": burst.evaluation}, agent.steps)

    def _play(
        self, agent: OffPolicyAgent, longest: float
    ) -> tuple[float | None, Interruption | None]:
        seeds = range(FIRST_SEED, FIRST_SEED + self.episodes)
        try:
            self.envs = self.envs or agent.env.open_to_play(self.episodes)
            played = play(
                Policy(agent, agent.interface).act, self.envs, seeds, False, self.epsilon, longest
            )
            return fmean(episode.score for episode in played), None
        except Endless:
            return None, None
        except Diverged as error:
            return None, error
        except UserError as error:
            return None, Interruption(f"In an evaluation: {error}")

    def teardown(self, *_: Any, **__: Any) -> None:
        if self.envs:
            self.envs.close()
            self.envs = None

    def state_dict(self) -> dict[str, Any]:
        return {"evaluated_at": self.evaluated_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.evaluated_at = state_dict["evaluated_at"]


def has_copies(agent: OffPolicyAgent) -> bool:
    """Whether a second copy of the environment may be opened: never one of a real machine."""
    return bool(agent.envs and agent.envs.restorable)


def say_why_not(agent: OffPolicyAgent, consequence: str) -> None:
    if agent.trainer.is_global_zero:
        logger.warning(
            f"{consequence}, since {agent.env.id} may be a real machine. If it is a simulator, "
            "and more copies may be opened, set --env.simulated true."
        )
