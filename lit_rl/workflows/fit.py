"""The `fit` command."""

import csv
import os
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import Timeout
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from lit_rl.callbacks.figures import WeightPicture
from lit_rl.callbacks.progress import Progress
from lit_rl.callbacks.records import Records
from lit_rl.callbacks.rehearse import Rehearse
from lit_rl.errors import UserError, require
from lit_rl.experience import WINDOW
from lit_rl.machines.shift import Operated
from lit_rl.workflows import run_folder
from lit_rl.workflows.config_files import as_option
from lit_rl.workflows.hardware import choose_devices, quieten_lightning, threads_for, tune_process
from lit_rl.workflows.settings import Settings


@dataclass
class Fitted:
    folder: Path
    summary: dict[str, Any]
    signal: int | None  # what stopped it early
    offline_log: str | None  # if there was no environment
    best_score: float | None  # of best.ckpt
    rehearsed: bool  # in this run, and not in one that it started from
    operated: Operated | None = None  # on a machine

    @property
    def returns(self) -> list[float]:
        """Of each training episode."""
        return [float(row["return"]) for row in self._rows("episodes.csv")]

    @property
    def evaluations(self) -> dict[int, float]:
        """The mean return at each step where there was one."""
        return {int(r["steps"]): float(r["mean_return"]) for r in self._rows("evaluations.csv")}

    def _rows(self, name: str) -> csv.DictReader:
        return csv.DictReader((self.folder / name).read_text().splitlines())

    def as_dict(self) -> dict[str, Any]:
        return {"folder": str(self.folder)} | self.summary

    def __str__(self) -> str:
        summary, run = self.summary, shlex.quote(str(self.folder))
        result = (
            f"{summary['status'].capitalize()} after {summary['steps']:,} steps, "
            f"{summary['updates']:,} updates and {summary['seconds']:.0f} s."
        )
        if episodes := min(summary["episodes"], WINDOW):
            what = "windows" if self.operated else "episodes"
            result += f" The last {episodes} {what} averaged {summary['mean_return']:.4g}."
        result += f"\n{self.operated}" * bool(self.operated)
        judge = f" --log {shlex.quote(self.offline_log)}" if self.offline_log else ""
        # As they can be typed here, where the environment may not have been activated.
        command = os.environ.get("LIT_RL_COMMAND") or _typed("lit-rl")
        tensorboard = _typed("tensorboard")
        if self.rehearsed and (rehearsal := summary["rehearsal"]):
            kept = "improved on the clone" if rehearsal["improved"] else "kept the clone"
            result = "\n".join(
                [result, f"Method F {kept}. {rehearsal['reason']}", *rehearsal["tests"]]
            )
        lines = [result, f"Run folder: {self.folder}", "Next:"]
        lines += [f"  {command} fit --ckpt_path {run}"] * bool(self.signal)
        lines += [f"  {command} evaluate {run}{judge}", f"  {tensorboard} --logdir {run}"]
        return "\n".join(lines)


def _typed(script: str) -> str:
    path = Path(sys.executable).with_name(script)
    return (
        script if shutil.which(script) or not path.exists() else shlex.quote(os.path.relpath(path))
    )


def train(
    config: str | Path, settings: dict[str, Any] | None = None, callbacks: Sequence[Callback] = ()
) -> Fitted | None:
    """As `lit-rl fit --config CONFIG`, with `settings` such as {"model.lr": 0.01}."""
    options = [f"--{key}={as_option(value)}" for key, value in (settings or {}).items()]
    return fit([f"--config={config}", *options], callbacks=callbacks)


def fit(
    args: list[str], started: float | None = None, callbacks: Sequence[Callback] = ()
) -> Fitted | None:
    """Train as the command line `args` say. Every rank but the first returns None."""
    quieten_lightning()
    settings = Settings(args)
    config, agent = settings.config_init, settings.model
    require(config.threads is None or config.threads > 0, "threads", config.threads, "above 0")
    if config.env.spec:
        return _fit_on_machine(settings, Records(settings.plain, started))
    with ExitStack() as stack:
        stack.callback(agent.disconnect)
        # This may fit a plant's model, whose small steps crawl on several threads of busy cores.
        torch.set_num_threads(config.threads or 1)
        config.pretrain.connect(agent, config.init_from, settings.resumed)
        steps = config.stop.steps
        require(bool(agent.envs or not steps), "stop.steps", steps, "0, unless env.id is set")
        records = Records(settings.plain, started)
        trainer = _make_trainer(settings, [records, *callbacks])
        on_cpu = trainer.strategy.root_device.type == "cpu"
        usual = threads_for(agent, agent.hparams.batch_size, trainer.num_devices) if on_cpu else 1
        tune_process(config.threads or usual)
        folder = Path()  # only the first rank's counts: Lightning hands it to the others
        if trainer.is_global_zero:
            folder = _open_folder(settings, stack)
        curves = _open_tensorboard(folder, settings, trainer.is_global_zero)
        trainer.loggers = [curves, *trainer.loggers]
        try:
            trainer.fit(agent, ckpt_path=settings.resumed_path if settings.resumed else None)
        except OSError as error:
            raise UserError(f"{folder}: {error}. Any earlier save is whole.") from error
        except torch.OutOfMemoryError as error:
            advice = "Lower model.batch_size, or set --trainer.accelerator cpu"
            raise UserError(f"The GPU's memory ran out. {advice}.") from error
    if not trainer.is_global_zero:
        return None
    log = None if agent.envs else config.pretrain.log_path
    saver = config.saving
    rehearsed = any(isinstance(phase, Rehearse) for phase in config.pretrain.phases)
    return Fitted(records.folder, records.summary, saver.signal, log, saver.best_score, rehearsed)


def _fit_on_machine(settings: Settings, records: Records) -> Fitted:
    from lit_rl.workflows.learning.run import MachineRun

    run = MachineRun(settings, records)
    with ExitStack() as stack:
        records.folder = _open_folder(settings, stack)
        operated = run.run()
    summary = records.summary | ({"machine": operated.as_dict()} if operated else {})
    signal, spec = operated.signal if operated else None, settings.config.env.spec
    return Fitted(records.folder, summary, signal, spec, None, False, operated)


def _make_trainer(settings: Settings, added: list[Callback]) -> Trainer:
    config = settings.config_init
    arguments = dict(vars(config.trainer))
    own = arguments["callbacks"] or []
    callbacks = [config.pretrain, config.evaluation, config.stop, *added, WeightPicture()]
    callbacks += own if isinstance(own, list) else [own]
    callbacks += [Progress(config.stop)] * (arguments["enable_progress_bar"] is not False)
    arguments |= choose_devices(settings.model, arguments) | {
        "callbacks": [*callbacks, config.saving],
        "logger": False if isinstance(arguments["logger"], bool | None) else arguments["logger"],
        "enable_checkpointing": bool(arguments["enable_checkpointing"])
        or any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_model_summary": bool(arguments["enable_model_summary"]),
    }
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"trainer: {error}") from error


def _open_folder(settings: Settings, stack: ExitStack) -> Path:
    """Only a run's latest checkpoint goes on in its folder. Any other would rewind it."""
    config, resumed = settings.config, settings.resumed
    source = run_folder.run_holding(settings.resumed_path) if resumed else None
    named = Path(config.folder) if config.folder else None
    latest = source and settings.resumed_path.name == "last.ckpt"
    if source and latest and (named or source).resolve() == source.resolve():
        stack.enter_context(_hold(source))
        return source
    root = Path(config.trainer.default_root_dir, config.name)
    folder = run_folder.make_empty(named) if named else run_folder.make_next_version(root)
    stack.enter_context(_hold(folder))
    if source and resumed:
        run_folder.branch(source, folder, resumed)
    return folder


def _hold(folder: Path) -> AbstractContextManager:
    try:
        return run_folder.run_lock(folder).acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is still training in {folder}.") from None


def _open_tensorboard(folder: Path, settings: Settings, is_first_rank: bool) -> TensorBoardLogger:
    # Curves after the checkpoint are about to be drawn again.
    purge = settings.resumed["steps"] + 1 if settings.resumed else None
    # Event files are read in the order of their names, which start with the second of creation.
    if settings.resumed and any(folder.rglob(f"events.out.tfevents.{int(time.time())}.*")):
        time.sleep(1.01 - time.time() % 1)
    logger = TensorBoardLogger(
        folder.parent,
        "",
        folder.name,
        default_hp_metric=False,
        purge_step=purge,
        max_queue=1000,
        flush_secs=10,
    )
    if purge and is_first_rank:  # TensorBoard takes the first such mark for the run's start
        restart = Event(session_log=SessionLog(status=SessionLog.START))
        logger.experiment.file_writer.add_event(restart, purge)
    return logger
