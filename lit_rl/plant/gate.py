"""Whether a rehearsed policy may replace the one before it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lit_rl.plant.forecast import LIMIT_TOLERANCE, Judges, Trial
from lit_rl.plant.model import Controller


class Ruling(NamedTuple):
    passes: bool
    reason: str


@dataclass(frozen=True)
class Gate:
    """By default it is held against the clone, by the interval that a forecast would give."""

    in_force: Controller | None = None  # on a machine, the policy to beat instead
    least_lead: float = 0.0  # over its rival, in margins, if it clearly beats the log's own actions
    venture: float = 0.0  # how far a lever may go beyond its range in the log, as a share of that

    def rule(self, judges: Judges, policy: Controller, clone: Controller) -> Ruling:
        compare: Callable[[Trial, Trial], tuple[float, float]] = judges.gain
        rival, name = clone, "the clone"
        if self.in_force:
            compare, rival, name = judges.lead, self.in_force, "the policy in force"
        ours, theirs = judges.try_out(policy), judges.try_out(rival)
        if strays := judges.strays(ours, self.venture):
            return Ruling(False, strays)
        gain, margin = compare(ours, theirs)
        over_operator, its_margin = compare(ours, judges.operator)
        figure = (
            f"{over_operator:+.3g} ± {its_margin:.2g} for each step beside the operator, and "
            f"{gain:+.3g} ± {margin:.2g} beside {name}"
        )
        if not (gain > margin or (gain > self.least_lead * margin and over_operator > its_margin)):
            return Ruling(False, f"In new models the gain is not clear: {figure}.")
        past, *allowed = map(judges.time_past_limits, (ours, theirs, judges.operator))
        if past > max(allowed) + LIMIT_TOLERANCE:
            reason = f"The rehearsed policy is past a limit for {past:.2%} of the time."
            return Ruling(False, reason)
        return Ruling(True, f"New models put the gain at {figure}.")
