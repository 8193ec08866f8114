"""What a handful of seeds does and does not show.

Not SciPy's: wherever that is installed, Lightning imports it, and every run starts 0.6 s later.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

RESAMPLES = 10_000
Statistic = Callable[[np.ndarray], np.ndarray]  # over the last axis


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # of the 95% bootstrap interval; one seed gives none
    high: float | None = None

    def columns(self, name: str) -> dict[str, Any]:
        columns = zip((name, f"{name}_low", f"{name}_high"), self, strict=True)
        return {column: value for column, value in columns if value is not None}


def mean(values: np.ndarray) -> np.ndarray:
    return values.mean(-1)


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """The mean without the lowest and the highest quarter (rounded down)."""
    cut = values.shape[-1] // 4
    return np.sort(values, -1)[..., cut : values.shape[-1] - cut].mean(-1)


def estimate(values: np.ndarray, statistic: Statistic) -> Estimate:
    return stratified(lambda tasks: statistic(tasks[0]), [values])


def stratified(statistic: Callable[..., np.ndarray], *sides: list[np.ndarray]) -> Estimate:
    """Each side has the runs of each task, and they are resampled within their task."""
    if any(len(runs) < 2 for side in sides for runs in side):
        return Estimate(float(statistic(*sides)))
    rng = np.random.default_rng(0)
    drawn = ([rng.choice(runs, (RESAMPLES, len(runs))) for runs in side] for side in sides)
    return _with_interval(statistic(*sides), statistic(*drawn))


def difference(values: np.ndarray, baseline: np.ndarray) -> tuple[Estimate, bool]:
    """The difference of the means, and whether it is more than noise.

    With few seeds a bootstrap interval is too narrow, so a permutation test must agree.
    """
    if min(len(values), len(baseline)) < 2:
        return Estimate(float(mean(values) - mean(baseline))), False
    rng = np.random.default_rng(0)
    ours, theirs = (mean(rng.choice(side, (RESAMPLES, len(side)))) for side in (values, baseline))
    gap = _with_interval(mean(values) - mean(baseline), ours - theirs)
    mixed = rng.permuted(np.tile(np.concatenate([values, baseline]), (RESAMPLES, 1)), axis=1)
    by_chance = mean(mixed[:, : len(values)]) - mean(mixed[:, len(values) :])
    rare = (abs(by_chance) >= abs(gap.value) * (1 - 1e-9)).mean() < 0.05
    return gap, bool(rare and not (gap.low or 0) <= 0 <= (gap.high or 0))


def _with_interval(value: np.ndarray, resampled: np.ndarray) -> Estimate:
    return Estimate(float(value), *np.quantile(resampled, [0.025, 0.975]).tolist())
