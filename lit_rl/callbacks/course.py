"""Taking an agent through its phases on a log, a burst at a time."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from lit_rl.agents import calibration
from lit_rl.agents.naf import NAF
from lit_rl.agents.reward_units import Tally, warn_of_a_spike
from lit_rl.callbacks.phases import Phase
from lit_rl.logs import OperatorLog
from lit_rl.replay.batch import Batch
from lit_rl.replay.log_replay import LogReplay

BURST_UPDATES = 250
HELD_OUT_ROWS = 2000
CALIBRATION_ROWS = 100_000


class Course:
    """Phases, each with its number of updates, and the part of the log that they learn from."""

    def __init__(self, agent: NAF, phases: list[tuple[Phase, int]], log: OperatorLog) -> None:
        self.agent, self.phases = agent, phases
        self.train, held_out = log.split()
        self.replay = LogReplay(self.train, agent.hparams.gamma)
        self.held_out = LogReplay(held_out, agent.hparams.gamma).spread(HELD_OUT_ROWS)
        self.done = 0  # updates, over all phases
        self.writer: SummaryWriter | None = None

    @property
    def length(self) -> int:
        return sum(length for _, length in self.phases)

    def start(self, folder: Path | None) -> None:
        """Curves go to a folder of their own, since they run against updates and not steps."""
        if (rewards := self.train.rewards) is not None:
            self.agent.units.logged = Tally.of(rewards, rewards, self.train.terminated)
            warn_of_a_spike(rewards)
        if not self.agent.calibrated:
            calibration.calibrate(self.agent, self.replay.spread(CALIBRATION_ROWS))
        elif not self.agent.updates:  # from another run
            calibration.refit_rewards(self.agent)
        if folder and self.done < self.length:
            self.writer = SummaryWriter(str(folder), purge_step=self.done + 1)
        self._enter_phase()

    def _enter_phase(self) -> None:
        agent, into = self.agent, self.done
        for number, (phase, length) in enumerate(self.phases, 1):
            if into < length:
                self._running = phase
                agent.phase = f"{number}. {type(phase).__name__}", into, length
                agent.objective, agent.frozen = partial(phase.loss, agent), phase.frozen(agent)
                return
            into -= length
        agent.phase, agent.objective, agent.frozen, agent.pretrained = None, None, [], True

    def batches(self) -> Iterator[Batch]:
        agent = self.agent
        assert agent.phase
        name, into, length = agent.phase
        before = self.done
        for _ in range(min(length - into, BURST_UPDATES - into % BURST_UPDATES)):
            yield self.replay.sample(agent.hparams["batch_size"], agent.rng)
            self.done += 1
            if agent.wants_pause():
                break
        agent.phase = name, into + self.done - before, length

    def after_burst(self) -> None:
        assert self.agent.phase
        name, into, length = self.agent.phase
        self._log(name)
        if into == length:
            self._running.finish(self.agent)
            self.agent.update.forget_momentum()  # it was the old loss's
            self._enter_phase()

    def _log(self, name: str) -> None:
        agent = self.agent
        curves = agent.take_tracked()
        if len(self.held_out.obs):
            with agent.acting():
                batch = self.held_out.to(agent.device)
                self._running.loss(agent, batch)
                error = agent.action_error(agent.scaler(batch.obs), batch.action).mean()
                agent.track("action_error", error)
                curves |= {f"held_out/{key}": value for key, value in agent.take_tracked().items()}
        if self.writer:
            for key, value in curves.items():
                self.writer.add_scalar(f"{name}/{key}", value, self.done)
