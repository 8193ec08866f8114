"""When a run ends."""

import math
from typing import Any

from lit_rl.callbacks.base import BurstCallback
from lit_rl.errors import require, require_not_negative, require_positive
from lit_rl.experience.stream import Burst


class Stop(BurstCallback):
    """Ends training at whichever limit comes first, once any pretraining is done.

    Args:
        steps: Steps in all. 0 trains offline only.
        episodes: Training episodes in all.
        mean_return: A mean of the last 20 training episodes to reach.
    """

    def __init__(
        self,
        steps: int | None = None,
        episodes: int | None = None,
        mean_return: float | None = None,
    ) -> None:
        require_not_negative("stop", steps=steps)
        require_positive("stop", episodes=episodes)
        require(not math.isnan(mean_return or 0), "stop.mean_return", mean_return, "a number")
        self.steps, self.episodes, self.mean_return = steps, episodes, mean_return

    def reached(self, agent: Any) -> bool:
        statistics = agent.statistics
        return not agent.phase and (
            agent.collector is None
            or (self.steps is not None and agent.steps >= self.steps)
            or (self.episodes is not None and statistics.count >= self.episodes)
            or (
                self.mean_return is not None
                and statistics.window_is_full
                and statistics.mean_return >= self.mean_return
            )
        )

    def before_burst(self, agent: Any, burst: Burst) -> None:
        if self.reached(agent):  # a finished run that was resumed takes no further step
            burst.end_by(agent.steps)
        elif self.steps is not None:
            burst.end_by(self.steps)

    def after_burst(self, agent: Any, burst: Burst) -> None:
        if self.reached(agent):
            agent.trainer.should_stop = True
