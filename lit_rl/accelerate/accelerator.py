"""Standing in for a function with a trace of it, whenever that gives the same numbers."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.accelerate.adam import Adam
from lit_rl.accelerate.choice import CompileChoice
from lit_rl.accelerate.compiled import Compiler
from lit_rl.accelerate.graphed import graphed, repeatably
from lit_rl.accelerate.reads import Reads, Untraceable
from lit_rl.accelerate.traced import traced
from lit_rl.errors import UserError, require

type Arguments = Sequence[Tensor | None]
type Results = dict[str, Tensor]
type Work = Callable[..., Results]

FIRST_WAIT = 20  # calls before a trace is made, which costs as much as some hundred small ones
MOST_SHORTCUTS = 32
STEADY = {"lit_rl", "lightning", "torch"}
MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
WEIGHT_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


@dataclass
class Shortcut:
    wait: float  # calls until it is made
    quick: Work | None = None
    reads: Reads | None = None
    proven: bool = False
    in_doubt: bool = True  # whether its reads still hold
    drops: int = 0
    uses: int = 0
    failure: str | None = None

    def drop(self) -> None:
        """The wait doubles, or a setting that keeps changing would be traced for ever."""
        self.drops += self.quick is not None
        self.wait, self.quick, self.proven = FIRST_WAIT * 2**self.drops, None, False


class Accelerator:
    """For functions of tensors that use a module and its optimizers.

    Whatever goes wrong in making a trace leaves the function to run as written. If the user has
    asked to `compile`, it is refused instead. On a GPU a trace is a CUDA graph, and a function must
    itself move its arguments there.
    """

    def __init__(
        self,
        module: nn.Module,
        optimizers: Sequence[Any],
        compile: bool | None = False,
        obstacle: str | None = None,
        trusted: tuple[str, ...] = (),
        compiler: Compiler | None = None,
    ) -> None:
        self.module, self.optimizers = module, optimizers
        self.lasting_obstacle, self.trusted = obstacle, trusted
        self.device = next(module.parameters()).device
        self.gpus = [self.device] if self.device.type == "cuda" else []
        if self.device.type != "cpu" and (compile or not self.gpus):
            self.lasting_obstacle = "on a GPU"
        self.choice = CompileChoice(bool(compile) if self.gpus else compile, compiler or Compiler())
        self.shortcuts: dict[Hashable, Shortcut] = {}
        self.assumed: list | None = None
        self.postponed: Callable[[], None] | None = None
        self.look_again()

    def expect(self, done: float, planned: float, extendable: bool) -> None:
        if self.choice.changes_at(done, planned, extendable):
            self.shortcuts, self.postponed = {}, None

    def look_again(self) -> None:
        """For what is too slow to check at every call: hooks, layers and tensors."""
        modules = list(self.module.modules())
        if obstacle := self.lasting_obstacle or self._obstacle(modules):
            require(not self.choice.insists, "model.compile", True, f"false {obstacle}")
            assumed = None
        else:
            for optimizer in self.optimizers:
                optimizer.make_state()
            # `parameters()` and `buffers()` take as long as a small update.
            owned: list[dict] = [own for one in modules for own in (one._parameters, one._buffers)]
            owned += [state for one in self.optimizers for state in one.state.values()]
            self.tensors = [
                tensor for own in owned for tensor in own.values() if tensor is not None
            ]
            assumed = [
                [(module, module.training) for module in modules],
                [(tensor.data_ptr(), tensor.requires_grad) for tensor in self.tensors],
            ]
        for shortcut in self.shortcuts.values():
            shortcut.in_doubt = True
        if assumed != self.assumed:
            self.assumed, self.postponed = assumed, None
            for shortcut in self.shortcuts.values():
                shortcut.drop()

    def _obstacle(self, modules: list[nn.Module]) -> str | None:
        if torch.is_anomaly_enabled():
            return "with trainer.detect_anomaly"
        if not all(isinstance(own, Adam) and own.is_usual for own in self.optimizers):
            return "unless the optimizer is plain Adam"
        hooks = [getattr(module, kind) for module in modules for kind in MODULE_HOOKS]
        hooks += [getattr(nn.modules.module, f"_global{kind}") for kind in MODULE_HOOKS]
        for own in self.optimizers:
            weights = own.param_groups[0]["params"]
            hooks += [getattr(weight, kind) for weight in weights for kind in WEIGHT_HOOKS]
            hooks += [own._optimizer_step_pre_hooks, own._optimizer_step_post_hooks]
        return "with hooks on the networks or the optimizer" if any(hooks) else None

    def run(self, key: Hashable, work: Work, arguments: Arguments, urgent: bool = False) -> Results:
        """`key` stands for the work, or is None for work that must run as written.

        If it is `urgent`, a trace is made in some other call.
        """
        if self.gpus:
            work = partial(repeatably, work)
        if self.assumed is None or key is None:
            return work(*arguments)
        for optimizer in self.optimizers:
            optimizer.read_rate()
        if self.postponed and not urgent:
            self.postponed()
        key = key, *[None if part is None else part.shape for part in arguments]
        if (shortcut := self.shortcuts.get(key)) is None:
            shortcut = Shortcut(FIRST_WAIT)
            if len(self.shortcuts) < MOST_SHORTCUTS:
                self.shortcuts[key] = shortcut
            else:
                self._give_up(shortcut, "makes a new function, or another shape, for each call")
        if shortcut.quick and shortcut.in_doubt and not self._still_holds(shortcut):
            assert shortcut.reads
            self.choice.setting_changed()
            if self.choice.insists and shortcut.drops and shortcut.uses < FIRST_WAIT:
                self._give_up(shortcut, f"reads {shortcut.reads.changed()}, which keeps changing")
            shortcut.drop()
        if not shortcut.quick:
            shortcut.wait -= 1
            # Compiled results differ by rounding, so to resume exactly they start at once.
            if self.choice.is_due and not shortcut.failure:
                self._make(shortcut, work, arguments)
            elif shortcut.wait < 0:
                self.postponed = partial(self._make, shortcut, work, arguments)
                if not urgent:
                    self.postponed()
        elif not shortcut.proven:
            return self._prove(shortcut, work, arguments)
        shortcut.uses += 1
        return (shortcut.quick if shortcut.quick and shortcut.proven else work)(*arguments)

    def _still_holds(self, shortcut: Shortcut) -> bool:
        """What our own code reads, only callbacks change. A user's may change it at any time."""
        assert shortcut.reads
        shortcut.in_doubt = not self._is_ours(shortcut.reads)
        return shortcut.reads.hold()

    def _is_ours(self, reads: Reads) -> bool:
        return reads.libraries | {type(self.module).__module__.partition(".")[0]} <= STEADY

    def _make(self, shortcut: Shortcut, work: Work, arguments: Arguments) -> None:
        self.postponed, names = None, list[str]()
        places = [i for i, part in enumerate(arguments) if part is not None]

        def flat(*parts: Tensor) -> list[Tensor]:
            given = dict(zip(places, parts, strict=True))
            results = work(*map(given.get, range(len(arguments))))
            names[:] = results
            return list(results.values())

        reads = Reads(self.tensors, self.trusted)
        for optimizer in self.optimizers:
            for setting in (group := optimizer.param_groups[0]).keys() - {"lr", "params"}:
                reads.note(group, setting)
        try:
            with torch.inference_mode(False), reads.rehearsing(self.gpus):
                # This call also settles whatever is settled on first use, which is not recorded.
                reads.watch(partial(flat, *_copies(arguments, self.device)))
                examples = _copies(arguments, self.device)
                code = self.choice.code(flat, examples, self._is_ours(reads))
                function = code or (graphed if self.gpus else traced)(flat, examples)
        except UserError:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, Untraceable) else f"fails with {error!r}"
            return self._give_up(shortcut, cause)

        def quick(*parts: Tensor) -> Results:
            return dict(zip(names, function(*[parts[i] for i in places]), strict=False))

        shortcut.quick, shortcut.reads = quick, reads
        shortcut.proven, shortcut.in_doubt, shortcut.uses = bool(code), True, 0

    def _prove(self, shortcut: Shortcut, work: Work, arguments: Arguments) -> Results:
        """Run both once, on other inputs than those traced, and require every bit to agree."""
        assert shortcut.quick
        assert shortcut.reads
        tensors, theirs = shortcut.reads.tensors.values(), None
        with torch.inference_mode(False), shortcut.reads.rehearsing(self.gpus):
            try:
                outputs = shortcut.quick(*[None if x is None else x.clone() for x in arguments])
                theirs = _copies([*outputs.values(), *tensors, *self._generators()])
            except Exception as error:
                self._give_up(shortcut, f"fails with {error!r}")
        results = work(*arguments)
        ours = [*results.values(), *tensors, *self._generators()]
        if theirs and len(ours) == len(theirs) and all(map(torch.equal, ours, theirs, strict=True)):
            shortcut.proven = True
        else:
            self._give_up(shortcut, "gives other numbers")
        return results

    def _generators(self) -> list[Tensor]:
        return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, self.gpus)]

    def _give_up(self, shortcut: Shortcut, cause: str) -> None:
        needs = f"false for an agent whose code {cause}"
        require(not self.choice.insists, "model.compile", True, needs)
        shortcut.quick, shortcut.wait, shortcut.failure = None, math.inf, cause


def _copies(parts: Arguments, device: torch.device | None = None) -> list[Tensor]:
    form: dict[str, Any] = {"device": device, "memory_format": torch.contiguous_format}
    return [part.detach().to(**form, copy=True) for part in parts if part is not None]
