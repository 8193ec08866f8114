"""The plain files of a run folder: its config, its episodes, its evaluations and its summary."""

import json
import os
import platform
import time
from collections.abc import Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning import Trainer

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.callbacks.base import BurstCallback, Turn
from lit_rl.experience.collector import Episode
from lit_rl.experience.statistics import EpisodeStatistics
from lit_rl.experience.stream import Burst
from lit_rl.files import replacing

HEADERS = {
    "episodes.csv": ("episode", "steps", "seconds", "return", "length"),
    "evaluations.csv": ("steps", "mean_return"),
}
PACKAGES = ("lit-rl", "torch", "lightning", "gymnasium", "ale-py", "numpy")


class Records(BurstCallback):
    """Writes them from the first rank. Seconds count from `started`, a `time.monotonic()`."""

    turn = Turn.RECORDS

    def __init__(self, config: dict[str, Any] | None = None, started: float | None = None) -> None:
        self.config = config
        self.started = started or time.monotonic()
        self.sizes = dict.fromkeys(HEADERS, 0)  # bytes that the checkpoint vouches for
        self.summary: dict[str, Any] = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def setup(self, trainer: Trainer, agent: OffPolicyAgent, stage: str) -> None:
        self.folder = Path(str(trainer.log_dir))

    def on_train_start(self, trainer: Trainer, agent: OffPolicyAgent) -> None:
        if trainer.is_global_zero:
            self.begin()
        self._summarize(trainer, agent, "running")

    def begin(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if self.config:
            self._replace("config.yaml", yaml.safe_dump(self.config, sort_keys=False))
        for name, header in HEADERS.items():
            # Rows after the checkpoint are about to happen again.
            with (self.folder / name).open("ab") as file:
                self.sizes[name] = file.truncate(min(self.sizes[name], file.tell()))
            if not self.sizes[name]:
                self._append(name, [header])

    def after_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        if not agent.trainer.is_global_zero:
            return
        if burst.episodes:
            self.add(burst.episodes, agent.statistics, burst.ended_at)
        if burst.evaluation is not None:
            self._append("evaluations.csv", [(agent.steps, burst.evaluation)])

    def add(self, episodes: list[Episode], statistics: EpisodeStatistics, ended_at: float) -> None:
        """The latest episodes that `statistics` has counted."""
        numbered = enumerate(episodes, statistics.count - len(episodes) + 1)
        seconds = round(ended_at - self.started, 3)
        self._append(
            "episodes.csv", [(n, e.steps, seconds, e.score, e.length) for n, e in numbered]
        )

    def on_fit_end(self, trainer: Trainer, agent: OffPolicyAgent) -> None:
        signalled = any(getattr(callback, "signal", None) for callback in trainer.callbacks)  # type: ignore[attr-defined]
        self._summarize(trainer, agent, "interrupted" if signalled else "finished")

    def on_exception(
        self, trainer: Trainer, agent: OffPolicyAgent, exception: BaseException
    ) -> None:
        if self.summary and not isinstance(exception, OSError):
            self._summarize(trainer, agent, "failed")

    def _append(self, name: str, rows: Iterable[tuple]) -> None:
        lines = "".join(",".join(map(str, row)) + "\n" for row in rows)
        with (self.folder / name).open("ab") as file:
            self.sizes[name] += file.write(lines.encode())

    def _replace(self, name: str, text: str) -> None:
        with replacing(self.folder / name, locked=True) as partial:
            partial.write_text(text, encoding="utf-8")

    def _summarize(self, trainer: Trainer, agent: OffPolicyAgent, status: str) -> None:
        device = trainer.strategy.root_device
        facts: dict[str, Any] = {"steps": agent.steps, "updates": agent.updates}
        facts |= {"rehearsal": agent.history.get("rehearsal")}
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
        hardware = {"device": name, "ranks": trainer.world_size, "precision": trainer.precision}
        self.summarize(status, agent.statistics, facts, hardware, trainer.is_global_zero)

    def summarize(
        self,
        status: str,
        statistics: EpisodeStatistics,
        facts: dict[str, Any],
        hardware: dict[str, Any],
        writes: bool = True,
    ) -> None:
        self.summary = {
            "format": 1,
            "status": status,
            **facts,
            "episodes": statistics.count,
            "seconds": round(self.seconds, 3),
            "mean_return": statistics.mean_return,
            "versions": _versions(),
            "hardware": {
                "platform": platform.platform(),
                "cores": os.cpu_count(),
                "instructions": torch.backends.cpu.get_cpu_capability(),
                "threads": torch.get_num_threads(),
                **hardware,
            },
        }
        if writes:
            self._replace("summary.json", json.dumps(self.summary, indent=2) + "\n")

    def on_save_checkpoint(
        self, trainer: Trainer, agent: OffPolicyAgent, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["config"] = self.config

    def state_dict(self) -> dict[str, Any]:
        return {"sizes": self.sizes, "seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.sizes = {name: state_dict["sizes"][name] for name in HEADERS}
        self.started -= state_dict["seconds"]


@cache
def _versions() -> dict[str, str | None]:
    return {"python": platform.python_version()} | {name: _version(name) for name in PACKAGES}


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:  # run from a checkout that was never installed
        return None
