"""Lightning's batch hooks, in this project's terms."""

from typing import Any

from lightning import Callback, Trainer

from lit_rl.experience.stream import Burst


class BurstCallback(Callback):
    """Between bursts no step is under way, so the agent may be read, changed or saved."""

    def before_burst(self, agent: Any, burst: Burst) -> None:
        """May shorten the burst, or give it other batches."""

    def after_burst(self, agent: Any, burst: Burst) -> None:
        """The burst now holds the episodes that ended in it, on any rank."""

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        self.before_burst(pl_module, batch)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.after_burst(pl_module, batch)
