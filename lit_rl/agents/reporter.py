"""Telling the other ranks, the loggers and Lightning's own callbacks how training goes."""

import time
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lit_rl.agents.calibration import gather
from lit_rl.errors import Diverged, require
from lit_rl.experience.stream import Burst
from lit_rl.policy.acting import are_finite

if TYPE_CHECKING:
    from lit_rl.agents.off_policy import OffPolicyAgent

LOG_EVERY = 1000  # steps
OCCASIONAL = {"evaluation/mean_return", "safeguard/turned_back"}
OCCASIONAL |= {f"episode/{name}" for name in ("return", "length", "mean_return", "mean_max_q")}


class Reporter:
    def __init__(self, agent: OffPolicyAgent) -> None:
        self.agent = agent
        self.tracked: dict[str, tuple[Any, int]] = {}  # sums and counts
        self.renewed: set[str] = set()
        self.logged_at = 0, 0.0

    def start(self) -> None:
        agent = self.agent
        self.logged_at = agent.steps, time.monotonic()
        for logger in agent.loggers:
            logger.log_hyperparams({"env": agent.env.id, **agent.hparams})
        for callback in self._monitors():
            # The one epoch ends with the run, when a score is stale.
            for choice in {"_check_on_train_epoch_end", "_save_on_train_epoch_end"} & {
                *vars(callback)
            }:
                setattr(callback, choice, False)

    def note(self, metrics: dict[str, Tensor]) -> None:
        """For the next log entry, without waiting for a GPU."""
        for name, value in metrics.items():
            total, count = self.tracked.get(name) or (0.0, 0)
            self.tracked[name] = (
                total + (value.item() if value.is_cpu else value.float()),
                count + 1,
            )

    def take_means(self) -> dict[str, float]:
        """Of each value noted since the last call, over all ranks."""
        means = {name: float(total / count) for name, (total, count) in self.tracked.items()}
        self.tracked.clear()
        ranks = gather(self.agent, means)
        return {name: sum(own[name] for own in ranks) / len(ranks) for name in means}

    def share(self, burst: Burst) -> None:
        """Give every rank the same episodes and the same failure, so all decide alike."""
        burst.ended_at, agent = time.monotonic(), self.agent
        if len(reports := gather(agent, (burst.episodes, burst.failure))) > 1:
            episodes = (episode for own, _ in reports for episode in own)
            burst.episodes = sorted(episodes, key=lambda episode: episode.steps)
            burst.failure = next((failure for _, failure in reports if failure), None)
        agent.statistics.add(burst.episodes)
        if not are_finite(agent.trained):
            burst.failure = Diverged()
        for episode in burst.episodes:
            curves = {"episode/return": episode.score, "episode/length": episode.length}
            if agent.interface.choices:
                curves["episode/mean_max_q"] = episode.mean_value
            self.log(curves, episode.steps)
        steps, then = self.logged_at
        if agent.steps // LOG_EVERY > steps // LOG_EVERY:
            self._log_interval((agent.steps - steps) / (burst.ended_at - then))
        elif not agent.stage.offline:
            return
        self.logged_at = agent.steps, time.monotonic()

    def _log_interval(self, speed: float) -> None:
        agent, losses = self.agent, self.take_means()
        curves = losses | agent.schedules() | {"speed/steps_per_second": speed}
        if agent.statistics.mean_return is not None:
            curves["episode/mean_return"] = agent.statistics.mean_return
        self.log(curves, agent.steps)
        known = OCCASIONAL | agent.trainer.callback_metrics.keys()
        for callback in self._monitors() if losses else ():
            key, names = f"{type(callback).__name__}'s monitor", ", ".join(sorted(known))
            require(callback.monitor in known, key, callback.monitor, f"one of {names}")

    def log(self, values: dict[str, float], steps: int) -> None:
        """Against environment steps; `self.log` is slow, and counts optimizer steps."""
        trainer = self.agent.trainer
        for logger in trainer.loggers:
            logger.log_metrics(values, step=steps)
        trainer.callback_metrics.update(
            {name: torch.tensor(float(x)) for name, x in values.items()}
        )
        self.renewed.update(values)

    def consult_monitors(self) -> None:
        """To a callback that monitors a curve, each new point is an epoch and its validation."""
        trainer = self.agent.trainer
        due = [callback for callback in self._monitors() if callback.monitor in self.renewed]
        self.renewed.clear()
        for callback in due:
            callback.on_validation_end(trainer, self.agent)
        for count in ("ready", "started", "processed", "completed") if due else ():
            getattr(trainer.fit_loop.epoch_progress, f"increment_{count}")()

    def _monitors(self) -> list[Any]:
        callbacks = self.agent.trainer.callbacks  # type: ignore[attr-defined]
        return [own for own in callbacks if isinstance(getattr(own, "monitor", None), str)]
