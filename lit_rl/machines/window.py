"""The machine's latest rows, on which a spec's formulas work as they do on a log."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from lit_rl.envs.observations import LARGEST_READING
from lit_rl.logs.spec.formula import Formula
from lit_rl.logs.spec.spec import Spec
from lit_rl.logs.spec.steps import marked_missing, rewards_of
from lit_rl.logs.tables.cells import as_number
from lit_rl.logs.tables.table import name_key

type Row = dict[str, float]


class Window:
    """In the newest row the levers are where they stand. In earlier ones, as they were then set."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        formulas = [*spec.derived.values(), spec.reward, spec.only, *spec.fallback.values()]
        length = 3 + sum(formula.reach for formula in formulas if formula)
        self.columns = {name: np.full(length, math.nan) for name in spec.numbers}
        self.starts = np.arange(length) == 0
        self.values = dict(self.columns)

    def add(self, read: Mapping[str, Any]) -> Row:
        """Returns the new row, with its derived columns. What is missing is NaN."""
        given = {name_key(str(name)): value for name, value in read.items()}
        for name, column in self.columns.items():
            column[:-1] = column[1:]
            column[-1] = self._number(name, given.get(name_key(name)))
            if marked_missing(self.spec, name, column[-1:])[0]:
                column[-1] = math.nan
            if name in self.spec.actions and not math.isnan(column[-1]):
                column[-2] = column[-1]  # whatever was asked for, this is what happened
        self.values = dict(self.columns)
        for name, formula in self.spec.derived.items():
            self.values[name] = formula.evaluate(self.values, self.starts)
        return self.row(-1)

    def row(self, place: int) -> Row:
        return {name: float(column[place]) for name, column in self.values.items()}

    def set(self, levers: Row) -> None:
        for name, value in levers.items():
            self.columns[name][-1] = value

    def last_reward(self) -> float:
        """Of the step before the newest row, since it may depend on how that turned out."""
        rewards = rewards_of(self.spec, self.values, self.starts)
        return math.nan if rewards is None else float(rewards[-2])

    def now(self, formula: Formula, instead: Row | None = None) -> float:
        """Columns in `instead` have those values throughout."""
        values = self.values
        if instead:
            values = values | {name: np.full(len(self.starts), x) for name, x in instead.items()}
        return float(formula.evaluate(values, self.starts)[-1])

    def _number(self, name: str, value: Any) -> float:
        column = self.spec.numbers[name]
        if isinstance(value, str):
            word = value.strip().lower()
            if word in column.missing:
                return math.nan
            if (value := column.words.get(word, as_number(word))) is None:
                value = column.other_words
        with suppress(TypeError, ValueError, OverflowError):
            return float(value) if abs(float(value)) < LARGEST_READING else math.nan
        return math.nan
