"""What a spec asks of a controller, beyond the log's columns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from lit_rl.logs.spec.formula import Formula


@dataclass(frozen=True)
class Task:
    reward: Formula | None = None
    derived: dict[str, Formula] = field(default_factory=dict)
    move_costs: dict[str, float] = field(default_factory=dict)
    limits: dict[str, tuple[float, float]] = field(default_factory=dict)  # on readings
    rules: dict[str, dict[str, Any]] = field(default_factory=dict)  # by lever, as plain data
    # Columns that the reward or a limit needs, and that are neither observations nor actions.
    further: dict[str, np.ndarray] = field(default_factory=dict)
    worded: frozenset[str] = frozenset()  # columns whose numbers stand for words

    @property
    def named(self) -> set[str]:
        """The columns that the reward or a limit depends on."""
        names = {*(self.reward.columns if self.reward else ()), *self.limits}
        for name, formula in reversed(self.derived.items()):
            if name in names:
                names |= set(formula.columns)
        return names

    @property
    def lever_memory(self) -> int:
        """How many of the levers' past positions it takes to keep to the rules."""
        needs = (own.get("min_hold", int("max_step" in own)) for own in self.rules.values())
        return max(needs, default=0)
