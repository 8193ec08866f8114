"""What is usual in a log, by which the guard tells what is not."""

import math

import numpy as np

from lit_rl.logs import OperatorLog
from lit_rl.logs.rows import changes

FAR = 0.25  # of a reading's range
REWARD_STEPS = 60
SAMPLE_ROWS = 1_000_000


class Usual:
    def __init__(self, log: OperatorLog) -> None:
        log, rows = log.select(slice(-SAMPLE_ROWS, None)), log.rows
        self.middle, self.ranges, self.longest_still = {}, {}, {}
        for name, column in (rows.observations | log.task.further | rows.actions).items():
            if not len(values := (own := column[log.index])[np.isfinite(own)]):
                continue
            low, self.middle[name], high = np.quantile(
                values, [1e-4, 0.5, 1 - 1e-4], method="nearest"
            ).tolist()
            if name in rows.observations and name not in log.task.worded:
                slack = FAR * (high - low) or 0.01 * abs(high)
                self.ranges[name] = low - slack, high + slack
            if name not in rows.actions:
                moves = np.flatnonzero(changes(values))
                still = np.diff(moves, append=len(values)).max()
                # A set point may rest for ever. So may whatever seldom moved.
                self.longest_still[name] = (
                    2 * still + 2 if len(moves) > len(values) / 10 else math.inf
                )
        self.reward, self.least_reward = math.nan, -math.inf
        if log.rewards is not None:
            self.reward = float(log.rewards.mean(dtype=float))
            if len(log) >= 5 * REWARD_STEPS:
                totals = np.cumsum(log.rewards, dtype=float)
                means = (totals[REWARD_STEPS:] - totals[:-REWARD_STEPS]) / REWARD_STEPS
                self.least_reward = float(np.quantile(means, 0.005))

    def widen(self, ranges: dict[str, tuple[float, float]]) -> None:
        """By those of steps that a model has since been fitted to."""
        for name, (low, high) in ranges.items():
            self.ranges[name] = min(low, self.ranges[name][0]), max(high, self.ranges[name][1])
