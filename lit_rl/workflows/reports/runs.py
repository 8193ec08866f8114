"""Reading run folders, and grouping those that differ only in their seed."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import yaml

from lit_rl.errors import UserError
from lit_rl.experience import WINDOW
from lit_rl.workflows.config_files import dotted
from lit_rl.workflows.run_folder import run_status

NOT_A_SETTING = (
    "seed_everything",
    "ckpt_path",
    "folder",
    "threads",
    "saving.",
    "trainer.default_root_dir",
    "trainer.enable_",
)


@dataclass
class Run:
    folder: Path
    error: str | None = None

    @cached_property
    def status(self) -> str:
        return "failed" if self.error else run_status(self.folder)

    @cached_property
    def config(self) -> dict[str, Any]:
        path = self.folder / "config.yaml"
        if not path.is_file():
            return {}
        try:
            return dotted(
                yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            )
        except (yaml.YAMLError, AttributeError) as error:
            raise UserError(f"{path} is not a config: {error}") from error

    @cached_property
    def episodes(self) -> dict[str, np.ndarray]:
        table = self._table("episodes.csv", ("episode", "steps", "seconds", "return"))
        totals = table["return"].cumsum()
        totals[WINDOW:] = totals[WINDOW:] - totals[:-WINDOW]
        return table | {"moving": totals / np.arange(1, len(totals) + 1).clip(max=WINDOW)}

    @cached_property
    def evaluations(self) -> dict[str, np.ndarray]:
        return self._table("evaluations.csv", ("steps", "mean_return"))

    @cached_property
    def max_q(self) -> dict[str, np.ndarray]:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        points: list[Any] = []
        tag = "episode/mean_max_q"
        if "model.init_args.target_sync" in self.config:  # only DQN has it, and events read slowly
            events = EventAccumulator(str(self.folder), {"scalars": 0}).Reload()
            points = events.Scalars(tag) if tag in events.Tags()["scalars"] else []
        return {
            "steps": np.array([p.step for p in points]),
            "q": np.array([p.value for p in points]),
        }

    def overall(self) -> float:
        """The mean return of every training episode, which rewards learning early."""
        return self.episodes["return"].mean()

    def last_evaluation(self) -> float:
        returns = self.evaluations["mean_return"]
        return returns[-1] if returns.size else np.nan

    def reaching(self, threshold: float, unit: str) -> tuple[float, bool]:
        """When a full window's mean first reached it; if it never did, when the run ended."""
        (reached,) = (self.episodes["moving"][WINDOW - 1 :] >= threshold).nonzero()
        return self.episodes[unit][
            reached[0] + WINDOW - 1 if reached.size else -1
        ], reached.size > 0

    def _table(self, name: str, columns: tuple[str, ...]) -> dict[str, np.ndarray]:
        path = self.folder / name
        if not path.is_file():
            return {column: np.empty(0) for column in columns}
        try:
            types = dict.fromkeys(columns, pl.Float64)
            table = pl.read_csv(path, columns=list(columns), schema_overrides=types, glob=False)
        except pl.exceptions.PolarsError as error:
            raise UserError(
                f"{path} is not as `fit` wrote it: {str(error).splitlines()[0]}"
            ) from error
        table = table.drop_nulls()
        return {column: table[column].to_numpy() for column in columns}


@dataclass
class Group:
    """The runs of one setting on one task."""

    task: str
    label: str
    runs: list[Run] = field(default_factory=list)

    @property
    def finished(self) -> list[Run]:
        return [
            run for run in self.runs if run.status == "finished" and run.episodes["return"].size
        ]


def find_groups(folder: Path) -> tuple[list[Group], dict[str, Any]]:
    """The groups, and the report's options if a study gave any."""
    if (folder / "study.json").is_file():
        study = json.loads((folder / "study.json").read_text())
        if study["format"] != 1:
            raise UserError(f"{folder} is a study of format {study['format']}. Upgrade lit_rl.")
        runs = [Run(folder / key, listed["error"]) for key, listed in study["runs"].items()]
        labels, options = [listed["setting"] for listed in study["runs"].values()], study["report"]
    else:
        runs = [Run(path.parent) for path in sorted(folder.rglob("episodes.csv"))]
        labels, options = _labels(runs), {}
    if not runs:
        raise UserError(f"{folder} holds no runs (folders with an episodes.csv).")
    groups: dict[tuple[str, str], Group] = {}
    known = {label: task for run, label in zip(runs, labels, strict=True) if (task := _task(run))}
    for run, label in zip(runs, labels, strict=True):
        key = _task(run) or known.get(label, "No environment"), label
        groups.setdefault(key, Group(*key)).runs.append(run)
    return list(groups.values()), options


def _task(run: Run) -> str | None:
    return run.config.get("env.id")


def _labels(runs: list[Run]) -> list[str]:
    """A run's name, and every setting in which runs of that name and task differ."""
    names = [(str(run.config.get("name") or run.folder.parent.name), _task(run)) for run in runs]
    differing = {}
    for name in set(names):
        configs = [run.config for run, own in zip(runs, names, strict=True) if own == name]
        keys = sorted(
            {key for config in configs for key in config if not key.startswith(NOT_A_SETTING)}
        )
        differing[name] = [key for key in keys if len({repr(c.get(key)) for c in configs}) > 1]
    return [
        " ".join(
            [
                name[0],
                *(
                    f"{key.replace('init_args.', '')}={run.config[key]}"
                    for key in differing[name]
                    if key in run.config
                ),
            ]
        )
        for run, name in zip(runs, names, strict=True)
    ]
