"""One update: the loss, its gradient, the optimizer's step and the targets."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from lit_rl.errors import require
from lit_rl.networks.adam import Adam
from lit_rl.networks.compiled import compiled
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


def require_traceable(owner: object) -> None:
    """A loss that reads Python values would keep the first ones, so each class must vouch."""
    kind = type(owner)
    needs = f"false, unless the class {kind.__name__} sets `traceable = True`"
    require(vars(kind).get("traceable", False), "model.compile", True, needs)


class Update:
    """Goes round Lightning's wrappers when it can: they cost a tenth of a small update."""

    def __init__(self, agent: Any) -> None:
        self.agent, self.device, self.plain = agent, agent.device, is_plain(agent.trainer)
        self.optimizer = agent.optimizers(use_pl_optimizer=not self.plain)
        self.weights = [weight for weight in agent.parameters() if weight.requires_grad]
        self.shared = agent.trainer.world_size > 1
        self.progress = agent.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress

    def __call__(self, batch: Batch) -> None:
        self.run(batch)
        if self.plain:  # `trainer.global_step`
            self.progress.increment_ready()
            self.progress.increment_completed()

    def run(self, batch: Batch) -> None:
        agent = self.agent
        loss = (agent.objective or agent.loss)(batch.to(self.device))
        if agent.frozen and self.shared:  # DDP waits for a gradient of every weight
            loss = loss + 0 * sum(weight.sum() for weight in self.weights)
        for weight in self.weights:
            weight.grad = None
        if self.plain:
            loss.backward()
            agent.on_before_optimizer_step(self.optimizer)
        else:
            agent.manual_backward(loss)
        self.optimizer.step()
        agent.after_update()

    def forget_momentum(self) -> None:
        self.optimizer.state.clear()


class CompiledUpdate(Update):
    """The same update, traced once for each loss and each choice of frozen heads."""

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        needs = "false with a GPU, several devices, mixed precision, a profiler or gradient hooks"
        require(self.plain and self.device.type == "cpu", "model.compile", True, needs)
        usual = isinstance(self.optimizer, Adam) and self.optimizer.is_usual
        require(usual, "model.compile", True, "false unless the optimizer is plain Adam")
        (self.group,) = self.optimizer.param_groups
        self.rate, self.rate_is = torch.zeros(()), 0.0
        self.traced: dict[tuple, Callable[[Batch], None]] = {}

    def run(self, batch: Batch) -> None:
        if self.rate_is != self.group["lr"]:
            self.rate_is = self.group["lr"]
            self.rate.fill_(self.rate_is)
        key = self.agent.objective, batch.weight is None, *self.agent.frozen
        if key not in self.traced:
            self.traced[key] = self._trace(batch)
        self.traced[key](batch)

    def forget_momentum(self) -> None:
        super().forget_momentum()
        self.traced.clear()  # they hold the old state

    def _trace(self, example: Batch) -> Callable[[Batch], None]:
        agent = self.agent
        names: list[str] = []
        fields = [name for name, part in example._asdict().items() if isinstance(part, Tensor)]

        def update(*parts: Tensor) -> list[Tensor]:
            """Returns what the loss tracked, and then what it told the sampler."""
            errors: list[Tensor] = []
            kept = agent.tracked, agent.sampler, self.group["lr"]
            listener = SimpleNamespace(update=lambda _slots, told: errors.append(told))
            agent.tracked, agent.sampler, self.group["lr"] = {}, listener, self.rate
            try:
                Update.run(self, Batch(**dict(zip(fields, parts, strict=True))))  # type: ignore[arg-type]
                names[:] = agent.tracked
                return [total for total, _ in agent.tracked.values()] + errors
            finally:
                agent.tracked, agent.sampler, self.group["lr"] = kept

        self.optimizer.make_state()
        agent.before_tracing(example)
        moments = [tensor for state in self.optimizer.state.values() for tensor in state.values()]
        changed = [*agent.parameters(), *moments]
        function = compiled(update, [getattr(example, name) for name in fields], changed)

        def run(batch: Batch) -> None:
            outputs = function(*[getattr(batch, name) for name in fields])
            for name, value in zip(names, outputs, strict=False):
                agent.track(name, value)
            for errors in outputs[len(names) :]:
                agent.sampler.update(batch.slots, errors)

        return run
