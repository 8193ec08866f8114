"""One update: the loss, its gradient, the optimizer's step and the targets."""

from typing import Any

from lightning import Trainer
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lit_rl.errors import UserError, require
from lit_rl.replay.batch import Batch

HOOKS = ("on_before_backward", "on_after_backward", "backward")


def is_plain(trainer: Trainer) -> bool:
    """Whether Lightning has nothing to add to torch's own backward pass and step."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    hooked = [(hook, own) for own in (trainer.lightning_module, *callbacks) for hook in HOOKS]
    hooked += [("on_before_optimizer_step", own) for own in callbacks]
    return (
        isinstance(trainer.strategy, SingleDeviceStrategy)
        and trainer.precision == "32-true"
        and isinstance(trainer.profiler, PassThroughProfiler)  # type: ignore[attr-defined]
        and not any(is_overridden(hook, own) for hook, own in hooked if hasattr(own, hook))
    )


def _check_optimization(agent: Any) -> None:
    own = f"{type(agent).__name__}.configure_optimizers"
    if (count := len(agent.trainer.optimizers)) != 1:
        raise UserError(f"{own} gives {count} optimizers, and an agent has one.")
    for schedule in agent.trainer.lr_scheduler_configs:
        if isinstance(schedule.scheduler, ReduceLROnPlateau):
            raise UserError(f"{own} gives ReduceLROnPlateau, and there is no validation loss.")
        end = agent.hparams.lr_end
        require(end is None, "model.lr_end", end, f"null, since {own} gives a scheduler")


class Update:
    """Goes round Lightning's wrappers when it can: they cost a tenth of a small update."""

    def __init__(self, agent: Any) -> None:
        self.agent, self.device, self.plain = agent, agent.device, is_plain(agent.trainer)
        self.optimizer = agent.optimizers(use_pl_optimizer=not self.plain)
        self.schedules = agent.trainer.lr_scheduler_configs
        _check_optimization(agent)
        self.shared = agent.trainer.world_size > 1
        self.progress = agent.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress

    def __call__(self, batch: Batch) -> None:
        agent = self.agent
        loss = (agent.objective or agent.loss)(batch.to(self.device))
        if agent.frozen and self.shared:  # DDP waits for a gradient of every weight
            loss = loss + 0 * sum(weight.sum() for weight in agent.trained)
        for weight in agent.trained:
            weight.grad = None
        if self.plain:
            loss.backward()
            agent.on_before_optimizer_step(self.optimizer)
        else:
            agent.manual_backward(loss)
        self.optimizer.step()
        agent.after_update()

    def count(self) -> None:
        """Step any scheduler, and keep `trainer.global_step` as Lightning's optimizer would."""
        for schedule in self.schedules:
            if (self.agent.updates + 1) % schedule.frequency == 0:
                schedule.scheduler.step()
        if self.plain:
            self.progress.increment_ready()
            self.progress.increment_completed()

    def forget_momentum(self) -> None:
        self.optimizer.state.clear()
