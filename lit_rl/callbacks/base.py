"""Lightning's batch hooks, in this project's terms."""

from enum import IntEnum
from typing import Any

from lightning import Callback, Trainer

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.experience.stream import Burst


class Turn(IntEnum):
    """An agent sorts its callbacks by this, so each sees what those before it did."""

    PRETRAINING = -5
    SAFEGUARD = -4
    EVALUATION = -3
    STOPPING = -2
    RECORDS = -1
    USERS = 0
    SAVING = 1


class BurstCallback(Callback):
    """Between bursts no step is under way, so the agent may be read, changed or saved."""

    turn = Turn.USERS

    def before_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        """May shorten the burst."""

    def after_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        """The burst now holds the episodes that ended in it, on any rank."""

    def on_train_batch_start(
        self, trainer: Trainer, agent: OffPolicyAgent, burst: Burst, batch_idx: int
    ) -> None:
        self.before_burst(agent, burst)

    def on_train_batch_end(
        self, trainer: Trainer, agent: OffPolicyAgent, outputs: Any, burst: Burst, batch_idx: int
    ) -> None:
        self.after_burst(agent, burst)
