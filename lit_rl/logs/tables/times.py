"""Each row's time, from numbers, clock times or dates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.tables.cells import Column, Locate, is_number, is_value
from lit_rl.logs.tables.dates import (
    DAY,
    from_dates,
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
DATE = r"^(\w{1,9}[-/. ]\w{1,9},?[-/. ]\d{1,4}|(?:19|20)\d\d[01]\d[0-3]\d)(?: 00:00:00[.0]*)?$"
SERIAL = r"^([3-6]\d{4})(?:\.0)?$"  # a spreadsheet's count of days
YEAR_1905, YEAR_1990, YEAR_2100 = -2051222400, 631152000, 4102444800
SPREADSHEET_DAYS = (32874, 73051)  # 1990 to 2100
COMPACT = {3: ["%H%M"], 4: ["%H%M"], 5: ["%H%M%S"], 6: ["%H%M%S"], 8: ["%Y%m%d"]}
COMPACT |= {10: ["%Y%m%d%H", "%y%m%d%H%M"], 12: ["%Y%m%d%H%M", "%y%m%d%H%M%S"]}
COMPACT |= {14: ["%Y%m%d%H%M%S"]}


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
    """A column of dates or of clock times, with the nearest that is its other half."""

    def kind(name: str) -> str | None:
        cells = [x for x in table.sample(name) if re.match(r"\d|\w+ \d+,", x)]
        if re.search("date|day|datum", name_key(name)) and cells and re.match(SERIAL, cells[0]):
            return DATE
        fits = (x for x in (TIME_OF_DAY, DATE) if cells and all(re.match(x, y) for y in cells))
        return next(fits, None)

    if not (own := kind(name)):
        return [name]
    here = table.positions[name_key(name)][0]
    by_distance = sorted(enumerate(table.names), key=lambda each: abs(each[0] - here))
    other = next((x for _, x in by_distance if x and kind(x) not in (None, own)), None)
    return [name] if other is None else [name, other] if own == DATE else [other, name]


def join_parts(parts: Sequence[pl.Series]) -> pl.Series:
    """One text from a date, which may be given only when it changes, and a time of day."""
    date, *rest = (without_blanks(part.cast(pl.String)) for part in parts)
    serial = (date.str.extract(SERIAL).cast(pl.Int32) - 25569).cast(pl.Date).cast(pl.String)
    text = serial.fill_null(date.str.replace(DATE, "$1")).forward_fill()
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
        text = "19000101" + text.str.strip_chars().str.zfill(len(time_format))
        time_format = f"%Y%m%d{time_format}"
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
    if sample.min() < 0 or (sample % 1).any() or not 500 <= (largest := sample.max()) < 1e14:
        return None

    def read(numbers: np.ndarray, pattern: str) -> np.ndarray:
        digits = pl.Series(numbers).cast(pl.Int64, strict=False).cast(pl.String)
        if pattern.startswith("%H"):
            digits, pattern = "19000101" + digits.str.zfill(len(pattern)), f"%Y%m%d{pattern}"
        if pattern.endswith("%H"):  # polars takes no hour without its minute
            digits, pattern = digits + "00", f"{pattern}%M"
        return read_dates(digits, pattern)

    def leaps(times: np.ndarray) -> int:
        return int((np.abs(np.diff(times)) > 1.5 * usual_step(times)).sum())

    for pattern in COMPACT.get(len(f"{largest:.0f}"), ()):
        if not (read(sample, pattern) < YEAR_2100).all():
            continue
        seconds = _date_or_clock(read(ticks, pattern))
        if np.isnan(seconds).sum() > np.isnan(ticks).sum():
            continue
        certain = pattern.startswith("%Y") and largest > 1e11
        if certain or leaps(seconds) < leaps(ticks):
            if pattern == "%H%M":
                raise UserError(
                    f"{locate(0)}: the times look like hours and minutes. Add "
                    '`time_format: "%H%M"` to the spec or, if they count seconds, `time_unit: s`.'
                )
            return seconds
    return None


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
