"""One round of learning on a machine: method F anew, with the policy in force as its rival."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lightning import Trainer, seed_everything

from lit_rl.agents.saved_state import policy_state
from lit_rl.callbacks.phases import Clone
from lit_rl.callbacks.pretraining import UPDATES, Pretraining
from lit_rl.callbacks.rehearse import Rehearse
from lit_rl.callbacks.stopping import Stop
from lit_rl.logs import OperatorLog, read_log
from lit_rl.machines.memory import Memory
from lit_rl.machines.usual import Usual
from lit_rl.plant.model import Controller
from lit_rl.plant.watch import FEWEST_ROWS, Watch
from lit_rl.policy.loading import policy_in
from lit_rl.users_code import import_named
from lit_rl.workflows.hardware import tune_process

RATE = 1e-3  # on so few rows the usual one can throw a policy far back
VENTURE = 0.25  # or a lever could never go further than the operator happened to take it
QUIET = ("logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary")


def passed_a_gate(policy: dict[str, Any]) -> bool:
    return policy["history"].get("rehearsal", {}).get("improved", False)


class Lesson(NamedTuple):
    reason: str
    policy: dict[str, Any] | None = None  # as in a checkpoint, if it passed the gate
    unshown: tuple[str, ...] = ()  # the levers whose effect is still open
    watch: Watch | None = None
    ranges: dict[str, tuple[float, float]] | None = None  # of the readings, for the guard
    updates: int = 0


@dataclass(frozen=True)
class Teacher:
    """Plain values, which are sent to the process that learns."""

    spec: str
    agent: str  # the path of its class
    settings: dict[str, Any]
    updates: int | None
    source: Path  # the checkpoint that the run started from
    allowed: list[str]

    def teach(
        self, saved: dict[str, Any], steps: dict[str, Any], seed: int, rehearses: bool
    ) -> Lesson:
        """Unless it `rehearses`, it only finds what the data shows."""
        seed_everything(seed, verbose=False)
        policy, logged = policy_in(saved, self.source, self.allowed), read_log(self.spec)
        (memory := Memory(logged)).load_state_dict(steps)
        if not len(log := memory.after(logged, policy.past)):
            return Lesson("No step had all its readings.", unshown=policy.past.levers)
        module, _, name = self.agent.rpartition(".")
        agent, phase = getattr(import_named(module), name)(**self.settings), Rehearse()
        phase.rival, phase.peak_rate, phase.venture = Controller.of(policy), RATE, VENTURE
        # A good policy would itself beat the rows that it made while it was probed.
        phase.least_lead = 0.5 * passed_a_gate(saved)
        tune_process(agent, threads=1)
        # The clone is only where the rehearsal starts.
        phases = [Clone((UPDATES if self.updates is None else self.updates) // 4), phase]
        course = _OnLog(log, self.spec, phases, self.updates)
        phase.meet(agent, log)
        if rehearses and phase.is_possible:
            course.connect(agent)
            quiet: dict[str, Any] = dict.fromkeys(QUIET, False)
            callbacks: list[Any] = [course, Stop(steps=0)]
            Trainer(accelerator="cpu", max_epochs=-1, callbacks=callbacks, **quiet).fit(agent)
        judges, outcome = phase.judges, phase.outcome or {"improved": False, "reason": ""}
        is_watched = not judges.obstacle and len(judges.tape) >= FEWEST_ROWS
        return Lesson(
            outcome["reason"],
            policy_state(agent) if outcome["improved"] else None,
            policy.past.levers if judges.obstacle else tuple(phase.tests),
            Watch(judges.plant) if is_watched else None,
            Usual(log).ranges,
            agent.updates,
        )


class _OnLog(Pretraining):
    def __init__(self, log: OperatorLog, path: str, phases: list[Any], updates: int | None) -> None:
        super().__init__(log=path, updates=updates, phases=phases)
        self.given = log

    def read(self, path: str) -> OperatorLog:
        return self.given
