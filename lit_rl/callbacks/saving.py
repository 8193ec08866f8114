"""`last.ckpt` and `best.ckpt`: saved at the start, on a timer, on a signal, and at the end."""

import re
import shutil
import signal
import time
import uuid
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities import move_data_to_device

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.agents.saved_state import policy_state, rank_state
from lit_rl.callbacks.base import BurstCallback, Turn
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.signals import Signals
from lit_rl.callbacks.stopping import Stop
from lit_rl.checkpoint import read_checkpoint, write_checkpoint
from lit_rl.errors import Diverged, Interruption, UserError, require_positive
from lit_rl.experience.stream import Burst

RANK_FILE = re.compile(r"\.?rank\d+-[0-9a-f]{8}(\.partial)?\.state")
LEAST_INTERVAL = 60  # seconds
SAVING_SHARE = 0.01  # of a run's time


class CheckpointFiles(TorchCheckpointIO):
    """Lightning's own writer builds the file in memory, and can swallow a PermissionError."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        # With a GPU's tensors in it, a plain `torch.load` would need a GPU.
        write_checkpoint(move_data_to_device(checkpoint, "cpu"), path)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)


class Saver(BurstCallback):
    """Keeps the run resumable, and keeps its best policy.

    Args:
        every_seconds: Time between saves. Default: a minute, or more if saving would take over 1%.
    """

    turn = Turn.SAVING

    def __init__(self, every_seconds: float | None = None) -> None:
        require_positive("saving", every_seconds=every_seconds)
        self.every_seconds = every_seconds
        self.signals = Signals()
        self.best_score: float | None = None
        self.evaluated = False
        self._best: dict[str, Any] | None = None  # not yet on the disk
        self._next_save: float | None = None
        self._rank_files: list[str] = []
        self._stopping = False

    @property
    def signal(self) -> int | None:
        """What stopped the run, if anything did. It may have come to another rank."""
        return self.signals.received or (signal.SIGTERM if self._stopping else None)

    def setup(self, trainer: Trainer, agent: OffPolicyAgent, stage: str) -> None:
        self.folder = Path(str(trainer.log_dir), "checkpoints")
        trainer.strategy.checkpoint_io = CheckpointFiles()

    def on_train_start(self, trainer: Trainer, agent: OffPolicyAgent) -> None:
        last, resumed = self.folder / "last.ckpt", trainer.ckpt_path
        in_place = bool(resumed and last.exists() and last.samefile(resumed))
        if trainer.is_global_zero and last.exists() and not (in_place or self._next_save):
            raise UserError(f"{self.folder} holds another run. Resume it, or save elsewhere.")
        self.signals.catch()
        if resumed:
            self._carry_on_judging(trainer, agent)
        if trainer.strategy.broadcast(in_place):
            self._next_save = time.monotonic() + (self.every_seconds or LEAST_INTERVAL)
        else:
            self.save(trainer, agent)

    def _carry_on_judging(self, trainer: Trainer, agent: OffPolicyAgent) -> None:
        """The saved score is a bar only if its policy is here, and such scores will come again."""
        best, callbacks = self.folder / "best.ckpt", trainer.callbacks  # type: ignore[attr-defined]
        evaluates = any(own.evaluates(agent) for own in callbacks if isinstance(own, Evaluation))
        evaluates |= any(own.confirms(agent) for own in callbacks if isinstance(own, Stop))
        if self.evaluated and not evaluates:
            self.evaluated, self.best_score = False, None
            if trainer.is_global_zero and best.exists():
                steps = read_checkpoint(best)["steps"]
                shutil.copyfile(best, best.with_stem(f"best_evaluated_{steps}"))
        elif not trainer.strategy.broadcast(best.exists()):
            self.best_score = None

    def before_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        if self._stopping:  # only to finish a step that a machine has been sent
            burst.end_by(agent.steps + 1)

    def after_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        if isinstance(burst.failure, Diverged):
            return
        self._keep_if_best(agent, burst)
        agree = agent.trainer.strategy.reduce_boolean_decision
        is_machine = bool(agent.envs and not agent.envs.restorable and not agent.stage.offline)
        under_way = is_machine and agree(agent.stream.collector.under_way, all=False)
        # A machine that waits for its action is not kept waiting, unless it never stops waiting.
        patience = (self.every_seconds or LEAST_INTERVAL) * (is_machine and not under_way)
        if agree(self.signal is not None, all=False):
            self._stopping = True
            agent.trainer.should_stop |= not under_way
        elif agree(time.monotonic() > (self._next_save or 0) + patience, all=False):
            self.save(agent.trainer, agent)

    def _keep_if_best(self, agent: OffPolicyAgent, burst: Burst) -> None:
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

    def on_train_end(self, trainer: Trainer, agent: OffPolicyAgent) -> None:
        self.save(trainer, agent)

    def on_exception(
        self, trainer: Trainer, agent: OffPolicyAgent, exception: BaseException
    ) -> None:
        try:
            # An Interruption reaches every rank at the same point, so they can still save together.
            if isinstance(exception, Interruption) and not isinstance(exception, Diverged):
                self.save(trainer, agent)
            else:
                self._write_best(trainer)
        finally:
            self.teardown(trainer, agent, "fit")

    def teardown(self, trainer: Trainer, agent: OffPolicyAgent, stage: str) -> None:
        try:
            if self.signal:  # while a `close` that hangs can still be abandoned
                agent.disconnect()
        finally:
            self.signals.release()

    def save(self, trainer: Trainer, agent: OffPolicyAgent) -> None:
        started = time.monotonic()
        if self.best_score is None:
            self._best = policy_state(agent)
        self._write_best(trainer)
        # Each further rank writes its own replay, under a new name; last.ckpt then names them all.
        tag = trainer.strategy.broadcast(uuid.uuid4().hex[:8])
        self._rank_files = [f"rank{rank}-{tag}.state" for rank in range(1, trainer.world_size)]
        if not trainer.is_global_zero:
            write_checkpoint(
                rank_state(agent), self.folder / self._rank_files[trainer.global_rank - 1]
            )
        trainer.strategy.barrier()
        for logger in trainer.loggers:
            getattr(logger.experiment, "flush", logger.save)()  # type: ignore[attr-defined]
        trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)
        if trainer.is_global_zero:
            for file in self.folder.glob("*.state"):
                if RANK_FILE.fullmatch(file.name) and file.name not in self._rank_files:
                    file.unlink()
        now, self._rank_files = time.monotonic(), []
        default = max(LEAST_INTERVAL, (now - started) / SAVING_SHARE)
        self._next_save = now + (self.every_seconds or default)

    def _write_best(self, trainer: Trainer) -> None:
        if self._best and trainer.is_global_zero:
            write_checkpoint(self._best, self.folder / "best.ckpt")
        self._best = None

    def on_save_checkpoint(
        self, trainer: Trainer, agent: OffPolicyAgent, checkpoint: dict[str, Any]
    ) -> None:
        if self._rank_files:  # another callback's save has none to go with it
            checkpoint["rank_files"] = self._rank_files

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score, "evaluated": self.evaluated}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score, self.evaluated = state_dict["best_score"], state_dict["evaluated"]
