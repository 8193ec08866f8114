"""One update: each loss that is due, its gradient and its optimizer's step, then the targets."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_rl.accelerate.accelerator import Accelerator
from lit_rl.agents.losses import LossOutput, Objective
from lit_rl.agents.optimizers import check_schedulers, is_plain, weights_of
from lit_rl.agents.reporter import LOG_EVERY
from lit_rl.agents.stage import Stage
from lit_rl.experience.exploration import linear
from lit_rl.experience.stream import Burst
from lit_rl.policy.acting import acting, finite
from lit_rl.replay.batch import Batch

if TYPE_CHECKING:
    from lit_rl.agents.off_policy import OffPolicyAgent

PRIORITIES = ""  # among an update's results, whose other names are those of metrics
NOT_PLAIN = "with several devices, mixed precision, a profiler or gradient hooks"


class Task(NamedTuple):
    name: str
    objective: Objective
    others: Sequence[Tensor]  # the weights that it must leave alone
    optimizers: list[Any]


def _gains_by_compiling(agent: OffPolicyAgent) -> bool:
    """Large kernels gain little, and a machine's action must not wait for a compiler."""
    is_small = torch.get_num_threads() == 1
    sees = agent.interface.is_image or agent.interface.images
    return is_small and not sees and (not agent.envs or agent.envs.restorable)


class Learner:
    """Goes round Lightning's wrappers when it can: they cost a tenth of a small update."""

    def __init__(self, agent: OffPolicyAgent) -> None:
        trainer = agent.trainer
        check_schedulers(trainer, agent.hparams.lr_end)
        self.agent, self.device, self.plain = agent, agent.device, is_plain(trainer)
        self.optimizers = trainer.optimizers
        self.schedules: list[Any] = trainer.lr_scheduler_configs
        self.shared = trainer.world_size > 1
        self.progress = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        obstacle = None if self.plain else NOT_PLAIN
        compile = agent.hparams.compile
        if compile is None and not _gains_by_compiling(agent):
            compile = False
        self.accelerator = Accelerator(
            agent, self.optimizers, compile, obstacle, (__name__,), agent.compiler
        )
        self.objectives = agent.objectives()
        self.stage: Stage | None = None
        self.tasks: list[Task] = []

    def begin(self, burst: Burst) -> None:
        """It goes by counts at which a burst always ends, so that a resumed run does the same."""
        agent, accelerator = self.agent, self.accelerator
        if offline := agent.stage.offline:
            accelerator.expect(agent.updates - offline.start, len(offline), extendable=False)
        else:
            steps, each = agent.steps // LOG_EVERY * LOG_EVERY, agent.hparams.updates_per_step
            accelerator.expect(steps * each, burst.last_step * each, extendable=True)
        accelerator.look_again()  # callbacks may have changed anything

    def _plan(self, stage: Stage) -> None:
        self.stage, self.tasks, agent = stage, [], self.agent
        self.accelerator.shortcuts.clear()
        instead = {"total": Objective(stage.loss, [agent])} if stage.loss else None
        frozen = {weight for part in stage.frozen for weight in part.parameters()}
        stepped: Any = self.optimizers if self.plain else agent.optimizers()
        stepped = stepped if isinstance(stepped, list) else [stepped]
        for name, objective in (instead or self.objectives).items():
            if own := set(objective.weights) - frozen:
                others = [weight for weight in agent.trained if weight not in own]
                owners = [one for one in stepped if own.intersection(weights_of(one))]
                self.tasks.append(Task(name, objective, others, owners))

    def learn(self, batch: Batch) -> None:
        agent = self.agent
        if agent.stage is not self.stage:
            self._plan(agent.stage)
        updates, sampler, slots = agent.updates, agent.stream.sampler, batch.slots
        due = [task for task in self.tasks if not updates % task.objective.every]
        tells = slots is not None and sampler.listens
        key = tells, *[task.name for task in due]
        work, stage = partial(self._update, due, tells), agent.stage
        rate = stage.rate and stage.rate(updates)
        with self._at_rate(rate) if rate is not None else nullcontext():
            results = self.accelerator.run(key if stage.traced else None, work, batch[:-1])
        if slots is not None and (priorities := results.pop(PRIORITIES, None)) is not None:
            sampler.update(slots, priorities[len(priorities) - len(slots) :])
        agent.reporter.note(results)
        for schedule in self.schedules:
            if (updates + 1) % schedule.frequency == 0:
                schedule.scheduler.step()
        for _ in range(sum(len(task.optimizers) for task in due) * self.plain):
            self.progress.increment_ready()  # `trainer.global_step`, as Lightning's optimizer would
            self.progress.increment_completed()
        vars(agent)["updates"] += 1  # Module.__setattr__ costs 1% of a small update

    @contextmanager
    def _at_rate(self, rate: float) -> Iterator[None]:
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        own = [group["lr"] for group in groups]
        for group in groups:
            group["lr"] = rate
        try:
            yield
        finally:
            for group, usual in zip(groups, own, strict=True):
                group["lr"] = usual

    def _update(self, due: list[Task], tells: bool, *parts: Any) -> dict[str, Tensor]:
        batch, results = Batch(*parts).to(self.device), dict[str, Tensor]()
        for task in due:
            output = LossOutput.of(task.objective.loss(batch))
            results |= output.metrics or {f"loss/{task.name}": output.loss}
            if tells and output.priorities is not None:
                results.setdefault(PRIORITIES, output.priorities)
            self._descend(task, output.loss)
            if task.objective.then:
                task.objective.then()
        self.agent.after_update()
        return {name: value.detach() for name, value in results.items()}

    def _descend(self, task: Task, loss: Tensor) -> None:
        agent = self.agent
        if self.shared and (task.others or agent.stage.loss):  # DDP waits for every gradient
            loss = loss + 0 * sum(weight.sum() for weight in agent.trained)
        try:
            loss.backward() if self.plain else agent.manual_backward(loss)
            for weight in task.others:
                weight.grad = None  # on a gradient of zero, Adam's momentum would still move it
            for optimizer in task.optimizers:
                if self.plain:
                    agent.on_before_optimizer_step(optimizer)
                optimizer.step()
        finally:
            for weight in agent.trained:
                weight.grad = None

    def consult(self, network: Callable[[Tensor], Tensor], obs: np.ndarray) -> np.ndarray:
        """Here, since it shares the accelerator. A machine's action must not wait for a trace."""

        def answer(obs: Tensor) -> dict[str, Tensor]:
            return {"": network(obs.to(self.device)).detach()}

        urgent = not self.agent.envs.restorable
        with acting(self.device):
            return finite(
                self.accelerator.run(network, answer, [torch.from_numpy(obs)], urgent)[""]
            )

    def follow_rate(self, steps: int) -> None:
        settings = self.agent.hparams
        if settings["lr_end"] is not None:
            rate = linear(settings["lr"], settings["lr_end"], settings["lr_steps"], steps)
            factors = (objective.lr_factor for objective in self.objectives.values())
            for optimizer in self.optimizers:
                optimizer.param_groups[0]["lr"] = rate * next(factors, 1)

    def forget_momentum(self) -> None:
        for optimizer in self.optimizers:
            optimizer.state.clear()
