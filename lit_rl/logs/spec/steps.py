"""Taking a spec's rows through its steps: marks, episodes, holding, resampling, formulas."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_FILE_BYTES, MAX_HOLD, MAX_VALUES, refuse_above
from lit_rl.logs.rows import OUTAGE, Columns, Rows, as_float32, changes, latest
from lit_rl.logs.spec.sources import Source, locate_in, read_sources
from lit_rl.logs.spec.spec import Spec
from lit_rl.logs.tables.dates import GAP_IN_STEPS, median
from lit_rl.logs.tables.times import Duration, Times, label
from lit_rl.logs.task import Task
from lit_rl.memory import require_memory


def read_raw(spec: Spec) -> Rows:
    refuse_above(
        MAX_FILE_BYTES, sum(path.stat().st_size for path in spec.files), "bytes", spec.path
    )
    parts, count = [], 0
    for source in read_sources(spec):
        parts.append(_Steps(source, spec))
        count += len(parts[-1].starts)
        refuse_above(MAX_VALUES, count * len([*spec.numbers, *spec.derived]), "values", spec.path)
    values = {name: _join([x.contents.numbers.pop(name) for x in parts]) for name in spec.numbers}
    starts = _join([part.starts for part in parts])
    if spec.derived:
        require_memory(count * 12 * len(spec.derived), f"{spec.path}: `derived:`", "Derive less.")
    for name, formula in spec.derived.items():
        values[name] = formula.evaluate(values, starts)
    task, rewards = _task(spec, values, parts), rewards_of(spec, values, starts)
    wanted: np.ndarray | bool = True
    if spec.only:
        wanted = np.abs(spec.only.evaluate(values, starts)) > 0
        starts = starts | (wanted & changes(wanted))
        rewards = None if rewards is None else np.where(wanted, rewards, np.nan)
    times = [(part.time, part.unit) for part in parts if spec.time]
    sizes = [len(part.starts) for part in parts]

    def time_of(row: int) -> str:
        which = int(np.searchsorted(np.cumsum(sizes), row, side="right"))
        return label(times[which][0][row - sum(sizes[:which])] * times[which][1])

    rounded = {name: replace(column, exact=False) for name, column in spec.numbers.items()}
    return Rows(
        source=str(spec.path),
        files=[spec.path, *spec.files],
        warnings=[
            *(warning for part in parts for warning in part.warnings),
            *_unmet_words(spec, values),
        ],
        observations={name: as_float32(values.pop(name)) for name in spec.observations},
        actions={name: as_float32(values.pop(name)) for name in spec.actions},
        rewards=rewards,
        rewards_from_float32=lambda: read_raw(replace(spec, numbers=rounded)).rewards,
        starts=starts,
        terminated=np.zeros(count, bool),
        wanted=wanted,
        locate=partial(locate_in, [part.contents for part in parts], sizes),
        time=time_of if times else None,
        limits={name: lever.limits for name, lever in spec.actions.items()},
        action_values={name: lever.values for name, lever in spec.actions.items() if lever.values},
        history=spec.history,
        task=task,
        repeated=sum(part.repeated for part in parts),
        removed=sum((part.contents.removed for part in parts), Counter()),
    )


def rewards_of(spec: Spec, values: Columns, starts: np.ndarray) -> np.ndarray | None:
    if not spec.reward:
        return None
    earned = spec.reward.evaluate(values, starts)
    for name, lever in spec.actions.items():
        if lever.move_cost:
            moves = np.nan_to_num(np.abs(np.diff(values[name], prepend=0)), posinf=0)
            earned = earned - lever.move_cost * moves * ~starts
    return as_float32(earned)


def marked_missing(spec: Spec, name: str, values: np.ndarray) -> np.ndarray:
    marked = spec.numbers[name].is_marked(values)
    if name in spec.valid:
        low, high = spec.valid[name]
        marked |= (as_float32(values) < low) | (as_float32(values) > high)
    return marked


def _task(spec: Spec, values: Columns, parts: list[_Steps]) -> Task:
    roles = [*spec.observations, *spec.actions]
    needed = spec.sources_of(spec.reward.columns if spec.reward else [], [*roles, *spec.limits])
    rules = {}
    for name, lever in spec.actions.items():
        hold = lever.min_hold and max(part.rows_in(lever.min_hold, name) for part in parts)
        stated = {"values": lever.values, "max_step": lever.max_step, "min_hold": hold}
        rules[name] = {rule: own for rule, own in stated.items() if own}
    return Task(
        spec.reward,
        spec.derived,
        {name: lever.move_cost for name, lever in spec.actions.items() if lever.move_cost},
        spec.limits,
        {name: own for name, own in rules.items() if own},
        {x: as_float32(values[x]) for x in sorted({*needed, *spec.limits}) if x not in roles},
        frozenset(name for name, column in spec.numbers.items() if column.other_words),
    )


def _join(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _unmet_words(spec: Spec, values: Columns) -> list[str]:
    return [
        f'{spec.path}: a formula compares "{name}" with "{word}", which it never holds.'
        for name, column in spec.numbers.items()
        for word, code in column.words.items()
        if column.other_words and not (values[name] == code).any()
    ]


class _Steps:
    """One source, taken through the spec's steps in the order in which they must happen."""

    def __init__(self, source: Source, spec: Spec) -> None:
        self.spec = spec
        self.contents, self.starts, self.warnings = source.contents, source.starts, source.warnings
        self.time_name = '", "'.join(spec.time) if isinstance(spec.time, list) else spec.time
        self.repeated, self.clock = 0, source.times and replace(source.times, ticks=np.empty(0))
        self._mark_outages()
        if source.times:
            self._split_at_gaps(source.times)
        self._hold()
        if source.times:
            self._drop_repeated_times()
            if self.period:
                self._resample(self.period)

    def rows_in(self, hold: Duration, lever: str) -> int:
        """Without `time:`, a bare number counts rows."""
        place, rows = f'{self.spec.path}, the `min_hold:` of "{lever}"', hold.amount
        if self.clock:
            if not (step := self.period or self.usual_step) > 0:  # a file with a single row
                return 1
            rows = (self.clock.length(hold, self.contents.source) or 0) / step
        elif hold.unit and (period := self.spec.period) and period.unit:
            rows = hold.amount * hold.unit / (period.amount * period.unit)
        elif hold.unit:
            raise UserError(f"{place} is a time. Add `time:`, or give a number of rows.")
        if rows < 1 and not hold.unit:
            raise UserError(f"{place} is under one step. Give it a unit, as in 30min.")
        if rows > MAX_HOLD:
            raise UserError(
                f"{place} is {rows:,.0f} steps, and the limit is {MAX_HOLD}. Lengthen `period:`."
            )
        return max(1, math.ceil(rows - 0.01))  # clocks jitter

    def _mark_outages(self) -> None:
        for name, values in self.contents.numbers.items():
            marked = marked_missing(self.spec, name, values)
            if name in self.spec.actions and marked.any():
                low, high = self.spec.actions[name].limits
                by_mark = self.spec.numbers[name].is_marked(values)
                if (settable := by_mark & (low <= values) & (values <= high)).any():
                    self._warn(
                        settable,
                        name,
                        "a setting inside the limits was taken as missing",
                        "If it is real, give `missing:` by column.",
                    )
            if marked.any():
                self.contents.numbers[name] = np.where(marked, OUTAGE, values)

    def _split_at_gaps(self, times: Times) -> None:
        self.time, self.unit = times.ticks, times.unit or 1
        self.period = times.length(self.spec.period, self.contents.source)
        self._keep(np.isfinite(self.time), "no time")
        steps = np.diff(self.time)
        forward, backward = (steps > 0) & ~self.starts[1:], (steps < 0) & ~self.starts[1:]
        if np.count_nonzero(backward) > 10 * np.count_nonzero(forward):  # newest first
            self._take(np.arange(len(self.time))[::-1])
            steps, forward, backward = -steps[::-1], backward[::-1], forward[::-1]
        self.usual_step = median(steps if forward.all() else steps[forward])
        gap = times.length(self.spec.gap, self.contents.source)
        gap = gap or max(GAP_IN_STEPS * self.usual_step, self.period or 0)
        if backward.any():
            self._warn(
                np.append(False, backward),
                self.time_name,
                "time goes backward, which starts an episode",
                "If the rows are out of order, sort them.",
            )
        self.starts = self.starts | np.append(True, backward | (steps > gap))

    def _hold(self) -> None:
        for name, values in self.contents.numbers.items():
            if name in self.spec.hold and (blank := np.isnan(values)).any():
                self.contents.numbers[name] = values[latest(~blank | self.starts)]

    def _drop_repeated_times(self) -> None:
        repeated = ~changes(self.time) & ~self.starts
        if repeated.any():
            self._warn(
                repeated,
                self.time_name,
                "a time is repeated, and each column keeps its last value",
                "If these rows are separate steps, export finer times or leave out `time:`. If "
                "each is one tag's, give `tag:` and `value:`.",
            )
            for name, values in self.contents.numbers.items():
                self.contents.numbers[name] = values[latest(np.isfinite(values) | ~repeated)]
            self._keep(~np.append(repeated[1:], False), "repeated time")

    def _resample(self, period: float) -> None:
        """Takes whole rows, never averages, so an action stays with the readings behind it."""
        readings = self.spec.sources_of(self.spec.observations)
        if period < 0.9 * self.usual_step and not readings <= set(self.spec.hold):
            raise UserError(
                f"{self.contents.source}: rows are {self.usual_step * self.unit:g} s apart, so a "
                f"period of {period * self.unit:g} s would repeat them. Lengthen `period:` or, if "
                "the times are in another unit, give `time_unit:`."
            )
        first = np.flatnonzero(self.starts)
        elapsed = self.time - self.time[latest(self.starts)]
        # A row stands for the ticks from its own time, less some jitter, until the next row's.
        jitter = min(period, self.usual_step) / 2
        ticks_before = np.ceil((elapsed - jitter) / period).clip(0)
        ticks_until = np.append(ticks_before[1:], 0)
        last = np.append(first[1:], len(elapsed)) - 1
        ticks_until[last] = np.floor((elapsed[last] + jitter) / period - 1e-9).clip(0) + 1
        ticks = (ticks_until - ticks_before).clip(0)
        require_memory(
            ticks.sum() * (16 * len(self.spec.numbers) + 64),
            f"{self.contents.source}: `period:` makes {ticks.sum():,.0f} rows, which",
            "Lengthen it.",
        )
        self.contents.removed["between two periods"] += int(np.count_nonzero(ticks == 0))
        self.repeated = int(ticks.sum() - np.count_nonzero(ticks))
        self._take(np.repeat(np.arange(len(ticks)), ticks.astype(int)))

    def _keep(self, wanted: np.ndarray, reason: str) -> None:
        if not wanted.all():
            self.contents.removed[reason] += int(np.count_nonzero(~wanted))
            self._take(np.flatnonzero(wanted))

    def _take(self, which: np.ndarray) -> None:
        self.contents.keep(which)
        self.time = self.time[which]
        self.starts = changes(np.cumsum(self.starts)[which])

    def _warn(self, rows: np.ndarray, column: str | None, what: str, fix: str) -> None:
        place = self.contents.locate(int(rows.argmax()), column)
        self.warnings.append(f"{place}: {what} ({rows.sum():,} in all). {fix}")
