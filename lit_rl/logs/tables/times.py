"""Seconds from a column of numbers, clock times or dates."""

from functools import partial

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.tables.cells import BLANKS, Locate, is_number, to_numbers
from lit_rl.logs.tables.table import Contents

DAY = 86400
YEAR_1900 = -2208988800
CLOCK = r"(?i)^(\d+):(\d\d)(?::(\d\d))?([.,]\d+)?\s*([ap]m)?$"
TIMES_OF_DAY = [
    *(
        f"{join}%H:%M{rest}{zone}"
        for join in " T"
        for rest in (":%S%.f", "")
        for zone in ("", "%#z", " %#z")
    ),
    " %I:%M:%S%.f %p",
    " %I:%M %p",
    "",
]
UNAMBIGUOUS_DATES = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%d %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
]
DATE_ORDERS = [
    [*UNAMBIGUOUS_DATES, "%y-%m-%d"],
    [f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in ("%y", "%Y")],
    [f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%y", "%Y")],
]


def to_seconds(contents: Contents, column: str, time_format: str | None) -> np.ndarray:
    """NaN where the time is blank. Only differences between times have a meaning."""
    cells, locate = contents.labels.pop(column), partial(contents.locate, column=column)
    if not (cells.dtype.is_numeric() or cells.dtype in (pl.Date, pl.Datetime, pl.Duration)):
        cells = cells.cast(pl.String).str.strip_chars(' \t\xa0"')
        cells = cells.set(cells.is_in([*BLANKS, *map(str.upper, BLANKS), "NaN", "NaT"]), None)
    if cells.dtype in (pl.Date, pl.Datetime):
        return _epoch(cells.cast(pl.Datetime) if cells.dtype == pl.Date else cells).to_numpy()
    if cells.dtype == pl.Duration:
        return (cells.dt.total_microseconds() / 1e6).to_numpy()
    if cells.dtype.is_numeric() and not time_format:
        return cells.cast(pl.Float64).to_numpy()
    text = cells.cast(pl.String)
    first = text.drop_nulls().head(1)
    if first.is_empty():
        return np.full(len(text), np.nan)
    if first.str.contains(CLOCK)[0]:
        return _from_clock(text, time_format, locate)
    if not time_format and is_number(first[0]) and not first.str.contains(r"^\d\d?\.\d\d?\.")[0]:
        return to_numbers(text, pl.Float64, contents.decimal, (), locate).to_numpy()
    return _from_dates(text, time_format, locate)


def _from_clock(text: pl.Series, time_format: str | None, locate: Locate) -> np.ndarray:
    first, second, third, fraction, half = text.str.extract_groups(CLOCK).struct.unnest()
    _refuse_unread(first, text, locate)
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
    past_midnight = (seconds.forward_fill().diff() < -0.9 * DAY).fill_null(False).cum_sum()
    return (seconds + past_midnight.cast(pl.Float64) * DAY).to_numpy()


def _from_dates(text: pl.Series, time_format: str | None, locate: Locate) -> np.ndarray:
    """Tries each order of day, month and year, and refuses to choose where the choice matters."""
    orders = [[date + time for date in dates for time in TIMES_OF_DAY] for dates in DATE_ORDERS]
    readings = [_parse(text, formats) for formats in ([[time_format]] if time_format else orders)]
    best = min(readings, key=pl.Series.null_count)
    _refuse_unread(best, text, locate)
    for other in readings:
        if other is not best and other.null_count() == best.null_count():
            shift = other - best
            if (differs := (shift - shift.drop_nulls()[0]).abs() > 1).any():
                row = differs.arg_true()[0]
                raise UserError(
                    f'{locate(row)}: cannot tell the day from the month in "{text[row]}". Add its '
                    'format to the spec, as in `time_format: "%d/%m/%Y %H:%M"` (day first).'
                )
    return best.to_numpy()


def _parse(text: pl.Series, formats: list[str]) -> pl.Series:
    """One column may need several formats: spreadsheets leave out midnight, or zero seconds."""

    def read(cells: pl.Series, pattern: str) -> pl.Series:
        seconds = _epoch(cells.str.to_datetime(pattern, time_unit="us", strict=False, cache=False))
        return seconds.set(seconds < YEAR_1900, None)  # %Y would read 07 as the year 7

    seconds = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    while len(unread := text.filter(seconds.is_null()).drop_nulls()):
        pattern = next((each for each in formats if read(unread[:1], each).count()), None)
        if pattern is None:
            break
        formats = [each for each in formats if each != pattern]
        seconds = seconds.fill_null(read(text, pattern))
    return seconds


def _epoch(dates: pl.Series) -> pl.Series:
    return dates.dt.epoch("us") / 1e6


def _refuse_unread(parsed: pl.Series, text: pl.Series, locate: Locate) -> None:
    if (unread := parsed.is_null() & text.is_not_null()).any():
        row = unread.arg_true()[0]
        raise UserError(
            f'{locate(row)}: cannot read "{text[row][:60]}" as a time. Fix the cell, or add the '
            'format to the spec, as in `time_format: "%d/%m/%Y %H:%M"`.'
        )
