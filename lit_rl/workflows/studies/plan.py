"""A study's YAML file, and the runs that it asks for."""

import itertools
import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from lit_rl.errors import UserError, require
from lit_rl.workflows.config_files import dotted

MAX_RUNS = 100_000


class Setting(NamedTuple):
    label: str
    options: dict[str, Any]  # of `fit`


@dataclass
class Plan:
    seeds: Any  # a list, or a count
    base: str | None = None  # the config of every run that does not name its own
    set: dict[str, Any] = field(default_factory=dict)
    grid: Any = field(default_factory=dict)  # one, or a list of them
    first: dict[str, Any] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)

    def settings(self) -> list[Setting]:
        """In a grid a list is an axis, and any other value is fixed."""
        shared = ({"config": self.base} if self.base else {}) | dotted(self.set)
        settings = []
        for grid in map(dotted, self.grid):
            name = str(grid.pop("label", ""))
            axes = {key: values for key, values in grid.items() if isinstance(values, list)}
            size = math.prod(map(len, axes.values())) * len(self.seeds)
            require(0 < size <= MAX_RUNS, "A grid's number of runs", size, f"1 to {MAX_RUNS:,}")
            for values in itertools.product(*axes.values()):
                chosen = dict(zip(axes, values, strict=True))
                label = " ".join(
                    [name] + [f"{k.split('.')[-1]}={v}" for k, v in chosen.items()]
                ).strip()
                settings.append(Setting(label or "base", shared | grid | chosen))
        return settings


def read_plan(path: Path) -> Plan:
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    keys = [key.name for key in fields(Plan)]
    if not isinstance(content, dict) or "seeds" not in content:
        raise UserError(f"{path} needs `seeds`. A study's keys are {', '.join(keys)}.")
    if unknown := [key for key in content if key not in keys]:
        raise UserError(f"{path}: unknown key {unknown[0]!r}. A study's are {', '.join(keys)}.")
    plan = Plan(
        **{key: value for key, value in content.items() if value is not None or key == "seeds"}
    )
    if isinstance(plan.seeds, int) and plan.seeds <= MAX_RUNS:
        plan.seeds = list(range(plan.seeds))
    seeds = plan.seeds if isinstance(plan.seeds, list) else []
    distinct = 0 < len(seeds) == len({seed for seed in seeds if isinstance(seed, int)})
    require(distinct, f"{path}: seeds", plan.seeds, "a count, or a list of distinct whole numbers")
    plan.grid = plan.grid if isinstance(plan.grid, list) else [plan.grid]
    sections = [("set", plan.set), ("first", plan.first), ("report", plan.report)]
    for key, section in sections + [("grid", grid) for grid in plan.grid]:
        require(isinstance(section, dict), f"{path}: {key}", section, "keys with their values")
    for key in plan.report:
        require(
            key in ("last", "thresholds"), f"{path}: a key of report", key, "last or thresholds"
        )
    for name, step in plan.first.items():
        fits = isinstance(step, dict) and list(step) in (["fit"], ["collect"])
        fits = fits and isinstance(next(iter(step.values())), dict)
        require(fits, f"{path}: first.{name}", step, "{fit: {…}} or {collect: {…}}")
    return plan
