"""Putting signals that each have their own times onto common rows. Nothing is interpolated."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lit_rl.logs.rows import OUTAGE, Columns, changes
from lit_rl.logs.spec.spec import Spec
from lit_rl.logs.tables.dates import usual_step

NEW_ROW = 0.75  # steps from any other row, at which a sample gets a row of its own
EARLY = 0.1  # steps by which a held reading may come early: more would show a controller the future


class Samples(NamedTuple):
    times: np.ndarray
    values: np.ndarray

    def take(self, which: np.ndarray) -> Samples:
        return Samples(self.times[which], self.values[which])


def in_time_order(
    parts: list[Samples], name: str, when: Callable[[float], str], warnings: list[str]
) -> Samples:
    """One sample for each time. Exports may overlap, run backward or be shuffled."""
    samples = (
        parts[0] if len(parts) == 1 else Samples(*map(np.concatenate, zip(*parts, strict=True)))
    )
    if (samples.times[1:] > samples.times[:-1]).all() and not np.isnan(samples.times[:1]).any():
        return samples
    samples = samples.take(~np.isnan(samples.times))
    if len(samples.times) < 2:
        return samples
    run = np.cumsum(np.diff(samples.times, prepend=-np.inf) < 0)
    order = np.argsort(samples.times, kind="stable")
    samples = samples.take(order)
    copy = ~changes(samples.times) & ~changes(np.nan_to_num(samples.values, nan=-np.inf))
    (times, values), run = samples.take(~copy), run[order][~copy]
    switch = np.append(run[1:] != run[:-1], False)
    repeated = np.append(times[1:] == times[:-1], False)
    # Long runs that fall into one another are two stories of the same hours.
    mixed = switch if switch.sum() > 4 * (run.max() + 1) else switch & repeated
    if mixed.any():
        values = np.where(mixed | np.roll(mixed, 1), OUTAGE, values)
        warnings.append(
            f'{when(times[mixed][0])}: the clock of "{name}" passes these times twice with other '
            "values, which were dropped. Give `episode:` if it restarts, or export times in UTC."
        )
    elif repeated.any():
        warnings.append(f'{when(times[repeated][0])}: "{name}" has two values, and keeps the last.')
    return Samples(times, values).take(~repeated)


def align(
    series: dict[str, Samples], spec: Spec, period: float | None, lap: float
) -> tuple[np.ndarray, Columns]:
    """The rows' times, and each signal's value there. Times a `lap` apart are in other episodes.

    The reading with the most samples gives the rows. Other signals add a row where it lacks one,
    so that a hole is seen. Held signals add none, unless all are held.
    """
    logged = [name for name in series if name not in spec.hold]
    if not (readings := spec.sources_of(spec.observations)).intersection(logged):
        logged = list(series)
    logged.sort(
        key=lambda name: (name not in readings or name in spec.actions, -len(series[name].times))
    )
    rows = series[logged[0]].times
    usual = usual_step(rows)
    step = min(usual, period or usual)
    for name in logged[1:] if len(rows) else ():
        times = series[name].times
        if not np.array_equal(times, rows):
            far = np.abs(times - rows[_nearest(rows, times)]) > NEW_ROW * step
            if far.any():
                rows = np.union1d(rows, _thinned(times[far], step))

    def on_rows(name: str, samples: Samples) -> np.ndarray:
        if np.array_equal(samples.times, rows):
            return samples.values
        held = name in spec.hold
        times, values = samples.take(~np.isnan(samples.values)) if held else samples
        if not (len(times) and len(rows)):
            return np.full(len(rows), np.nan, values.dtype)
        chosen = _nearest(times, rows)
        ahead = times[chosen] - rows
        if held:  # each value on its first row only: `hold` carries it, and stops at a gap
            chosen -= ahead > step * (0.5 if name in spec.actions else EARLY)
            fits = (chosen >= 0) & changes(chosen)
        else:
            fits = np.abs(ahead) <= max(usual, period or 0) / 2
        if np.isfinite(lap):
            fits &= times[chosen] // lap == rows // lap
        return np.where(fits, values[chosen], np.nan)

    return rows, {name: on_rows(name, samples) for name, samples in series.items()}


def _nearest(ordered: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each time, the index of the nearest in `ordered`; of two as near, the earlier."""
    return np.searchsorted((ordered[1:] + ordered[:-1]) / 2, times)


def _thinned(times: np.ndarray, step: float) -> np.ndarray:
    return times[changes(np.floor((times - times[0]) / step + 0.5))] if step else times
