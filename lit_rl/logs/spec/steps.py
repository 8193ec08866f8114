"""Turning the files that a spec names into rows: missing marks, episodes, holding, resampling."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_FILE_BYTES, MAX_VALUES, refuse_above
from lit_rl.logs.rows import Rows, as_float32, changes, latest, outside_limits
from lit_rl.logs.spec.keys import Spec
from lit_rl.logs.tables.episodes import group_episodes
from lit_rl.logs.tables.table import Table
from lit_rl.logs.tables.times import to_seconds
from lit_rl.memory import require_memory

GAP_IN_STEPS = 4.5  # so that three lost rows are not a gap, four are, and jitter decides nothing


def read_raw(spec: Spec) -> Rows:
    refuse_above(
        MAX_FILE_BYTES, sum(path.stat().st_size for path in spec.files), "bytes", spec.path
    )
    files, count = [], 0
    for path in spec.files:
        files.append(RawFile(path, spec))
        count += len(files[-1].starts)
        refuse_above(MAX_VALUES, count * len(spec.numbers), "values", spec.path)
    first_rows = np.cumsum([0] + [len(file.starts) for file in files])

    def locate(row: int) -> str:
        which = int(np.searchsorted(first_rows, row, side="right")) - 1
        return files[which].contents.locate(row - first_rows[which])

    def join(name: str) -> np.ndarray:
        parts = [file.contents.numbers.pop(name) for file in files]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    values = {name: join(name) for name in spec.numbers}
    return Rows(
        source=str(spec.path),
        files=[spec.path, *spec.files],
        observations={name: values[name] for name in spec.observations},
        actions={name: values[name] for name in spec.actions},
        rewards=spec.reward.evaluate(values, count) if spec.reward else None,
        starts=np.concatenate([file.starts for file in files]),
        terminated=np.zeros(count, bool),
        locate=locate,
        limits=spec.actions,
        history=spec.history,
        repeated=sum(file.repeated for file in files),
        removed=sum((file.contents.removed for file in files), Counter()),
        warnings=[warning for file in files for warning in file.warnings],
        faults=[fault for file in files for fault in file.faults],
    )


class RawFile:
    """One file, taken through the spec's steps in the order in which they must happen."""

    def __init__(self, path: Path, spec: Spec) -> None:
        self.spec = spec
        labels = [name for name in (spec.time, spec.episode) if name]
        table = Table(path, spec.layout, [*spec.numbers, *labels])
        words = {name: [mark.lower() for mark in marks] for name, marks in spec.missing.items()}
        self.contents = table.read(
            spec.numbers, labels, words, None if spec.time_format else spec.time
        )
        self.warnings: list[str] = []
        self.repeated = 0
        self.starts = np.arange(len(self.contents.row)) == 0
        if spec.episode:
            self.starts, self.warnings = group_episodes(
                self.contents, spec.episode, spec.episode in spec.hold
            )
        self._blank_marked_values()
        self.faults = outside_limits(self.contents.numbers, spec.actions, self.contents.locate)
        if spec.time:
            self.time = to_seconds(self.contents, spec.time, spec.time_format)
            if not np.isfinite(self.time).any():
                raise UserError(f'{path}: the column "{spec.time}" has no times.')
            self._keep(np.isfinite(self.time), "no time")
            self._split_at_gaps()
        self._hold()
        if spec.time:
            self._drop_repeated_times()
        if spec.period:
            self._resample(spec.period)

    def _blank_marked_values(self) -> None:
        for name, values in self.contents.numbers.items():
            marks = _numbers_among(self.spec.missing.get(name, []))
            marked = np.isin(values, marks)
            if name in self.spec.actions:
                low, high = self.spec.actions[name]
                if (settable := marked & (low <= values) & (values <= high)).any():
                    self._warn(
                        settable,
                        name,
                        "a setting inside the limits was taken as missing",
                        "If it is real, give `missing:` by column.",
                    )
            if name in self.spec.valid:
                low, high = self.spec.valid[name]
                marked |= (values < low) | (values > high)
            if marked.any():
                self.contents.numbers[name] = np.where(marked, np.nan, values)

    def _split_at_gaps(self) -> None:
        steps = np.diff(self.time)[~self.starts[1:]]
        if (steps < 0).any() and (steps < 0).sum() > 10 * (steps > 0).sum():  # newest first
            self._take(np.arange(len(self.time))[::-1])
            steps = -steps
        self.usual_step = float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0
        gap = self.spec.gap or max(GAP_IN_STEPS * self.usual_step, self.spec.period or 0)
        step = np.diff(self.time, prepend=self.time[:1])
        if (backward := (step < 0) & ~self.starts).any():
            self._warn(
                backward,
                self.spec.time,
                "time goes backward, which starts an episode",
                "If the rows are out of order, sort them.",
            )
        self.starts = self.starts | backward | (step > gap)

    def _hold(self) -> None:
        for name in self.spec.hold.intersection(self.contents.numbers):
            values = self.contents.numbers[name]
            self.contents.numbers[name] = values[latest(np.isfinite(values) | self.starts)]

    def _drop_repeated_times(self) -> None:
        repeated = ~changes(self.time) & ~self.starts
        if repeated.any():
            self._warn(
                repeated,
                self.spec.time,
                "a time is repeated, and each column keeps its last value",
                "If these rows are separate steps, export finer times or leave out `time:`.",
            )
            for name, values in self.contents.numbers.items():
                self.contents.numbers[name] = values[latest(np.isfinite(values) | ~repeated)]
            self._keep(~np.append(repeated[1:], False), "repeated time")

    def _resample(self, period: float) -> None:
        """Takes whole rows, never averages, so an action stays with the readings behind it."""
        if period < 0.9 * self.usual_step and not self.spec.hold.issuperset(self.spec.observations):
            raise UserError(
                f"{self.contents.path}: rows are {self.usual_step:g} s apart, so a period of "
                f"{period:g} s would repeat them. Lengthen `period:`."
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
            f"{self.contents.path}: `period:` makes {ticks.sum():,.0f} rows, which",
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


def _numbers_among(marks: list[str]) -> np.ndarray:
    numbers = []
    for mark in marks:
        with suppress(ValueError):
            numbers.append(float(mark))
    return as_float32(np.array(numbers))
