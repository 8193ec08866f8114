"""Runs a method's phases on an operator's log, inside `fit`, and then hands over."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

from lightning import Trainer
from torch.utils.tensorboard import SummaryWriter

from lit_rl.agents.naf import NAF
from lit_rl.agents.off_policy import OffPolicyAgent, widened
from lit_rl.agents.policy import start_from
from lit_rl.agents.updates import require_traceable
from lit_rl.callbacks import operator_data
from lit_rl.callbacks.base import BurstCallback
from lit_rl.callbacks.phases import METHODS, Improve, Phase
from lit_rl.callbacks.safeguard import Caution, Safeguard
from lit_rl.checkpoint import find_checkpoint, read_checkpoint
from lit_rl.errors import (
    UserError,
    require,
    require_fraction,
    require_not_negative,
    require_positive,
)
from lit_rl.experience.stream import Burst
from lit_rl.logs import check_trainable, find_problems, read_log
from lit_rl.replay.batch import Batch
from lit_rl.replay.log_replay import LogReplay

BURST_UPDATES = 250
HELD_OUT_ROWS = 2000
CALIBRATION_ROWS = 100_000
logger = logging.getLogger(__name__)


class Pretraining(BurstCallback):
    """Learns from an operator's log before the first step.

    Args:
        method: none, A, B, C, D or E. Default with a log: E, or A if it has no rewards.
        log: A table, an .npz, a Minari dataset or a YAML spec.
        records: Use only the log's first transitions. A fifth of them is held out.
        updates: The length of each phase that does not give its own.
        phases: Your own sequence of phases, in place of a method.
        log_share: Method E: the log's share of each online batch, once it has settled in.
        first_noise: Method E: the noise at the handover, which then grows to `model.noise_scale`.
        settling_steps: Method E: how long both take, and how far back online replay reaches.
    """

    def __init__(
        self,
        method: str | None = None,
        log: str | None = None,
        records: int | None = None,
        updates: int = 6000,
        phases: list[Phase] | None = None,
        log_share: float = 0.05,
        first_noise: float = 0.1,
        settling_steps: int = 4000,
    ) -> None:
        if method is not None:
            method = {name.lower(): name for name in METHODS}.get(method.lower(), method)
            require(method in METHODS, "pretrain.method", method, f"one of {', '.join(METHODS)}")
            require(phases is None, "pretrain.method", method, "left out when phases are given")
        require_positive("pretrain", records=records, settling_steps=settling_steps)
        require_fraction("pretrain", log_share=log_share)
        require_not_negative("pretrain", updates=updates, first_noise=first_noise)
        self.method, self.log_path, self.records = method, log, records
        self.updates, self.phases = updates, phases or []
        self.caution = Caution(log_share, first_noise, settling_steps)
        self.safeguard: Safeguard | None = None
        self.done = 0  # offline updates, over all phases
        self._running_until = 0  # the count at which the running phase ends
        self._connected = False
        self._digest: str | None = None
        self._writer: SummaryWriter | None = None

    def connect(
        self, agent: OffPolicyAgent, init_from: str | None = None, resumed: Any = None
    ) -> None:
        """Read the log and give the agent its networks. Whatever does not fit is refused here."""
        self._connected = True
        source = None
        if resumed:
            # With init_from, the plan came from that run and is not in the config.
            self.method, log, self.records, self.updates = resumed["callbacks"][self.state_key][
                "plan"
            ]
            self.log_path = self.log_path or log
        elif init_from:
            source = read_checkpoint(find_checkpoint(init_from))
            self._carry_on_from(source["history"])
        if self.method == "none" or not (self.method or self.log_path or self.phases):
            require(
                self.method == "none" or not self.records,
                "pretrain.records",
                self.records,
                "left out, unless pretrain.log is set",
            )
            agent.connect()
        else:
            self._connect_to_log(agent)
        if source:
            start_from(agent, source)
            if self.safeguard and not any(self._lengths):
                self.safeguard.past_operator = source["steps"] > 0
        if self.phases:
            self._note_log(agent, resumed)
        elif agent.envs:
            agent.history = {key: value for key, value in agent.history.items() if key != "log"}

    def _carry_on_from(self, history: dict[str, Any]) -> None:
        """A policy that was cloned goes online under method E, which alone keeps what it cloned."""
        if "log" not in history or self.method not in (None, "E") or self.log_path or self.phases:
            return
        self.method, self.updates = "E", 0
        self.log_path, self.records = history["log"]
        if Path(self.log_path).is_absolute() and not Path(self.log_path).exists():
            raise UserError(
                f"init_from was trained on {self.log_path}, which is gone, and method E keeps "
                "the log in its replay. Say where it is now: "
                "--pretrain.log LOG --pretrain.updates 0"
            )

    def _connect_to_log(self, agent: OffPolicyAgent) -> None:
        if not self.log_path:
            raise UserError(
                f"pretrain.method {self.method or '(phases)'} needs a log. Set pretrain.log."
            )
        if not isinstance(agent, NAF):
            raise UserError(f"Only NAF can be pretrained on a log, not {type(agent).__name__}.")
        log = read_log(self.log_path)
        check_trainable(log)
        for problem in find_problems(log):
            logger.warning("Warning: %s", problem)
        if self.records:
            log = log.head(self.records)
        if not self.phases:
            self.method = self.method or ("A" if log.rewards is None else "E")
            self.phases = list(METHODS[self.method])
        planned = zip(self.phases, self._lengths, strict=True)
        if log.rewards is None and any(phase.needs_rewards and length for phase, length in planned):
            raise UserError(
                f"{log.source} has no rewards, so only pretrain.method A can learn from it. "
                "A spec can work out a reward from the columns."
            )
        if agent.hparams.compile:
            for phase in self.phases:
                require_traceable(phase)
        safeguarded = isinstance(self.phases[-1], Improve)
        if safeguarded:
            # Old actions would hold μ where it was, and later noise would blur an action's merit.
            agent.replay_window, agent.n_step = self.caution.settling_steps, 1
        agent.connect(None if agent.env.id else operator_data.interface_of(log))
        if agent.env.id:
            operator_data.check_columns(log, agent.interface, agent.env.id)
            operator_data.check_limits(log, agent.interface, agent.env.id)
            agent.interface = operator_data.with_names(agent.interface, log)
        self._digest = log.digest()
        self._train, held_out = log.split()
        self.replay = LogReplay(self._train, agent.hparams.gamma)
        self.held_out = LogReplay(held_out, agent.hparams.gamma).spread(HELD_OUT_ROWS)
        if safeguarded:
            returns = self._train.episode_returns()
            self.safeguard = Safeguard(
                agent, cast(Improve, self.phases[-1]), self.replay, returns, self.caution
            )

    def _note_log(self, agent: OffPolicyAgent, resumed: Any) -> None:
        """Save with the policy what it was trained on, so that it is judged on other data."""
        fingerprint = self._train.fingerprint()
        if resumed and self._digest != resumed["callbacks"][self.state_key]["digest"]:
            raise UserError(
                f"{self.log_path} has changed since this run began, so it cannot resume."
            )
        seen = [known for known in agent.history.get("fingerprints", []) if known != fingerprint]
        obs = self._train.observations
        agent.history = agent.history | widened(agent.history, obs.min(0), obs.max(0))
        agent.history |= {
            "fingerprints": [*seen, fingerprint],
            "log": [str(self.log_path), self.records],
        }

    @property
    def _lengths(self) -> list[int]:
        return [self.updates if phase.updates is None else phase.updates for phase in self.phases]

    def _position(self) -> tuple[int, int] | None:
        """Which phase is running and how far it has got; None after the last."""
        into = self.done
        for number, length in enumerate(self._lengths):
            if into < length:
                return number, into
            into -= length
        return None

    def setup(self, trainer: Trainer, agent: Any, stage: str) -> None:
        if not self._connected:
            self.connect(agent)
        self.folder = Path(str(trainer.log_dir), "pretraining")

    def on_train_start(self, trainer: Trainer, agent: Any) -> None:
        if not self.phases:
            return
        if not agent.calibrated:
            agent.calibrate_on(self.replay.spread(CALIBRATION_ROWS))
        if self._position() and trainer.is_global_zero and trainer.loggers:
            # Its own folder, since these curves run against updates and not steps.
            self._writer = SummaryWriter(str(self.folder), purge_step=self.done + 1)
        self._enter_phase(agent)

    def _enter_phase(self, agent: NAF) -> None:
        if position := self._position():
            number, into = position
            phase = self.phases[number]
            agent.phase = f"{number + 1}. {type(phase).__name__}", into, self._lengths[number]
            if self._running_until != (until := sum(self._lengths[: number + 1])):
                self._running, self._running_until = phase, until
                agent.objective, agent.frozen = partial(phase.loss, agent), phase.frozen(agent)
            return
        agent.phase, agent.objective, agent.frozen, agent.pretrained = None, None, [], True
        if self.safeguard:
            self.safeguard.take_over()

    def before_burst(self, agent: Any, burst: Burst) -> None:
        if agent.phase:
            _name, into, length = agent.phase
            burst.batches = self._batches(
                agent, min(length - into, BURST_UPDATES - into % BURST_UPDATES)
            )

    def _batches(self, agent: NAF, count: int) -> Iterator[Batch]:
        for _ in range(count):
            yield self.replay.sample(agent.hparams["batch_size"], agent.rng)
            self.done += 1
            if agent.wants_pause():
                return

    def after_burst(self, agent: Any, burst: Burst) -> None:
        if not agent.phase:
            if self.safeguard:
                self.safeguard.watch(burst.episodes)
            return
        self._log_phase(agent, agent.phase[0], self._running)
        if self.done == self._running_until:
            self._running.finish(agent)
            agent.update.forget_momentum()  # it was the old loss's
        self._enter_phase(agent)

    def _log_phase(self, agent: NAF, name: str, phase: Phase) -> None:
        curves = agent.take_tracked()
        if len(self.held_out.obs):
            with agent.acting():
                batch = self.held_out.to(agent.device)
                phase.loss(agent, batch)
                error = agent.action_error(agent.scaler(batch.obs), batch.action).mean()
                agent.track("action_error", error)
                curves |= {f"held_out/{key}": value for key, value in agent.take_tracked().items()}
        if self._writer:
            for key, value in curves.items():
                self._writer.add_scalar(f"{name}/{key}", value, self.done)

    def teardown(self, *_: Any, **__: Any) -> None:
        if self._writer:
            self._writer.close()

    def state_dict(self) -> dict[str, Any]:
        if self._writer:
            self._writer.flush()
        return {
            "done": self.done,
            "digest": self._digest,
            "plan": [self.method, self.log_path, self.records, self.updates],
            "safeguard": self.safeguard and self.safeguard.state_dict(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.done = state_dict["done"]
        if self.safeguard:
            self.safeguard.load_state_dict(state_dict["safeguard"])
