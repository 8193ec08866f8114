"""Taking an agent through its phases on a log, each as one stage."""

from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import cast

from torch.utils.tensorboard import SummaryWriter

from lit_rl.agents import calibration
from lit_rl.agents.losses import LossOutput
from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.agents.stage import Stage
from lit_rl.callbacks.operator_data import as_source
from lit_rl.callbacks.phases import Phase, Pupil
from lit_rl.logs import OperatorLog
from lit_rl.policy.acting import acting

HELD_OUT_ROWS = 2000
ONLINE = Stage(pretrained=True)


def _rate(phase: Phase, start: int, length: int, updates: int) -> float | None:
    return phase.rate((updates - start) / length)


class Course:
    """Phases, each with its number of updates, and the part of the log that they learn from."""

    def __init__(
        self, agent: OffPolicyAgent, phases: list[tuple[Phase, int]], log: OperatorLog
    ) -> None:
        self.agent, self.pupil = agent, cast(Pupil, agent)
        self.train, held_out = log.split()
        last, _ = phases[-1]
        steps = agent.hparams.n_step if last.goes_online and not last.on_policy else 1
        self.log = as_source(self.train, agent, steps)
        self.held_out = len(held_out) and as_source(held_out, agent, steps).spread(HELD_OUT_ROWS)
        ends = list(accumulate(length for _, length in phases))
        self.length = ends[-1]
        self.phases = {
            Stage(
                f"{number}. {type(phase).__name__}",
                partial(phase.loss, self.pupil),
                tuple(phase.frozen(self.pupil)),
                self.log,
                offline=range(end - length, end),
                rate=partial(_rate, phase, end - length, length),
                traced=phase.traced,
            ): phase
            for number, ((phase, length), end) in enumerate(zip(phases, ends, strict=True), 1)
        }
        self.writer: SummaryWriter | None = None

    def start(self, folder: Path | None) -> None:
        """Curves go to a folder of their own, since they run against updates and not steps."""
        calibration.meet_log(self.agent, self.log)
        if folder and self.agent.updates < self.length:
            self.writer = SummaryWriter(str(folder), purge_step=self.agent.updates + 1)
        self._enter_stage()

    def _enter_stage(self) -> None:
        if outcomes := [phase.outcome for phase in self.phases.values() if phase.outcome]:
            self.agent.history = self.agent.history | {"rehearsal": outcomes[-1]}
        due = (stage for stage in self.phases if self.agent.updates in (stage.offline or ()))
        self.agent.enter(next(due, ONLINE))

    def after_burst(self) -> None:
        agent, stage = self.agent, self.agent.stage
        if stage.offline and stage in self.phases:
            self._log(stage)
            if agent.updates == stage.offline.stop:
                self.phases[stage].finish(self.pupil)
                agent.learner.forget_momentum()  # it was the old loss's
                self._enter_stage()

    def _log(self, stage: Stage) -> None:
        curves, pupil = self.agent.reporter.take_means(), self.pupil
        if self.held_out and stage.loss and stage.traced:
            with acting(self.agent.device):
                batch = self.held_out.to(self.agent.device)
                output = LossOutput.of(stage.loss(batch))
                error = pupil.action_error(pupil.perceive(batch.obs), batch.action).mean()
            measured = (output.metrics or {"loss/total": output.loss}) | {"action_error": error}
            curves |= {f"held_out/{key}": float(value) for key, value in measured.items()}
        if self.writer:
            for key, value in curves.items():
                self.writer.add_scalar(f"{stage.name}/{key}", value, self.agent.updates)
