"""Seconds from dates as text, in any usual spelling."""

import re
from collections import Counter
from datetime import datetime
from functools import cache
from typing import cast
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.tables.cells import BLANKS, PADDING, Locate

DAY = 86400
GAP_IN_STEPS = 4.5  # so that three lost rows are not a gap, four are, and jitter decides nothing
YEAR_1899 = -2240524800
SAMPLE = 1000
UNREAD = np.inf
# polars is five times quicker where a fraction's length is fixed, so those come first.
TIMES_OF_DAY = [
    *(
        f"{join}%H:%M{rest}{zone}"
        for join in " T"
        for rest in (":%S", ":%S%.3f", ":%S%.6f", ":%S%.f", "")
        for zone in ("", "Z", "%#z", " %#z")
    ),
    " %I:%M:%S%.f %p",
    " %I:%M %p",
    "",
]
UNAMBIGUOUS_DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d-%b-%y", "%d-%b-%Y"]
UNAMBIGUOUS_DATES += ["%d %B %Y", "%B %d, %Y", "%B %d %Y"]
DATE_ORDERS = [
    [*UNAMBIGUOUS_DATES, "%y-%m-%d"],
    [f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in ("%y", "%Y")],
    [f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%y", "%Y")],
]
FORMATS = [[date + time for date in dates for time in TIMES_OF_DAY] for dates in DATE_ORDERS]
RESPELLINGS = {
    r"[\xa0\u202f]": " ",
    r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +": "",
    r"^(\w{3}) +(\d+) ([\d:]+)( \w+)? (\d{4})$": "$2 $1 $5 $3$4",
    r"^(\d{8}T\d\d)(\d\d)(\d\d)": "$1:$2:$3",
    r"\[.*\]$": "",
    r"(:\d\d),(\d)": "$1.$2",
    r"(\d), +(\d+:)": "$1 $2",
    r" *(?:UTC|GMT)([-+])(\d(?::\d\d)?)$": "${1}0$2",
    r" *(?:UTC|GMT)([-+])": "$1",
    r" ME(S?)Z$": " CE${1}T",
}
HOUR_24 = "([ T])24:00"
ZONE_NAME = r" \(?([A-Z]{3,5}|[A-Z]\w+/[\w/-]+|[A-Z][\w. ]+ Time)\)?$"


def from_dates(text: pl.Series, time_format: str | None, gap: float, locate: Locate) -> np.ndarray:
    """Tries each order of day, month and year, and refuses to choose where the choice matters.

    It does not where it only lengthens a pause that is above `gap` seconds, and ends an episode.
    """
    # polars would ignore a zone's name.
    orders = [[time_format.removesuffix("%Z").rstrip()]] if time_format else FORMATS
    sample = text.gather_every(1 + len(text) // SAMPLE)
    if sample.str.contains(r"^\d{4}").all():  # the year comes first
        orders = orders[:1]
    unread = [np.isinf(_parse(sample, formats)).sum() for formats in orders]
    readings = [_parse(text, x) for x, n in zip(orders, unread, strict=True) if n == min(unread)]
    best, *others = sorted(readings, key=_misfit) if len(readings) > 1 else readings
    refuse_unread(np.isinf(best), text, locate)
    for other in (x for x in others if _misfit(x) == _misfit(best)):
        order = np.argsort(best, kind="stable")
        ours, theirs = np.diff(best[order]), np.diff(other[order])
        pause = np.minimum(ours, theirs) > max(gap, _pause(best))
        if (differs := (np.abs(ours - theirs) > 1) & ~pause).any():
            row = int(order[differs.argmax() + 1])
            raise UserError(
                f'{locate(row)}: cannot tell the day from the month in "{text[row]}". Add its '
                'format to the spec, as in `time_format: "%d/%m/%Y %H:%M"` (day first).'
            )
    place = "".join(sample.str.extract(ZONE_NAME, 1).drop_nulls()[:1])
    return _in_utc(best, place) if "/" in place and place in available_timezones() else best


def is_date(cell: str) -> bool:
    return any(np.isfinite(_parse(pl.Series([cell]), dates)[0]) for dates in DATE_ORDERS)


def usual_step(times: np.ndarray) -> float:
    steps = np.abs(np.diff(times))
    return median(steps[steps > 0])


def median(steps: np.ndarray) -> float:
    """0 if there are none. NumPy is at its slowest where nearly all are equal, as steps are."""
    return cast(float, pl.Series(steps).median() or 0.0)


def refuse_unread(unread: np.ndarray, text: pl.Series, locate: Locate) -> None:
    if unread.any():
        row = int(unread.argmax())
        raise UserError(
            f'{locate(row)}: cannot read "{text[row][:60]}" as a time. Fix the cell, or add the '
            'format to the spec, as in `time_format: "%d/%m/%Y %H:%M"`.'
        )


def without_blanks(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars(PADDING)
    return text.set(text.str.to_lowercase().is_in(BLANKS), None)


def read_dates(cells: pl.Series, pattern: str) -> np.ndarray:
    """NaN where the pattern does not fit."""
    dates = pl.first().str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    seconds = dates.dt.epoch("us") / 1e6
    plausible = pl.when(pl.first() >= YEAR_1899).then(pl.first())  # %Y would read 07 as the year 7
    return (
        cells.to_frame().lazy().select(seconds).select(plausible).collect().to_series().to_numpy()
    )


def _in_utc(seconds: np.ndarray, place: str) -> np.ndarray:
    """A place such as Europe/Berlin does not say whether it is summer there."""
    local = pl.Series(np.round(seconds * 1e6), nan_to_null=True).cast(pl.Int64).cast(pl.Datetime)
    zoned = local.dt.replace_time_zone(place, ambiguous="earliest", non_existent="null")
    return zoned.dt.epoch("us").to_numpy() / 1e6


def _pause(times: np.ndarray) -> float:
    """A step that surely ends an episode, though each tag's clock may be a little off the next."""
    steps = np.abs(np.diff(times))
    return GAP_IN_STEPS * max(usual_step(times), steps[steps <= 3600].max(initial=0))


def _misfit(seconds: np.ndarray) -> tuple[int, int]:
    """With day and month swapped, a log that runs through midnight would leap by a month."""
    times = seconds[np.isfinite(seconds)]
    leaps = (np.abs(np.diff(times)) > pause).sum() if (pause := _pause(times)) < 4 * DAY else 0
    return int(np.isinf(seconds).sum()), int(leaps)


def _parse(text: pl.Series, formats: list[str]) -> np.ndarray:
    """One column may need several formats: spreadsheets leave out midnight, or zero seconds."""
    if (first := text.is_not_null().arg_max()) is None or text[first] is None:
        return np.full(len(text), np.nan)
    cell, signs = text[first : first + 1], set(text[first])
    likely = (x for x in formats if signs.issuperset(re.sub(r"%[-_#.:\d]*[\w+%]|\s", "", x)))
    if pattern := next((x for x in likely if not np.isnan(read_dates(cell, x)[0])), None):
        seconds = read_dates(text, pattern)
        if (left := np.isnan(seconds)).any():
            seconds = seconds.copy()
            seconds[left] = _parse(text.filter(left), formats)
        return seconds
    tidy, shift = _tidy(text, cell)
    if tidy[first] == text[first]:
        return np.where(text.is_null(), np.nan, UNREAD)
    return _parse(tidy, formats) + shift


def _tidy(text: pl.Series, cell: pl.Series) -> tuple[pl.Series, np.ndarray | float]:
    """Takes out one thing that keeps `cell` from being read, and gives the seconds it stood for."""
    if not without_blanks(cell).equals(cell):
        return without_blanks(text), 0
    for pattern, replacement in RESPELLINGS.items():
        if cell.str.contains(pattern)[0]:
            return text.str.replace(pattern, replacement), 0
    if cell.str.contains(HOUR_24)[0]:
        days = text.str.contains(HOUR_24).fill_null(False).to_numpy()
        return text.str.replace(HOUR_24, "${1}00:00"), days * float(DAY)
    if cell.str.contains(ZONE_NAME)[0]:
        zones = text.str.extract(ZONE_NAME, 1)
        if offsets := _offsets(frozenset(zones.drop_nulls().unique())):
            ahead = zones.replace_strict(offsets, default=0.0).to_numpy()
            return text.str.replace(ZONE_NAME, ""), -ahead
    return text, 0


@cache
def _offsets(names: frozenset[str]) -> dict[str, float]:
    """Seconds ahead of UTC, in the places that use the most of these names: CST is several.

    One name that is not known shifts all times alike, and does no harm. Two are not read.
    """
    votes: dict[str, Counter] = {name: Counter() for name in names}
    for place in map(ZoneInfo, sorted(available_timezones()) if names else ()):
        seasons = [datetime(2025, month, 15, tzinfo=place) for month in (1, 7)]
        used = {str(day.tzname()): day.utcoffset() for day in seasons if day.tzname() in names}
        for name, offset in used.items():
            votes[name][offset] += 1000 ** len(used)
    if not all(votes.values()):
        return dict.fromkeys(names, 0.0) if len(names) == 1 else {}
    return {name: count.most_common(1)[0][0].total_seconds() for name, count in votes.items()}
