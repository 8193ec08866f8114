"""Each row's time, from numbers, clock times or dates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.tables.cells import Column, Locate, is_number, is_value
from lit_rl.logs.tables.dates import (
    DAY,
    from_dates,
    is_date,
    read_dates,
    refuse_unread,
    usual_step,
    without_blanks,
)
from lit_rl.logs.tables.table import Table, name_key

SECONDS = {
    unit: seconds
    for units, seconds in {
        "ns": 1e-9,
        "us µs μs micros microseconds": 1e-6,
        "ms msec millis milliseconds": 1e-3,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": DAY,
    }.items()
    for unit in units.split()
}
CLOCK = r"(?i)^(\d+):(\d\d)(?::(\d\d))?([.,]\d+)?\s*([ap]m)?$"
NO_DATE = r"^(1899-12-3[01]|190[04]-01-01) "  # what spreadsheets put before a time of day
TIME_OF_DAY = rf"({NO_DATE}|^)\d\d?:\d\d"
MIDNIGHT = r"[ T]00:00:00[.0]*$"
SERIAL = r"^([3-6]\d{4})(?:\.0)?$"  # a spreadsheet's count of days
YEAR_1905, YEAR_1990, YEAR_2100 = -2051222400, 631152000, 4102444800
SPREADSHEET_DAYS = (32874, 73051)  # 1990 to 2100
# By the count of digits: how the date is written, and how many of them are the time of day.
COMPACT = {count: [("%Y%m%d", count - 8)] for count in (8, 10, 12, 14, 17)}
COMPACT |= {count: [*COMPACT[count], ("%y%m%d", count - 6)] for count in (10, 12)}
COMPACT |= {3: [("", 4)], 4: [("", 4)], 5: [("", 6)], 6: [("", 6)]}


@dataclass(frozen=True)
class Duration:
    amount: float
    unit: float | None  # in seconds; None is the time column's own


@dataclass
class Times:
    """Only differences have a meaning. They stay in their own unit, where they are exact."""

    ticks: np.ndarray  # NaN where blank
    unit: float | None = 1  # in seconds; None if it is in doubt

    def length(self, duration: Duration | None, source: str) -> float | None:
        if duration is None or duration.unit is None:
            return duration.amount if duration else None
        if self.unit is None:
            raise UserError(
                f"{source}: the times may be seconds, or a spreadsheet's days. Add "
                "`time_unit: s` or `time_unit: d` to the spec."
            )
        return float(f"{duration.amount * duration.unit / self.unit:.15g}")


def label(seconds: float) -> str:
    if YEAR_1990 < seconds < YEAR_2100:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"
    return f"{seconds:,.8g}"


def date_and_clock(table: Table, name: str) -> list[str]:
    """A column of clock times, or of dates that repeat, with the nearest that is its other half."""

    def is_clock(name: str) -> bool:
        return any(re.match(TIME_OF_DAY, cell) for cell in table.sample(name)[:1])

    def is_day(name: str) -> bool:
        for cell in table.sample(name)[:1]:
            if re.match(SERIAL, cell):
                return bool(re.search("date|day|datum", name_key(name)))
            return len(cell) > 5 and is_date(re.sub(MIDNIGHT, "", cell))
        return False

    here = table.positions.get(name_key(name), [0])[0]
    near = [x for _, x in sorted(enumerate(table.names), key=lambda each: abs(each[0] - here)) if x]
    if is_clock(name):
        return [*islice(filter(is_day, near), 1), name]
    if len(set(days := table.sample(name))) < len(days) and is_day(name):
        return [name, *islice(filter(is_clock, near), 1)]
    return [name]


def join_parts(parts: Sequence[pl.Series]) -> pl.Series:
    """One text from a date, which may be given only when it changes, and a time of day."""
    date, *rest = (without_blanks(part.cast(pl.String)) for part in parts)
    serial = (date.str.extract(SERIAL).cast(pl.Int32) - 25569).cast(pl.Date).cast(pl.String)
    text = serial.fill_null(date.str.replace(MIDNIGHT, "")).forward_fill()
    for part in rest:
        text = text + " " + part.str.replace(NO_DATE, "")
    return text


def read_times(
    cells: pl.Series,
    time_format: str | None,
    unit: float | None,
    gap: float,
    decimal: str | None,
    locate: Locate,
) -> Times:
    """`cells` has its column's name, which may give the unit."""
    if cells.dtype == pl.Duration:
        return Times((cells.dt.total_microseconds() / 1e6).to_numpy())
    if cells.dtype in (pl.Date, pl.Datetime):
        dates = cells.cast(pl.Datetime) if cells.dtype == pl.Date else cells
        return Times(_date_or_clock((dates.dt.epoch("us") / 1e6).to_numpy()))
    if cells.dtype.is_numeric() and not time_format:
        return _from_numbers(cells, unit, decimal, locate)
    if cells.dtype.is_float() and (cells % 1 == 0).all():  # a workbook's 20260302 is a float
        cells = cells.cast(pl.Int64, strict=False)
    text = cells.cast(pl.String)
    first = next(
        (x for part in (text[:100], text) for x in without_blanks(part).drop_nulls()[:1]), None
    )
    if first is None:
        return Times(np.full(len(text), np.nan))
    if re.match(CLOCK, first):
        return Times(_from_clock(without_blanks(text), time_format, locate))
    if (
        not time_format
        and (is_number(first) or is_value(first))
        and not re.search(r"\d[:/-]|^\d\d?\.\d\d?\.|^\d{4}\.\d\d?\.", first)
    ):
        return _from_numbers(text, unit, decimal, locate)
    if time_format in ("%H%M", "%H%M%S"):
        numbers = Column(exact=True).read(text, decimal, locate).to_numpy()
        seconds = _compact(numbers, "", len(time_format))
        refuse_unread(np.isnan(seconds) & ~np.isnan(numbers), text, locate)
        return Times(seconds)
    return Times(_date_or_clock(from_dates(text, time_format, gap, locate)))


def _from_numbers(
    cells: pl.Series, unit: float | None, decimal: str | None, locate: Locate
) -> Times:
    column = Column(exact=True)
    ticks = column.read(cells, decimal, locate).to_numpy()
    if unit or not len(sample := (known := ticks[:10_000])[np.isfinite(known)]):
        return Times(ticks, unit or 1)
    for written, place in column.units.items():
        if written and written.lower() not in SECONDS:
            raise UserError(f'{place}: "{written}" is not a unit of time. Give `time_format:`.')
        if written:
            return Times(ticks, SECONDS[written.lower()])
    if (calendar := _from_digits(ticks, sample, locate)) is not None:
        return Times(calendar)
    last_word = re.findall(r"[^\W_]+|^", cells.name.lower())[-1]
    epochs = (x for x in (1, 1e-3, 1e-6, 1e-9) if YEAR_1990 < sample[0] * x < YEAR_2100)
    if unit := SECONDS.get(last_word) or next(epochs, None):
        return Times(ticks, unit)
    step = usual_step(sample)
    in_days = SPREADSHEET_DAYS[0] < sample[0] < SPREADSHEET_DAYS[1] and step < 0.05
    return Times(ticks, None if in_days and abs(step - round(step, 3)) > 1e-7 else 1)


def _from_digits(ticks: np.ndarray, sample: np.ndarray, locate: Locate) -> np.ndarray | None:
    """202603020759 is a date. 75900 is a clock time only if that evens out the steps after it."""
    if sample.min() < 0 or (largest := sample.max()) < 500:
        return None

    def leaps(times: np.ndarray) -> int:
        return int((np.abs(np.diff(times)) > 1.5 * usual_step(times)).sum())

    for date, digits in COMPACT.get(len(str(int(largest))), ()):
        if not (_compact(sample, date, digits) < YEAR_2100).all():
            continue
        seconds = _compact(ticks, date, digits)
        if np.isnan(seconds).sum() > np.isnan(ticks).sum():
            continue
        if (date == "%Y%m%d" and digits > 2) or leaps(seconds) < leaps(ticks):
            if (date, digits) == ("", 4):
                raise UserError(
                    f"{locate(0)}: the times look like hours and minutes. Add "
                    '`time_format: "%H%M"` to the spec or, if they count seconds, `time_unit: s`.'
                )
            return seconds
    return None


def _compact(numbers: np.ndarray, date: str, digits: int) -> np.ndarray:
    """Seconds from a date followed by `digits` of hour, minute and second. NaN if it is not one."""
    days, clock = np.divmod(numbers, 10.0**digits)
    hours, rest = np.divmod(clock * 10.0 ** (6 - digits), 10_000)
    minutes, seconds = np.divmod(rest, 100)
    valid = (minutes < 60) & (seconds < 60) & (hours + rest / 10_000 <= 24)
    clock = np.where(valid, 3600 * hours + 60 * minutes + seconds, np.nan)
    if not date:
        return _past_midnight(np.where(days == 0, clock, np.nan))
    return clock + read_dates(pl.Series(days).cast(pl.Int64, strict=False).cast(pl.String), date)


def _from_clock(text: pl.Series, time_format: str | None, locate: Locate) -> np.ndarray:
    first, second, third, fraction, half = text.str.extract_groups(CLOCK).struct.unnest()
    refuse_unread((first.is_null() & text.is_not_null()).to_numpy(), text, locate)
    high, middle, low = (part.cast(pl.Float64) for part in (first, second, third))
    if half.count():
        high = high % 12 + 12 * (half.str.to_lowercase() == "pm").cast(pl.Float64)
    elif not low.count() and time_format not in ("%H:%M", "%M:%S"):
        row = text.is_not_null().arg_true()[0]
        raise UserError(
            f'{locate(row)}: "{text[row]}" may be hours and minutes, or minutes and seconds. '
            'Add `time_format: "%H:%M"` or `time_format: "%M:%S"` to the spec.'
        )
    whole = (high * 60 + middle) * (1 if time_format == "%M:%S" else 60) + low.fill_null(0)
    seconds = whole + fraction.str.replace(",", ".").cast(pl.Float64).fill_null(0)
    return _past_midnight(seconds.to_numpy())


def _date_or_clock(seconds: np.ndarray) -> np.ndarray:
    return _past_midnight(seconds) if np.fmax.reduce(seconds) < YEAR_1905 else seconds


def _past_midnight(seconds: np.ndarray) -> np.ndarray:
    """A clock that leaps by nearly a day has taken a short step the other way."""
    filled = pl.Series(seconds, nan_to_null=True).forward_fill().to_numpy()
    steps = np.diff(filled, prepend=filled[:1])
    short = min(max(0.1 * DAY, 1.5 * usual_step(filled)), DAY / 2)
    wraps = (DAY - short < np.abs(steps)) & (np.abs(steps) < DAY)
    return seconds - DAY * np.cumsum(np.where(wraps, np.sign(steps), 0))
