"""Between a machine's steps: when to probe, when to learn, and when to take a new policy."""

import logging
import time
from collections import Counter
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from lit_rl.agents.saved_state import passed_a_gate
from lit_rl.endings import Endings
from lit_rl.errors import UserError
from lit_rl.machines.controller import POLICY, Controller, describe
from lit_rl.machines.memory import FIRST, Memory
from lit_rl.machines.probing import Probing
from lit_rl.machines.shift import Shift
from lit_rl.plant.tape import Tape
from lit_rl.plant.watch import Watch
from lit_rl.policy.loading import Policy, policy_in
from lit_rl.worker import Worker
from lit_rl.workflows.learning.lesson import Lesson, Teacher

FIRST_LOOK = 20  # steps, by which a simulator has shown its pace
SHORTEST, LONGEST_PROBED = 500, 2000  # steps between two rounds
LOOK_EVERY, SLUMP_STEPS = 100, 200  # steps between looks for a change, and that must have been poor
FAR_AHEAD = 100  # times the pace of the spec's period, which no real machine keeps
logger = logging.getLogger(__name__)


class Schedule:
    """Rounds thin out as the steps add up, and start afresh when the plant changes."""

    saved = ("steps", "due", "is_behind", "in_doubt", "rounds", "updates")

    def __init__(
        self,
        shift: Shift,
        teacher: Teacher,
        policy: dict[str, Any],
        seed: int,
        simulated: bool | None,
    ) -> None:
        self.shift, self.teacher, self.policy, self.seed = shift, teacher, policy, seed
        self.memory, self.worker, self.simulated = Memory(shift.log), Worker(), simulated
        self.probing = Probing(shift.log, np.random.default_rng([seed, policy["steps"]]))
        self.steps, self.updates, self.due = 0, 0, SHORTEST
        self.rounds: list[dict[str, Any]] = []
        # No policy has passed the gate on the plant as it is now.
        self.is_behind = not passed_a_gate(policy["history"])
        self.in_doubt = False  # whether the plant has changed
        self.watch: Watch | None = None
        self._round: Future | None = None
        self._successor: tuple[Policy, dict[str, Any], int] | None = None
        self._began, self._rehearses, self._counted = 0.0, False, Counter[str]()

    def after_step(self, controller: Controller, endings: Endings) -> None:
        self.steps, controller.probing = self.steps + 1, self.probing
        self._began = self._began or time.monotonic()
        if controller.done:
            self.memory.add(controller.done)
        if self._successor:
            self._hand_over(controller)
        elif controller.steps.total() == FIRST_LOOK:
            self._notice_pace()
            self._start(rehearses=False)
        elif not self._round and controller.steps.total() > FIRST_LOOK:
            if self.memory.count >= self.due:
                self._settle_doubt()
                self._start(rehearses=True)
            elif not self.memory.count % LOOK_EVERY:
                self._look_for_a_change()
        if self._round and self.simulated:
            with endings.waiting():
                wait([self._round])
        if self._round and self._round.done():
            self._finish(controller)

    def _notice_pace(self) -> None:
        """Only a simulator that keeps its own clock can be left waiting."""
        allowed = (self.shift.period or 0) * FIRST_LOOK / FAR_AHEAD
        is_ahead = time.monotonic() - self._began < allowed
        wanted = is_ahead if self.simulated is None else self.simulated
        self.simulated = bool(wanted and self.shift.spec.clock)

    def _start(self, rehearses: bool) -> None:
        self._rehearses, seed = rehearses, (self.seed + len(self.rounds)) % 2**32
        given = self.policy, self.memory.state_dict(), seed, rehearses
        self._round = self.worker.start(self.teacher.teach, *given)

    def _finish(self, controller: Controller) -> None:
        assert self._round
        done, self._round = self._round, None
        if failure := done.exception():  # the machine goes on as it is
            self.worker.stop()
        lesson = Lesson(f"Learning failed: {describe(failure)}") if failure else done.result()
        self.watch, self.updates = lesson.watch, self.updates + lesson.updates
        # The policy in force does not know the new ground, but without it nothing is probed.
        lately, self._counted = controller.steps - self._counted, controller.steps.copy()
        if lesson.policy or (self._rehearses and 2 * lately[POLICY] < lately.total()):
            controller.guard.usual.widen(lesson.ranges or {})
        if lesson.policy:
            policy = policy_in(lesson.policy, self.teacher.source, self.teacher.allowed)
            self._successor, self.is_behind = (policy, lesson.policy, 0), False
        is_ahead = passed_a_gate((lesson.policy or self.policy)["history"])
        is_open = (self.is_behind or self.in_doubt) and not failure
        levers = self.shift.spec.actions if is_open else lesson.unshown
        self.probing.choose(levers if self.memory.count < FIRST or self.in_doubt else (), is_ahead)
        if self._rehearses:
            self.due = self.memory.count + self._gap()
        if self._rehearses or failure:
            self._note("new policy" if lesson.policy else "same policy", lesson.reason)

    def _gap(self) -> int:
        """Steps until the next round: fewer while waiting costs something."""
        gap = self.memory.count // 2 if self.is_behind else self.memory.count
        return max(SHORTEST, min(gap, LONGEST_PROBED) if self.probing.offsets else gap)

    def _hand_over(self, controller: Controller) -> None:
        """The new policy first watches, until it has the whole of its past."""
        assert self._successor
        policy, saved, watched = self._successor
        try:
            policy.step(controller.guard.rows[-1])
        except UserError:
            policy.reset()
            watched = -1
        self._successor = policy, saved, watched + 1
        if watched >= max(policy.past.depths):
            controller.policy, self.policy, self._successor = policy, saved, None

    def _look_for_a_change(self) -> None:
        # A better policy also takes the plant where the model errs, and that calls for nothing.
        if not self.in_doubt and self.memory.has_slumped(SLUMP_STEPS) and (how := self._change()):
            self.in_doubt, self.due = True, self.memory.count + SHORTEST
            self.probing.choose(self.shift.spec.actions, passed_a_gate(self.policy["history"]))
            self._note("plant may have changed", how)

    def _settle_doubt(self) -> None:
        """Rows are dropped only if the probes, on steps of their own, show the change too."""
        doubted, self.in_doubt = self.in_doubt, False
        if doubted and (how := self._change()):
            self.memory.forget_all_but(SHORTEST + LOOK_EVERY)
            self.is_behind = True
            self._note("plant changed", how)

    def _change(self) -> str | None:
        if self.watch and len(
            log := self.memory.after(self.shift.log, self.shift.policy.past, SHORTEST)
        ):
            return (name := self.watch.altered(Tape(log))) and f"{name} does not answer as it did."
        return None

    def _note(self, event: str, reason: str) -> None:
        probes = list(self.probing.offsets)
        self.rounds.append({"step": self.steps, "event": event, "reason": reason, "probes": probes})
        said = f" Probing {', '.join(probes)}." * bool(probes)
        logger.warning("Step %d: %s. %s%s", self.steps, event.capitalize(), reason, said)

    def state_dict(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in self.saved}
        return state | {"memory": self.memory.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in self.saved})
        self.memory.load_state_dict(state["memory"])
