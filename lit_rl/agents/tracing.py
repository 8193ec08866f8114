"""When an agent's update and its acting may be replaced by traces of them, and making those."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_rl.agents.updates import Update
from lit_rl.errors import require
from lit_rl.networks.adam import Adam
from lit_rl.networks.compiled import compiled
from lit_rl.networks.traced import Function, traced
from lit_rl.replay.batch import Batch

FIRST_WAIT = 20  # updates before a trace is made, which costs as much as some hundred small ones
MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
WEIGHT_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


def is_traceable(owner: object) -> bool:
    """A loss that reads Python values would keep the first ones, so each class must vouch."""
    return vars(type(owner)).get("traceable", False)


def require_traceable(owner: object) -> None:
    needs = f"false, unless the class {type(owner).__name__} sets `traceable = True`"
    require(is_traceable(owner), "model.compile", True, needs)


class Tracer:
    """Keeps a trace for each loss and each choice of frozen heads, for as long as they hold."""

    def __init__(self, agent: Any, update: Update) -> None:
        self.agent, self.untraced, self.optimizer = agent, update, update.optimizer
        self.compiles = agent.hparams.compile
        self.make = compiled if self.compiles else traced
        self.rate, self.rate_is = torch.zeros((), dtype=torch.float64), 0.0
        self.assumed: list[Any] | None = None
        self.wait, self.traces_from = FIRST_WAIT, float("inf")  # in updates
        self.updates: dict[tuple, Callable[[Batch], None]] = {}
        self.explorers: dict[tuple, Function] = {}
        self.wanted: tuple[Callable[[Tensor], Tensor], np.ndarray] | None = None
        self.check_assumptions()

    def check_assumptions(self) -> None:
        """Callbacks may have changed anything since the last burst."""
        self.modules = list(self.agent.modules())
        obstacle = self._obstacle()
        require(not (obstacle and self.compiles), "model.compile", True, f"false {obstacle}")
        assumed = None if obstacle else self._assumptions()
        if assumed == self.assumed:
            return
        self.assumed, self.wanted = assumed, None
        self.updates.clear()
        self.explorers.clear()
        # Compiled results differ by rounding, so to resume exactly they start at once.
        wait = 0 if self.compiles else self.wait
        self.traces_from = float("inf") if obstacle else self.agent.updates + wait
        self.wait *= 2  # or a setting that keeps changing would be traced for ever

    def _obstacle(self) -> str | None:
        if not is_traceable(self.agent):
            return "for this class"
        if not (self.untraced.plain and self.untraced.device.type == "cpu"):
            return "with a GPU, several devices, mixed precision, a profiler or gradient hooks"
        if self.untraced.schedules:  # which may change more than the rate, at every update
            return "with a learning-rate scheduler"
        if torch.is_anomaly_enabled():
            return "with trainer.detect_anomaly"
        if not (isinstance(self.optimizer, Adam) and self.optimizer.is_usual):
            return "unless the optimizer is plain Adam"
        hooks = [getattr(module, kind) for module in self.modules for kind in MODULE_HOOKS]
        hooks += [getattr(weight, kind) for weight in self.agent.trained for kind in WEIGHT_HOOKS]
        hooks += [
            self.optimizer._optimizer_step_pre_hooks,
            self.optimizer._optimizer_step_post_hooks,
        ]
        return "with hooks on the networks or the optimizer" if any(hooks) else None

    def _assumptions(self) -> list[Any]:
        """The settings that a trace has built in, and the tensors that it holds."""
        self.optimizer.make_state()
        return [
            dict(self.agent.hparams),
            self.optimizer.param_groups[0] | {"lr": None, "params": None},
            [(module, module.training) for module in self.modules],
            [(tensor.data_ptr(), tensor.requires_grad) for tensor in self._tensors()],
        ]

    def _tensors(self) -> list[Tensor]:
        # `parameters()` and `buffers()` take as long as a small update.
        owned = [own for module in self.modules for own in (module._parameters, module._buffers)]
        owned += self.optimizer.state.values()
        return [tensor for own in owned for tensor in own.values() if tensor is not None]

    def explorer(self, network: Callable[[Tensor], Tensor], obs: np.ndarray) -> Function | None:
        if self.agent.updates < self.traces_from:
            return None
        if (key := (network, obs.shape)) not in self.explorers:
            self.wanted = network, obs
            # A machine gets its action first, but not from a run whose compiler may be missing.
            if self.agent.envs.restorable or self.compiles:
                self._trace_wanted(network, obs)
        return self.explorers.get(key)

    def _trace_wanted(self, network: Callable[[Tensor], Tensor], obs: np.ndarray) -> None:
        self.wanted = None
        function = self.make(lambda x: [network(x).detach()], [torch.from_numpy(obs)])
        self.explorers[network, obs.shape] = function

    def update(self, batch: Batch) -> None:
        if self.wanted:
            self._trace_wanted(*self.wanted)
        self._update_for(batch)(batch)
        self.untraced.count()

    def _update_for(self, batch: Batch) -> Callable[[Batch], None]:
        agent = self.agent
        if agent.updates < self.traces_from:
            return self.untraced
        if (rate := self.optimizer.param_groups[0]["lr"]) != self.rate_is:
            self.rate_is = float(self.rate.fill_(rate))
        loss = agent.objective or agent.loss
        key = loss, batch.obs.shape, batch.weight is None, batch.next_frame is None, *agent.frozen
        if key not in self.updates:
            owner = getattr(getattr(loss, "func", loss), "__self__", None)  # of a partial method
            self.updates[key] = self._trace(batch) if is_traceable(owner) else self.untraced
        return self.updates[key]

    def _trace(self, example: Batch) -> Callable[[Batch], None]:
        agent, (group,) = self.agent, self.optimizer.param_groups
        names: list[str] = []
        fields = [name for name, part in example._asdict().items() if isinstance(part, Tensor)]

        def update(*parts: Tensor) -> list[Tensor]:
            """Returns what the loss tracked, and then what it told the sampler."""
            notes: list[tuple[str, Tensor]] = []
            errors: list[Tensor] = []
            kept = agent.sampler, group["lr"]
            agent.track = lambda name, value: notes.append((name, value.detach()))
            agent.sampler = SimpleNamespace(update=lambda _slots, told: errors.append(told))
            group["lr"] = self.rate
            try:
                self.untraced(Batch(**dict(zip(fields, parts, strict=True))))  # type: ignore[arg-type]
                names[:] = [name for name, _ in notes]
                return [value for _, value in notes] + errors
            finally:
                del agent.track
                agent.sampler, group["lr"] = kept
                agent.zero_grad()  # a trace keeps its own, and these would only go stale

        function = self.make(update, [getattr(example, name) for name in fields], self._tensors())

        def run(batch: Batch) -> None:
            outputs = function(*[getattr(batch, name) for name in fields])
            for name, value in zip(names, outputs, strict=False):
                agent.track(name, value)
            for errors in outputs[len(names) :]:
                agent.sampler.update(batch.slots, errors)

        return run
