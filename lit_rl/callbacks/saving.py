"""`last.ckpt` and `best.ckpt`: saved at the start, on a timer, on a signal, and at the end."""

import signal
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_rl.agents.saved_state import policy_state
from lit_rl.callbacks.base import BurstCallback
from lit_rl.checkpoint import read_checkpoint, write_checkpoint
from lit_rl.errors import Interruption, require_positive
from lit_rl.experience.stream import Burst

SIGNALS = (signal.SIGINT, signal.SIGTERM)
LEAST_INTERVAL = 60  # seconds
SAVING_SHARE = 0.01  # of a run's time


class CheckpointFiles(TorchCheckpointIO):
    """Lightning's own writer builds the file in memory, and can swallow a PermissionError."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(checkpoint, path)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)


class Saver(BurstCallback):
    """Keeps the run resumable, and keeps its best policy.

    Args:
        every_seconds: Time between saves. Default: a minute, or more if saving would take over 1%.
    """

    def __init__(self, every_seconds: float | None = None) -> None:
        require_positive("saving", every_seconds=every_seconds)
        self.every_seconds = every_seconds
        self.signal: int | None = None  # what stopped the run, if anything did
        self.best_score: float | None = None
        self.evaluated = False
        self._best: dict[str, Any] | None = None  # not yet on the disk
        self._next_save: float | None = None
        self._rank_files: list[str] = []
        self._handlers: dict[signal.Signals, Any] = {}

    def setup(self, trainer: Trainer, agent: Any, stage: str) -> None:
        self.folder = Path(str(trainer.log_dir), "checkpoints")
        trainer.strategy.checkpoint_io = CheckpointFiles()

    def on_train_start(self, trainer: Trainer, agent: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            # Lightning's SIGTERM handler saves nothing, and can hang with several ranks.
            self._handlers = {kind: signal.signal(kind, self._on_signal) for kind in SIGNALS}
        if trainer.ckpt_path:
            self._next_save = time.monotonic() + (self.every_seconds or LEAST_INTERVAL)
        else:
            self.save(trainer, agent)

    def _on_signal(self, kind: int, frame: Any) -> None:
        self.signal = kind
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait

    def after_burst(self, agent: Any, burst: Burst) -> None:
        self._keep_if_best(agent, burst)
        agree = agent.trainer.strategy.reduce_boolean_decision
        if agree(self.signal is not None, all=False):
            self.signal = self.signal or signal.SIGTERM
            agent.trainer.should_stop = True
        elif agree(time.monotonic() > (self._next_save or 0), all=False):
            self.save(agent.trainer, agent)

    def _keep_if_best(self, agent: Any, burst: Burst) -> None:
        """By evaluations once there are any, and until then by the last 20 training episodes."""
        score = burst.evaluation
        if score is not None and not self.evaluated:
            self.evaluated, self.best_score = True, None
        if not self.evaluated and burst.episodes and agent.statistics.window_is_full:
            score = agent.statistics.mean_return
        if score is None:
            return
        # Of equal scores the later wins: it has had more training.
        if self.best_score is None or score >= self.best_score:
            self.best_score, self._best = score, policy_state(agent)

    def on_train_end(self, trainer: Trainer, agent: Any) -> None:
        self.save(trainer, agent)

    def on_exception(self, trainer: Trainer, agent: Any, exception: BaseException) -> None:
        # An Interruption reaches every rank at the same point, so they can still save together.
        if isinstance(exception, Interruption) and self._next_save:
            if agent.is_finite():
                self.save(trainer, agent)
            else:
                self._write_best(trainer)
        self.teardown()

    def teardown(self, *_: Any, **__: Any) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def save(self, trainer: Trainer, agent: Any) -> None:
        started = time.monotonic()
        if self.best_score is None:
            self._best = policy_state(agent)
        self._write_best(trainer)
        # Each further rank writes its own replay, under a new name; last.ckpt then names them all.
        tag = trainer.strategy.broadcast(uuid.uuid4().hex[:8])
        self._rank_files = [f"rank{rank}-{tag}.state" for rank in range(1, trainer.world_size)]
        if not trainer.is_global_zero:
            write_checkpoint(
                agent.rank_state(), self.folder / self._rank_files[trainer.global_rank - 1]
            )
        trainer.strategy.barrier()
        for logger in trainer.loggers:
            getattr(logger.experiment, "flush", logger.save)()  # type: ignore[attr-defined]
        trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)
        if trainer.is_global_zero:
            for file in self.folder.glob("*rank*.state*"):
                if file.name not in self._rank_files:
                    file.unlink()
        now = time.monotonic()
        default = max(LEAST_INTERVAL, (now - started) / SAVING_SHARE)
        self._next_save = now + (self.every_seconds or default)

    def _write_best(self, trainer: Trainer) -> None:
        if self._best and trainer.is_global_zero:
            write_checkpoint(self._best, self.folder / "best.ckpt")
        self._best = None

    def on_save_checkpoint(self, trainer: Trainer, agent: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["rank_files"] = self._rank_files

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score, "evaluated": self.evaluated}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score, self.evaluated = state_dict["best_score"], state_dict["evaluated"]
