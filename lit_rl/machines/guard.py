"""Deciding at each step whether the policy may have the levers, and what is written."""

import math
from collections import Counter, deque
from statistics import fmean
from typing import NamedTuple

import torch

from lit_rl.logs import OperatorLog
from lit_rl.machines.usual import REWARD_STEPS, Usual
from lit_rl.machines.window import Row, Window
from lit_rl.past import Past
from lit_rl.policy.memory import first_state, next_state
from lit_rl.policy.rules import Rules

CALM = 30  # steps without a fault, after which the policy has the levers again
AHEAD = 5  # steps for which a reading's trend is carried on
TRAVEL = 3  # steps that a lever may take to get where it was sent
PLAY = 0.02  # of its range, by which it may miss that
NEAR_A_LIMIT = PAST_LIMIT, HEADING_PAST_LIMIT = "past its limit", "heading past its limit"
OUTSIDE_ONLY = "outside `only:`"
LATE_READ = "a read came late"
NO_READINGS = torch.zeros(1, 0)


class Fault(NamedTuple):
    kind: str
    column: str = ""

    def __str__(self) -> str:
        return f"{self.kind}: {self.column}" if self.column else self.kind


class Guard:
    def __init__(self, window: Window, log: OperatorLog) -> None:
        self.window, self.spec, self.usual = window, window.spec, Usual(log)
        spec, rules = window.spec, log.task.rules
        self.needed = list(dict.fromkeys([*spec.observations, *spec.limits, *spec.actions]))
        self.past = Past((), tuple(spec.actions), 0, max(1, log.task.lever_memory))
        limits = torch.tensor([lever.limits for lever in spec.actions.values()]).T
        self.rules = Rules(self.past, rules, *limits)
        values = {name: {"values": own["values"]} for name, own in rules.items() if "values" in own}
        self.settings = Rules(self.past, values, *limits)
        self.calm_needed = max(CALM, self.past.earlier_levers)
        self.calm = self.calm_needed
        self.rows: deque[Row] = deque(maxlen=AHEAD + 1)
        self.rewards: deque[float] = deque(maxlen=REWARD_STEPS)
        self.sent: deque[Row] = deque(maxlen=TRAVEL)  # lately, and where they stood before that
        self.still, self.distrusted = Counter[str](), set[str]()
        self.in_force: torch.Tensor | None = None  # the levers' past, which the rules go by

    @property
    def allows_policy(self) -> bool:
        return self.calm >= self.calm_needed

    def check(self, row: Row, reward: float) -> Fault | None:
        """Look at a new row. `reward` is the step's before it, if that was the policy's."""
        for name in self.usual.longest_still:
            is_same = bool(self.rows) and row[name] == self.rows[-1][name]
            self.still[name] = (self.still[name] + 1) * is_same
        frozen = [x for x, most in self.usual.longest_still.items() if self.still[x] > most]
        self.distrusted = {*frozen, *(name for name, x in row.items() if math.isnan(x))}
        self.rows.append(row)
        self.rewards.extend([reward] * (not math.isnan(reward)))
        if not (self.sent and self.allows_policy):  # otherwise they are where the policy sent them
            self._note_in_force({x: self._trusted(x) for x in self.spec.actions})
        fault = self._find_fault(row, frozen)
        self.calm += 1
        return fault

    def stand_down(self) -> None:
        self.calm = 0
        self.rewards.clear()
        self.sent.clear()

    def _find_fault(self, row: Row, frozen: list[str]) -> Fault | None:
        spec, usual = self.spec, self.usual
        for name in self.needed:
            if math.isnan(row[name]):
                return Fault("missing", name)
            if name in frozen:
                return Fault("frozen", name)
        for name, (low, high) in spec.limits.items():
            if not low <= row[name] <= high:
                return Fault(PAST_LIMIT, name)
            if (ahead := 2 * row[name] - self.rows[0][name]) < low or ahead > high:
                return Fault(HEADING_PAST_LIMIT, name)
        for name, (low, high) in usual.ranges.items():
            if not low <= row[name] <= high:
                return Fault("far from the log", name)
        for name, lever in spec.actions.items() if self.sent else ():
            lately, play = (
                [own[name] for own in self.sent],
                PLAY * (lever.limits[1] - lever.limits[0]),
            )
            if not min(lately) - play <= row[name] <= max(lately) + play:
                return Fault("not where it was sent", name)
        if spec.only and not abs(self.window.now(spec.only)) > 0:
            return Fault(OUTSIDE_ONLY)
        if len(self.rewards) == REWARD_STEPS and fmean(self.rewards) < usual.least_reward:
            return Fault("earning less than the operator")
        return None

    def within_rules(self, wish: Row) -> Row:
        """A lever may lag, so the rules also bind what is sent, beside what was sent before."""
        return self._held_to(self.rules, wish)

    def note_sent(self, levers: Row) -> None:
        if not self.sent:
            self.sent.append(self.rows[-1])
        self.sent.append(levers)
        self._note_in_force(levers)

    def fallback(self) -> Row:
        """A reading that cannot be trusted counts as its median in the log."""
        middle = self.usual.middle
        instead = {name: middle[name] for name in self.distrusted & middle.keys()}
        levers = {x: self.window.now(own, instead) for x, own in self.spec.fallback.items()}
        # What is still unknown, as after a gap, goes by the log as a whole.
        levers |= {x: self.window.now(self.spec.fallback[x], middle) for x in _unknown(levers)}
        return self._held_to(self.settings, levers | {x: middle[x] for x in _unknown(levers)})

    def _trusted(self, name: str) -> float:
        known = (row[name] for row in reversed(self.rows) if not math.isnan(row[name]))
        return next(known, self.usual.middle[name])

    def _note_in_force(self, levers: Row) -> None:
        now = self._as_tensor(levers)
        if self.in_force is None:
            self.in_force = first_state(self.past, NO_READINGS, now)
        self.in_force = next_state(self.past, self.in_force, now, NO_READINGS)

    def _held_to(self, rules: Rules, levers: Row) -> Row:
        with torch.inference_mode():
            allowed = rules.forward(self._as_tensor(levers), self.in_force)[0].numpy()  # type: ignore[arg-type]
        # By way of text, so that float32's 0.1 is the spec's.
        return {name: float(str(x)) for name, x in zip(self.past.levers, allowed, strict=True)}

    def _as_tensor(self, levers: Row) -> torch.Tensor:
        return torch.tensor([[levers[name] for name in self.past.levers]])


def _unknown(levers: Row) -> list[str]:
    return [name for name, value in levers.items() if math.isnan(value)]
