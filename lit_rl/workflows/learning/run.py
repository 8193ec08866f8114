"""`fit --init_from RUN --env.spec SPEC`: the run, and what it keeps in its folder."""

import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from itertools import count
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from lit_rl.agents.continuous import ContinuousAgent
from lit_rl.callbacks.records import Records
from lit_rl.checkpoint import POLICY_KEYS, find_checkpoint, read_checkpoint, write_checkpoint
from lit_rl.endings import Endings
from lit_rl.envs.config import WINDOW
from lit_rl.errors import UserError, require
from lit_rl.experience.collector import Episode
from lit_rl.experience.statistics import EpisodeStatistics
from lit_rl.machines.controller import Controller
from lit_rl.machines.shift import Operated, Shift
from lit_rl.policy.loading import policy_in
from lit_rl.users_code import import_for_run, modules_named, remember
from lit_rl.workflows.hardware import tune_process
from lit_rl.workflows.learning.lesson import Teacher
from lit_rl.workflows.learning.schedule import Schedule
from lit_rl.workflows.settings import Settings

DAY = 86_400  # seconds
HARDWARE = {"device": "cpu", "ranks": 1, "precision": "32-true"}
logger = logging.getLogger(__name__)


class MachineRun:
    """Whatever does not fit is refused when it is made, before the machine is touched."""

    def __init__(self, settings: Settings, records: Records) -> None:
        config, agent, resumed = settings.config_init, settings.model, settings.resumed
        _check(settings)
        path = settings.resumed_path if resumed else find_checkpoint(config.init_from)
        source = resumed or read_checkpoint(path)
        fits = config.env.id in (None, (source.get("config") or source)["env"]["id"])
        require(fits, "env.id", config.env.id, "left out with env.spec")
        saved = {key: source[key] for key in POLICY_KEYS}
        policy = policy_in(saved, path, settings.allowed)
        self.shift = shift = Shift(policy, config.env.spec, True, config.env.speed)
        if not shift.spec.reward:
            raise UserError(f"{shift.spec.path}: to learn on a machine it needs `reward:`.")
        modules = modules_named({"connect": shift.spec.connect})
        if resumed:  # the checkpoint names the spec, and someone else may have written both
            import_for_run(path, modules, settings.allowed)
        remember(modules)
        kind = f"{type(agent).__module__}.{type(agent).__qualname__}"
        given = config.env.spec, kind, dict(agent.hparams), config.pretrain.updates
        teacher, seed = Teacher(*given, path, settings.allowed), torch.initial_seed() % 2**32
        self.schedule = Schedule(shift, teacher, saved, seed, config.env.simulated)
        self.records, self.statistics, self.stop = records, EpisodeStatistics(), config.stop
        a_day = round(DAY / shift.period) if shift.period else WINDOW
        self.window = config.env.window or max(1, min(a_day, WINDOW))
        self._total, self._rewarded = 0.0, 0
        if resumed:
            self.schedule.load_state_dict(resumed["machine"]["schedule"])
            self.statistics.load_state_dict(resumed["machine"]["statistics"])
            records.load_state_dict(resumed["machine"]["records"])
        tune_process()

    def run(self) -> Operated | None:
        folder, schedule, stop = self.records.folder, self.schedule, self.stop
        by_windows = stop.episodes and stop.episodes * self.window + 1
        last = min(math.inf if stop.steps is None else stop.steps, by_windows or math.inf)
        names = (f"record{f'_{n}' * (n > 1)}.csv" for n in count(1))
        record = next(folder / name for name in names if not (folder / name).exists())
        self.records.begin()
        self._write("running", self._checkpoints())
        status, result = "failed", None
        try:
            with SummaryWriter(str(folder)) as self._curves, ThreadPoolExecutor(1) as self._scribe:
                if (left := last - schedule.steps) > 0:
                    steps = None if left == math.inf else int(left)
                    result = self.shift.run(record, steps, after_step=self._after_step)
            status = "interrupted" if result and result.signal else "finished"
        finally:
            schedule.worker.stop()
            self._write(status, self._checkpoints())
        return result

    def _after_step(self, controller: Controller, endings: Endings) -> None:
        schedule, policy = self.schedule, self.schedule.policy
        schedule.after_step(controller, endings)
        if controller.done and not math.isnan(controller.done.reward):
            self._total, self._rewarded = self._total + controller.done.reward, self._rewarded + 1
        # A step's reward comes with the next reading.
        is_over = not (schedule.steps - 1) % self.window and self._rewarded
        if is_over:
            self._score(Episode(schedule.steps - 1, self._total, self._rewarded, 0))
        if is_over or schedule.policy is not policy:
            saving = self._scribe.submit(self._write, "running", self._checkpoints())
            saving.add_done_callback(_say_if_it_failed)

    def _score(self, window: Episode) -> None:
        self._total, self._rewarded = 0.0, 0
        self.statistics.add([window])
        self.records.add([window], self.statistics, time.monotonic())
        self._curves.add_scalar("episode/return", window.score, window.steps)

    def _checkpoints(self) -> dict[str, dict[str, Any]]:
        policy = self.schedule.policy | {"steps": self.schedule.steps}
        parts: dict[str, Any] = {name: getattr(self, name) for name in PARTS}
        machine = deepcopy({name: part.state_dict() for name, part in parts.items()})
        rest = {"config": self.records.config, "training": {}, "machine": machine}
        return {"best": policy, "last": policy | rest}

    def _write(self, status: str, checkpoints: dict[str, dict[str, Any]]) -> None:
        for name, content in checkpoints.items():
            write_checkpoint(content, self.records.folder / "checkpoints" / f"{name}.ckpt")
        schedule = (last := checkpoints["last"])["machine"]["schedule"]
        facts = {key: schedule[key] for key in ("steps", "updates", "rounds")}
        facts |= {"rehearsal": last["history"].get("rehearsal")}
        self.records.summarize(status, self.statistics, facts, HARDWARE)


PARTS = ("schedule", "statistics", "records")


def _say_if_it_failed(saving: Future) -> None:
    if failure := saving.exception():
        logger.warning("Warning: %s", failure)


def _check(settings: Settings) -> None:
    config, plain = settings.config_init, settings.plain
    if not (config.init_from or settings.resumed):
        raise UserError(
            "env.spec needs --init_from RUN: an untrained policy is not let near a machine. "
            f"Train one with: fit --config naf_offline --pretrain.log {config.env.spec}"
        )
    if not isinstance(settings.model, ContinuousAgent):
        raise UserError(
            f"To learn on a machine, use NAF or TD3, not {type(settings.model).__name__}."
        )
    for key in ("pretrain.log", "pretrain.method", "pretrain.phases", "stop.mean_return"):
        section, name = key.split(".")
        require(plain[section][name] is None, key, plain[section][name], "left out with env.spec")
