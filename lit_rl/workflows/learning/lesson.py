"""One round of learning on a machine: method F anew, with the policy in force as its rival."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lightning import Trainer, seed_everything

from lit_rl.agents.saved_state import passed_a_gate, policy_state
from lit_rl.callbacks.phases import Clone
from lit_rl.callbacks.pretraining import UPDATES, Pretraining
from lit_rl.callbacks.rehearse import Rehearse
from lit_rl.callbacks.stopping import Stop
from lit_rl.logs import OperatorLog, read_log
from lit_rl.machines.memory import Memory
from lit_rl.machines.usual import Usual
from lit_rl.plant.gate import Gate
from lit_rl.plant.model import Controller
from lit_rl.plant.watch import FEWEST_FITTED, Watch
from lit_rl.policy.loading import policy_in
from lit_rl.users_code import import_named
from lit_rl.workflows.hardware import QUIET, quieten_lightning, tune_process

VENTURE = 0.25  # or a lever could never go further than the operator happened to take it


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
        quieten_lightning()
        seed_everything(seed, verbose=False)
        policy, logged = policy_in(saved, self.source, self.allowed), read_log(self.spec)
        (memory := Memory(logged)).load_state_dict(steps)
        if not len(log := memory.after(logged, policy.past)):
            return Lesson("No step had all its readings.", unshown=policy.past.levers)
        module, _, name = self.agent.rpartition(".")
        agent = getattr(import_named(module), name)(**self.settings)
        # A good policy would itself beat the rows that it made while it was probed.
        phase = _Challenge(
            Gate(Controller.of(policy), 0.5 * passed_a_gate(saved["history"]), VENTURE)
        )
        tune_process()
        if rehearses:
            self._train(agent, log, phase)
        else:
            phase.meet(agent, log)
        is_watched = not phase.obstacle and len(phase.judges.tape) >= FEWEST_FITTED
        outcome = phase.outcome or {}
        return Lesson(
            outcome.get("reason", ""),
            policy_state(agent) if outcome.get("improved") else None,
            policy.past.levers if phase.obstacle else tuple(phase.tests),
            Watch(phase.judges.plant) if is_watched else None,
            Usual(log).ranges,
            agent.updates,
        )

    def _train(self, agent: Any, log: OperatorLog, phase: Rehearse) -> None:
        # The clone is only where the rehearsal starts.
        phases = [Clone((UPDATES if self.updates is None else self.updates) // 4), phase]
        (course := _OnLog(log, self.spec, phases, self.updates)).connect(agent)
        if phase.is_possible:
            callbacks: list[Any] = [course, Stop(steps=0)]
            Trainer(accelerator="cpu", max_epochs=-1, callbacks=callbacks, **QUIET).fit(agent)


class _Challenge(Rehearse):
    peak_rate = 1e-3  # on so few rows the usual one can throw a policy far back

    def __init__(self, gate: Gate) -> None:
        super().__init__()
        self.gate = gate


class _OnLog(Pretraining):
    def __init__(self, log: OperatorLog, path: str, phases: list[Any], updates: int | None) -> None:
        super().__init__(log=path, updates=updates, phases=phases)
        self.given = log

    def read(self, path: str) -> OperatorLog:
        return self.given
