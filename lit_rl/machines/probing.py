"""Small moves of the levers, made at random, which show a model what each lever does."""

from collections.abc import Iterable

import numpy as np

from lit_rl.logs import OperatorLog
from lit_rl.machines.window import Row

SPREAD = 0.5  # of a lever's deviation in the log
LEAST, MOST = 0.005, 0.05  # of its range
BOOST = 2.5
MEAN_STEPS = 5  # that a move lasts
SWITCHES = (
    0.1  # the share of the time that a lever with `values` is probed, since its moves are big
)


class Probing:
    """Adds to the policy's wish, so the guard holds the sum to the levers' rules."""

    def __init__(self, log: OperatorLog, rng: np.random.Generator) -> None:
        self.rng, self.sizes, self.shares = rng, dict[str, float](), dict[str, float]()
        limits = log.rows.limits or {}
        for name, deviation in zip(log.action_names, log.actions.std(0).tolist(), strict=True):
            (low, high), values = limits[name], log.action_values.get(name)
            size = np.clip(SPREAD * deviation, LEAST * (high - low), MOST * (high - low))
            self.sizes[name] = float(np.diff(sorted(values)).max(initial=0) if values else size)
            self.shares[name] = SWITCHES if values else 1.0
        # A swing that a lever cannot follow in one step delays the policy's own moves.
        rules = log.task.rules
        self.most = {x: rules.get(x, {}).get("max_step", np.inf) / 2 for x in log.action_names}
        self.offsets: Row = {}
        self.dials, self.boost = self.sizes.keys() - log.action_values.keys(), 1.0
        self.daring = 1.0

    def choose(self, levers: Iterable[str], is_ahead: bool = False) -> None:
        """A policy that `is_ahead` of its operator can spare more, and undoes a probe sooner."""
        self.offsets, self.boost = dict.fromkeys(levers, 0.0), BOOST if is_ahead else 1.0
        self.daring = 1.0

    def back_off(self) -> None:
        self.daring /= 2
        self.offsets = dict.fromkeys(self.offsets, 0.0)

    def __call__(self, wish: Row) -> Row:
        for name in self.offsets:
            renews, moves, up = self.rng.random(3) < (1 / MEAN_STEPS, self.shares[name], 0.5)
            if renews:
                size = self.sizes[name]
                if name in self.dials:
                    size = self.daring * min(size * self.boost, self.most[name])
                self.offsets[name] = float(moves) * (size if up else -size)
        return {name: x + self.offsets.get(name, 0) for name, x in wish.items()}
