"""One step on a machine: read, ask the policy, ask the guard, write, and record."""

import logging
import math
from collections import Counter
from typing import Any, NamedTuple

from lit_rl.errors import UserError
from lit_rl.machines.connection import Connection
from lit_rl.machines.guard import LATE_READ, NEAR_A_LIMIT, OUTSIDE_ONLY, Fault, Guard
from lit_rl.machines.probing import Probing
from lit_rl.machines.record import Record
from lit_rl.machines.window import Row
from lit_rl.policy.loading import Policy

POLICY, FALLBACK, OPERATOR = "policy", "fallback", "operator"
LAST_TRIES = 3
MISLEADING = (LATE_READ, OUTSIDE_ONLY)
logger = logging.getLogger(__name__)


class Step(NamedTuple):
    """One that is over, with the levers as they really were."""

    row: Row
    reward: float
    follows: bool  # the step before it, with no tick missed and no readings that mislead


class Controller:
    """Unless it `controls`, it writes nothing."""

    def __init__(
        self, policy: Policy, guard: Guard, connection: Connection, record: Record, controls: bool
    ) -> None:
        self.policy, self.guard, self.window = policy, guard, guard.window
        self.connection, self.record, self.controls = connection, record, controls
        self.steps, self.faults = Counter[str](), Counter[str]()  # by who was in charge, and cause
        self.rewards, self.rewarded = Counter[str](), Counter[str]()
        self.distances, self.compared = Counter[str](), 0  # between the policy and what was done
        self.in_charge, self.cause = "", ""
        self._open: tuple[float, Row, str] | None = None  # a row that waits for its outcome
        self._follows = self._misled = False
        self.done: Step | None = None  # the latest
        self.probing: Probing | None = None

    def step(self, time: float, read: dict[str, Any], fault: Fault | None, follows: bool) -> None:
        """`fault` is what went wrong in reading, and `follows` says that no tick was missed."""
        row, before = self.window.add(read), self.in_charge
        reward = self.window.last_reward() if before else math.nan
        found = self.guard.check(row, reward if before == POLICY else math.nan)
        wish, failure = self._ask_policy(row)
        if found and found.kind in NEAR_A_LIMIT and self.guard.allows_policy and self.probing:
            self.probing.back_off()
        if fault := fault or found or failure:
            self.guard.stand_down()
        if not self.controls:
            self.in_charge = OPERATOR
        elif self.guard.allows_policy:
            tried = self.probing(wish) if self.probing else wish
            self.in_charge, levers = POLICY, self.guard.within_rules(tried)
            self.guard.note_sent(levers)
            if fault := self._write(levers):
                self.guard.stand_down()
        if self.controls and not self.guard.allows_policy:
            self.in_charge, refused = FALLBACK, self._write(self.guard.fallback())
            if fault := fault or refused:
                self.guard.stand_down()
        self.done = Step(self.window.row(-2), reward, self._follows) if before else None
        self._account(before, reward, fault)
        misleads = bool(self.guard.distrusted or (fault and fault.kind in MISLEADING))
        self._follows, self._misled = follows and not (misleads or self._misled), misleads
        self._open = time, wish, self.in_charge + (f" ({fault})" if fault else "")

    def status(self) -> str:
        row, wish = self.window.row(-1), self._open[1] if self._open else {}
        levers = [
            f"{name} {row[name]:.4g}"
            + f" (policy {wish.get(name, math.nan):.4g})" * (self.in_charge != POLICY)
            for name in self.guard.past.levers
        ]
        return ", ".join([self.in_charge, *filter(None, [self.cause]), *levers])

    def finish(self) -> None:
        """Leaves the levers to the fallback, however the run ended."""
        try:
            if self.controls and self.guard.rows:
                for _ in range(LAST_TRIES):
                    if not (refused := self._write(self.guard.fallback())):
                        break
                else:
                    raise UserError(f"The fallback could not be written at the end ({refused}).")
        finally:
            if self._open:
                time, wish, in_charge = self._open
                self.record.add(time, self.window.row(-1), wish, in_charge)

    def _ask_policy(self, row: Row) -> tuple[Row, Fault | None]:
        """Also under the fallback, so that its past is whole when it takes over."""
        try:
            return self.policy.step(row), None
        except UserError as error:
            self.policy.reset()
            return {}, Fault("the policy has no answer", str(error))

    def _write(self, levers: Row) -> Fault | None:
        try:
            self.connection.write(dict(levers))
        except Exception as error:
            self.window.set(dict.fromkeys(levers, math.nan))
            return Fault("a write failed", describe(error))
        self.window.set(levers)
        return None

    def _account(self, before: str, reward: float, fault: Fault | None) -> None:
        """Only once the levers are set, which must not wait for a disk."""
        self.steps[self.in_charge] += 1
        if not math.isnan(reward):
            self.rewards[before] += reward  # type: ignore[assignment]
            self.rewarded[before] += 1
        if self._open and self.done:
            (time, wish, in_charge), done, self._open = self._open, self.done.row, None
            if wish and not any(math.isnan(done[name]) for name in wish):
                self.distances.update({x: abs(wish[x] - done[x]) for x in wish})
                self.compared += 1
            self.record.add(time, done, wish, in_charge)
        cause = str(fault or "")
        if fault and cause != self.cause:
            self.faults[fault.kind] += 1
            does = (
                "The fallback has the levers" if self.controls else "The fallback would take over"
            )
            logger.warning("Step %d: %s (%s).", self.steps.total(), does, cause)
        elif (before, self.in_charge) == (FALLBACK, POLICY):
            logger.warning("Step %d: The policy has the levers again.", self.steps.total())
        self.cause = "" if self.guard.allows_policy else cause or self.cause


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__} {error}".split())
