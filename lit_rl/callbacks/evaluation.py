"""Playing without exploration during training."""

from statistics import fmean
from typing import Any

from lit_rl.agents.policy import Policy
from lit_rl.callbacks.base import BurstCallback
from lit_rl.envs.vector import Envs
from lit_rl.errors import require_not_negative, require_positive
from lit_rl.experience.rollouts import FIRST_SEED, LONGEST_EPISODE, play
from lit_rl.experience.stream import Burst


class Evaluation(BurstCallback):
    """Evaluates on environments of its own: at the handover from pretraining, then at intervals.

    Args:
        every: Steps between evaluations. With 0 there are none, and no second copy is opened.
        episodes: Episodes in each, on reset seeds 10000, 10001, …
    """

    def __init__(self, every: int = 0, episodes: int = 10) -> None:
        require_not_negative("evaluation", every=every)
        require_positive("evaluation", episodes=episodes)
        self.every, self.episodes = every, episodes
        self.evaluated_at: int | None = None
        self.envs: Envs | None = None

    def _due_at(self, agent: Any) -> int | None:
        if not self.every or agent.phase or agent.collector is None:
            return None
        if self.evaluated_at is None and agent.pretrained:
            return 0
        return ((self.evaluated_at or 0) // self.every + 1) * self.every

    def before_burst(self, agent: Any, burst: Burst) -> None:
        if (due := self._due_at(agent)) is not None:
            burst.end_by(due)

    def after_burst(self, agent: Any, burst: Burst) -> None:
        due = self._due_at(agent)
        if due is not None and agent.steps >= due and not burst.failure:
            self.evaluate(agent, burst)

    def evaluate(self, agent: Any, burst: Burst, longest: int = LONGEST_EPISODE) -> float:
        """The mean return now. It is noted on the burst, for the callbacks that follow."""
        if burst.evaluation is not None:
            return burst.evaluation
        self.envs = self.envs or agent.env.open_to_play(self.episodes)
        seeds = range(FIRST_SEED, FIRST_SEED + self.episodes)
        score = fmean(
            episode.score for episode in play(Policy(agent).act, self.envs, seeds, False, longest)
        )
        burst.evaluation = agent.trainer.strategy.broadcast(score)
        self.evaluated_at = agent.steps
        agent.log_curves({"evaluation/mean_return": score}, agent.steps)
        return burst.evaluation

    def teardown(self, *_: Any, **__: Any) -> None:
        if self.envs:
            self.envs.close()
            self.envs = None

    def state_dict(self) -> dict[str, Any]:
        return {"evaluated_at": self.evaluated_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.evaluated_at = state_dict["evaluated_at"]
