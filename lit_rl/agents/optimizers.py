"""An agent's optimizers, and what Lightning has to add to their steps."""

from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lit_rl.accelerate.adam import Adam
from lit_rl.agents.losses import Objective
from lit_rl.errors import UserError, require
from lit_rl.plugins import make_plugin

HOOKS = ("on_before_backward", "on_after_backward", "backward")


def make_optimizer(objective: Objective, settings: Any) -> Optimizer:
    named = settings.optimizer
    plugin: dict[str, Any] = {"class_path": named} if isinstance(named, str) else dict(named)
    if plugin.get("class_path") in ("Adam", "torch.optim.Adam"):
        plugin["class_path"] = f"{Adam.__module__}.Adam"
    arguments = (settings.optimizer_args or {}) | plugin.get("init_args", {})
    require("lr" not in arguments, "model.optimizer", named, "given its rate by model.lr")
    plugin["init_args"] = arguments | {"lr": settings.lr * objective.lr_factor}
    return make_plugin("model.optimizer", plugin, Optimizer, objective.weights, home="torch.optim")


def weights_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def clip_gradient(trainer: Trainer, optimizer: Optimizer, limit: float) -> None:
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    if scaler and optimizer.defaults.get("fused"):
        scaler.unscale_(optimizer)  # Lightning leaves this to a fused optimizer's step
    torch.nn.utils.clip_grad_norm_(weights_of(optimizer), limit)


def is_plain(trainer: Trainer) -> bool:
    """Whether Lightning has nothing to add to torch's own backward pass and step."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    hooked = [(hook, own) for own in (trainer.lightning_module, *callbacks) for hook in HOOKS]
    hooked += [("on_before_optimizer_step", own) for own in callbacks]
    # bfloat16 needs no scaling of the loss, and a CUDA graph holds its conversions.
    precisions = ["32-true"] + ["bf16-mixed"] * (trainer.strategy.root_device.type == "cuda")
    return (
        isinstance(trainer.strategy, SingleDeviceStrategy)
        and trainer.precision in precisions
        and isinstance(trainer.profiler, PassThroughProfiler)  # type: ignore[attr-defined]
        and not any(is_overridden(hook, own) for hook, own in hooked if hasattr(own, hook))
    )


def check_schedulers(trainer: Trainer, lr_end: float | None) -> None:
    own = f"{type(trainer.lightning_module).__name__}.configure_optimizers"
    for schedule in trainer.lr_scheduler_configs:
        if isinstance(schedule.scheduler, ReduceLROnPlateau):
            raise UserError(f"{own} gives ReduceLROnPlateau, and there is no validation loss.")
        require(lr_end is None, "model.lr_end", lr_end, f"null, since {own} gives a scheduler")
