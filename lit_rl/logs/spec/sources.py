"""Reading a spec's files, in any of their shapes, as one row for each time."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.rows import OUTAGE, changes
from lit_rl.logs.spec.alignment import Samples, align, in_time_order
from lit_rl.logs.spec.quality import bad_rows, quality_columns
from lit_rl.logs.spec.spec import Spec
from lit_rl.logs.tables.dates import DAY
from lit_rl.logs.tables.episodes import group_episodes
from lit_rl.logs.tables.table import Contents, Table, lacking, name_key
from lit_rl.logs.tables.times import Times, date_and_clock, join_parts, label, read_times


@dataclass
class Source:
    """Rows that may follow one another: those of a file, or of files that are joined."""

    contents: Contents
    starts: np.ndarray
    times: Times | None = None
    warnings: list[str] = field(default_factory=list)


def read_sources(spec: Spec) -> Iterator[Source]:
    if spec.join:
        names = set(map(name_key, spec.numbers))
        sensors = [path for path in spec.files if name_key(name_of_sensor(path)) in names]
        paths = sensors if sensors and spec.value and not spec.tag else spec.files
        yield _by_time([_File(path, spec) for path in paths], spec)
        return
    for file in (_File(path, spec) for path in spec.files):
        if spec.tag:
            yield _by_time([file], spec)
        else:
            times = _read_times([file], spec)[0] if spec.time else None
            yield Source(file.contents, file.starts, times, file.warnings)


def locate_in(
    parts: list[Contents], sizes: list[int], index: int, column: str | None = None
) -> str:
    """The place of a row, where the rows of several files stand one after another."""
    which = int(np.searchsorted(np.cumsum(sizes), index, side="right"))
    return parts[which].locate(index - sum(sizes[:which]), column)


class _File:
    """One file's columns, with each episode's rows together and bad values marked."""

    def __init__(self, path: Path, spec: Spec) -> None:
        self.spec, self.path = spec, path
        time = [spec.time] if isinstance(spec.time, str) else spec.time or []
        kinds = [(spec.episode, pl.String), (spec.tag, pl.Categorical), (spec.value, pl.Float64)]
        labels: dict[str, Any] = dict.fromkeys(time, pl.String)
        labels |= {name: dtype for name, dtype in kinds if name}
        advice = "" if spec.value else " If it is a tag or in another file, see `tag:` and `join:`."
        table = Table(path, spec.layout, [*labels, *([] if spec.value else spec.numbers)], advice)
        self.time = date_and_clock(table, spec.time) if isinstance(spec.time, str) else time
        if spec.time_format not in (None, "%H:%M", "%H:%M:%S") and self.time != time:
            self.time = time
        labels |= dict.fromkeys(self.time, pl.String)
        if len(self.time) == 1 and not spec.time_format:
            labels[self.time[0]] = pl.Float64
        in_file = (name for name in spec.numbers if name in table or not spec.join)
        numbers = {} if spec.value else {name: spec.numbers[name] for name in in_file}
        self.quality = quality_columns(table, spec, [spec.value] if spec.value else list(numbers))
        labels |= dict.fromkeys(self.quality.values(), pl.Categorical)
        self.contents = contents = table.read(numbers, labels, self.time, spec.hold)
        self.starts, self.warnings = np.arange(len(contents.row)) == 0, list[str]()
        if spec.episode:
            self.starts, warnings = group_episodes(
                contents, spec.episode, spec.episode in spec.hold
            )
            self.warnings += [] if spec.tag else warnings
        self.bad = {
            name: bad_rows(contents, name, spec, name == self.quality.get(""))
            for name in set(self.quality.values())
        }
        for name in numbers:
            contents.numbers[name] = self._marked(name, contents.numbers[name], slice(None))

    def columns(self) -> Iterator[tuple[str, np.ndarray | slice, np.ndarray]]:
        """Each column or tag that the spec uses: its name, its rows here, and its values."""
        spec, contents = self.spec, self.contents
        yield from ((name, slice(None), values) for name, values in contents.numbers.items())
        if not spec.value:
            return
        names = {name_key(name): name for name in spec.numbers}
        column = contents.labels.pop(spec.value).rechunk()
        for tag, rows in self.tags().items():
            if name := names.get(name_key(tag)):
                values = spec.numbers[name].read(
                    column.gather(rows), contents.decimal, partial(self._locate, rows)
                )
                yield name, rows, self._marked(spec.value, values.to_numpy(), rows)

    def tags(self) -> dict[str, np.ndarray]:
        if not self.spec.tag:
            return {name_of_sensor(self.path): np.arange(len(self.starts))}
        return rows_by_tag(self.contents, self.spec.tag)

    def _locate(self, rows: np.ndarray, index: int) -> str:
        return self.contents.locate(rows[index], self.spec.value)

    def _marked(self, column: str, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        if column not in self.quality:
            return values
        return np.where(self.bad[self.quality[column]][rows], OUTAGE, values)


def name_of_sensor(path: Path) -> str:
    return re.sub(r"\.(csv|tsv|txt|dat)$", "", path.stem, flags=re.IGNORECASE)


def rows_by_tag(contents: Contents, column: str) -> dict[str, np.ndarray]:
    tags = contents.labels[column].alias("tag")
    if tags.has_nulls():
        place = contents.locate(tags.is_null().arg_true()[0], column)
        raise UserError(f"{place}: no tag is named. Fill the cell.")
    groups = tags.to_frame().with_row_index().group_by("tag").agg("index")
    found = zip(groups["tag"].cast(pl.String), groups["index"], strict=True)
    return {tag: rows.to_numpy() for tag, rows in sorted(found, key=lambda each: each[1][0])}


def _read_times(files: list[_File], spec: Spec) -> list[Times]:
    """Dates such as 03/02 are read together, so that day and month have one order in all files."""

    def joined(file: _File) -> pl.Series:
        parts = [file.contents.labels[name] for name in file.time]
        return (parts[0] if len(parts) == 1 else join_parts(parts)).alias('", "'.join(file.time))

    def spelling(each: tuple[_File, pl.Series]) -> object:
        marks = re.match(r"\s*\d\d?([-/.])\d\d?\1", str(each[1][0]))
        return marks[1] if marks else each[0]

    def read(group: list[_File], cells: pl.Series, time_format: str | None) -> Times:
        sizes = [len(file.starts) for file in group]
        locate = partial(locate_in, [file.contents for file in group], sizes, column=cells.name)
        return read_times(
            cells, time_format, spec.time_unit, gap, group[0].contents.decimal, locate
        )

    found = []
    gap = max(x.amount * (x.unit or 1) if x else 0 for x in (spec.gap, spec.period))
    for _, each in groupby(((file, joined(file)) for file in files), spelling):
        group, cells = map(list, zip(*each, strict=True))
        completed = isinstance(spec.time, str) and len(group[0].time) > 1
        times = read(group, pl.concat(cells), None if completed else spec.time_format)
        parts = np.split(times.ticks, np.cumsum([len(part) for part in cells])[:-1])
        for file, ticks in zip(group, parts, strict=True):
            if completed and not spec.tag and _is_date_of_batch(np.diff(ticks)):
                clock = read([file], file.contents.labels[file.time[1]], spec.time_format).ticks
                ticks = clock + (ticks - clock)[np.isfinite(ticks).argmax()]
            if np.isnan(ticks).all():
                raise UserError(f'{file.path}: the column "{cells[0].name}" has no times.')
            file.contents.labels = {
                k: x for k, x in file.contents.labels.items() if k in (spec.tag, spec.value)
            }
            found.append(Times(ticks, times.unit))
    return found


def _is_date_of_batch(steps: np.ndarray) -> bool:
    """Such a date stays the same through midnight, and so turns time back by nearly a day."""
    return bool(
        (steps > 0).sum() >= (steps < 0).sum() and (abs(steps + 0.95 * DAY) < 0.05 * DAY).any()
    )


def _by_time(files: list[_File], spec: Spec) -> Source:
    """Tags and sensors, each with times of its own, become the columns of one table."""
    source = str(spec.path if spec.join else files[0].path)
    clocks = _read_times(files, spec)
    unit, origin, lap = clocks[0].unit, 0.0, np.inf
    if spec.episode:  # Episodes are laid far apart, since their clocks may each start at zero.
        ticks = clocks[0].ticks
        origin, lap = np.nanmin(ticks), 4 * (np.nanmax(ticks) - np.nanmin(ticks)) + 1
        clocks[0].ticks = ticks - origin + lap * (np.cumsum(files[0].starts) - 1)
    parts: dict[str, list[Samples]] = {name: [] for name in spec.numbers}
    for file, clock in zip(files, clocks, strict=True):
        ticks = (
            clock.ticks if clock.unit == unit else clock.ticks * ((clock.unit or 1) / (unit or 1))
        )
        for name, rows, values in file.columns():
            parts[name].append(Samples(ticks[rows], values))
    for name in (name for name in parts if not parts[name]):
        if spec.tag:
            advice = " If it is in another file, add `join: time`." * (len(spec.files) > len(files))
            raise lacking(source, "tag", name, (x for file in files for x in file.tags()), advice)
        kind = "is named" if spec.value else "has a column"
        raise UserError(f'{source}: none of the `files:` {kind} "{name}".')

    def when(tick: float) -> str:
        return (
            f"{source}, at {label((origin + tick % lap if spec.episode else tick) * (unit or 1))}"
        )

    removed = sum((file.contents.removed for file in files), Counter[str]())
    removed["no time"] += sum(int(np.isnan(clock.ticks).sum()) for clock in clocks)
    warnings: list[str] = []
    series = {name: in_time_order(parts.pop(name), name, when, warnings) for name in spec.numbers}
    ticks, numbers = align(series, spec, clocks[0].length(spec.period, source), lap)
    if not len(ticks):
        raise UserError(f"{source}: what the spec names has no value with a time.")
    contents = Contents(source, ticks, when, numbers, {}, None, removed)
    return Source(
        contents, changes(ticks // lap if spec.episode else ticks * 0), Times(ticks, unit), warnings
    )
