"""When a run ends."""

import math
from typing import Any

from lightning import Trainer

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.callbacks.base import BurstCallback, Turn
from lit_rl.callbacks.evaluation import Evaluation, has_copies, say_why_not
from lit_rl.errors import require, require_not_negative, require_positive
from lit_rl.experience.stream import Burst

LEAST_WINDOW = 1000  # steps that are worth a score, in a run where no episode has ended
RETRY_AFTER = 5  # training episodes between two tries at confirming
LONGER = 3  # a try fails once an episode is this many times as long as the latest in training


class Stop(BurstCallback):
    """Ends training at whichever limit comes first, once any pretraining is done.

    Args:
        steps: Steps in all. 0 trains offline only.
        episodes: Training episodes in all.
        mean_return: A mean of the last 20 training episodes to reach.
        confirm: That mean counts only once an evaluation reaches it too. A policy that keeps
            learning shakes off a losing loop, which the same policy frozen repeats for ever.
    """

    turn = Turn.STOPPING

    def __init__(
        self,
        steps: int | None = None,
        episodes: int | None = None,
        mean_return: float | None = None,
        confirm: bool = False,
    ) -> None:
        require_not_negative("stop", steps=steps)
        require_positive("stop", episodes=episodes)
        require(not math.isnan(mean_return or 0), "stop.mean_return", mean_return, "a number")
        self.steps, self.episodes, self.mean_return = steps, episodes, mean_return
        self.confirm = confirm
        self.confirmed, self.tried_at = -math.inf, 0  # the last try's return and episode

    def confirms(self, agent: OffPolicyAgent) -> bool:
        return self.confirm and self.mean_return is not None and has_copies(agent)

    def on_fit_start(self, trainer: Trainer, agent: OffPolicyAgent) -> None:
        if self.confirm and self.mean_return is not None and not has_copies(agent):
            say_why_not(agent, "stop.mean_return goes by training alone")

    def reached(self, agent: OffPolicyAgent) -> bool:
        return not agent.stage.offline and (
            agent.envs is None
            or (self.steps is not None and agent.steps >= self.steps)
            or (self.episodes is not None and agent.statistics.count >= self.episodes)
            or (
                self._trains_well(agent)
                and (not self.confirms(agent) or self._is_enough(self.confirmed))
            )
        )

    def _trains_well(self, agent: OffPolicyAgent) -> bool:
        return agent.statistics.window_is_full and self._is_enough(agent.statistics.mean_return)

    def _is_enough(self, score: float | None) -> bool:
        return self.mean_return is not None and score is not None and score >= self.mean_return

    def before_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        if self.reached(agent):  # a finished run that was resumed takes no further step
            burst.end_by(agent.steps)
        elif self.steps is not None:
            burst.end_by(self.steps)
            burst.last_step = self.steps
            unscored = agent.envs and agent.envs.window and not agent.statistics.count
            if unscored and self.steps >= LEAST_WINDOW * agent.stream.stride:
                burst.score_at = self.steps

    def after_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        count = agent.statistics.count
        due = self.confirms(agent) and burst.episodes and count >= self.tried_at + RETRY_AFTER
        if due and self._trains_well(agent):
            callbacks = agent.trainer.callbacks  # type: ignore[attr-defined]
            found = (own for own in callbacks if isinstance(own, Evaluation))
            # A loop may also be an endless rally, which would take minutes to play out.
            longest = LONGER * max(episode.length for episode in burst.episodes)
            next(found, Evaluation()).evaluate(agent, burst, longest)
            self.confirmed = -math.inf if burst.evaluation is None else burst.evaluation
            self.tried_at = count
        if self.reached(agent):
            agent.trainer.should_stop = True

    def state_dict(self) -> dict[str, Any]:
        return {"confirmed": self.confirmed, "tried_at": self.tried_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.confirmed, self.tried_at = state_dict["confirmed"], state_dict["tried_at"]
