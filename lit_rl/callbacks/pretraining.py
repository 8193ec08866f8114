"""The `pretrain` section of a config: it fits a log to the agent, pretrains, and hands over."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, cast, get_protocol_members

from lightning import Trainer

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.agents.saved_state import widened
from lit_rl.agents.starting import start_from
from lit_rl.callbacks import operator_data
from lit_rl.callbacks.base import BurstCallback, Turn
from lit_rl.callbacks.course import Course
from lit_rl.callbacks.methods import METHODS, default_method, phases_of
from lit_rl.callbacks.phases import Phase, Pupil
from lit_rl.callbacks.safeguard import Caution, Safeguard
from lit_rl.checkpoint import find_checkpoint, read_checkpoint
from lit_rl.envs.interface import Interface
from lit_rl.errors import (
    UserError,
    require,
    require_fraction,
    require_not_negative,
    require_positive,
)
from lit_rl.experience.stream import Burst
from lit_rl.logs import OperatorLog, check_trainable, find_problems, read_log

UPDATES = 6000
logger = logging.getLogger(__name__)


class Pretraining(BurstCallback):
    """Learns from an operator's log before the first step.

    Args:
        method: none, or A to F. Default with a log: F, or E for a DQN, or A if it has no rewards.
        log: A table, an .npz, a Minari dataset or a YAML spec.
        records: Use only the log's first transitions. A fifth of them is held out.
        updates: The length of each phase that does not give its own. Default: 6,000, or 0 for a
            policy that `init_from` brings from the same log. F's rehearsal takes a fifteenth.
        phases: Your own sequence of phases, in place of a method.
        log_share: Methods E and F: the log's share of each online batch, once it has settled in.
        first_noise: E and F: the noise at the handover, which then grows to `model.noise_scale`.
        settling_steps: E and F: how long both take, and how far back online replay reaches.
    """

    turn = Turn.PRETRAINING

    def __init__(
        self,
        method: str | None = None,
        log: str | None = None,
        records: int | None = None,
        updates: int | None = None,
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
        self.course: Course | None = None
        self._digest: str | None = None
        self._lengths: list[int] = []  # saved, since a phase may work its own out at some cost
        self._connected = False

    def connect(
        self, agent: OffPolicyAgent, init_from: str | None = None, resumed: Any = None
    ) -> None:
        """Read the log and give the agent its networks. Whatever does not fit is refused here."""
        self._connected, source = True, None
        if resumed:
            # With init_from, the plan came from that run and is not in the config.
            plan = resumed["callbacks"][self.state_key]["plan"]
            self.method, log, self.records, self.updates = plan
            self.log_path = self.log_path or log
            self._lengths = resumed["callbacks"][self.state_key].get("lengths", [])
        elif init_from:
            source = read_checkpoint(find_checkpoint(init_from))
            self._carry_on_from(source["history"])
        saved = resumed or source
        known = Interface(**saved["interface"]) if saved else None
        wrapper = saved and saved["history"].get("wrapper")
        if log := self._read_log(agent):
            self._choose_phases(agent, log)
            log = operator_data.with_past(log, agent, self.phases, known)
            wrapper = operator_data.wrapper_for(log, agent)
        if wrapper and agent.env.id:
            others = [x for x in agent.env.wrappers if operator_data.WRAPPER not in str(x)]
            agent.env.wrappers = [*others, wrapper]

        def adapt(interface: Interface | None) -> Interface:
            if log:
                interface = operator_data.fit_interface(log, interface, agent)
            assert interface
            if known and wrapper and not log:
                names = "observation_names", "action_names", "rules"
                interface = replace(interface, **{name: getattr(known, name) for name in names})
            # A run of format 1 took the pixels of an image inside a Dict for readings.
            sees = not known or known.images
            return interface if sees else replace(interface, images=[])

        agent.connect(adapt if log or agent.env.id else None)
        if log:
            self._plan(agent, log)
        if source:
            start_from(agent, source)
            if self.safeguard and self.course and not self.course.length:
                self.safeguard.past_operator = source["steps"] > 0
        if self.course:
            self._note_log(agent, self.course.train, resumed)
            agent.history["wrapper"] = wrapper
            if self.course.length:  # what an earlier rehearsal gained is about to be trained away
                agent.history.pop("rehearsal", None)
        elif agent.envs:
            agent.history = {key: value for key, value in agent.history.items() if key != "log"}

    def _carry_on_from(self, history: dict[str, Any]) -> None:
        """A policy that was cloned goes online under method E, which alone keeps what it cloned."""
        if "log" not in history or self.method not in (None, "E") or self.log_path or self.phases:
            return
        self.log_path, records = history["log"]
        self.method, self.updates, self.records = "E", self.updates or 0, self.records or records
        if Path(self.log_path).is_absolute() and not Path(self.log_path).exists():
            raise UserError(
                f"init_from was trained on {self.log_path}, which is gone, and method E keeps "
                "the log in its replay. Say where it is now: "
                "--pretrain.log LOG --pretrain.updates 0"
            )

    def _read_log(self, agent: OffPolicyAgent) -> OperatorLog | None:
        if self.method == "none":
            return None
        if not (self.method or self.log_path or self.phases):
            unused = "left out, unless pretrain.log is set"
            require(not self.records, "pretrain.records", self.records, unused)
            return None
        if not self.log_path:
            raise UserError(
                f"pretrain.method {self.method or '(phases)'} needs a log. Set pretrain.log."
            )
        if missing := sorted(get_protocol_members(Pupil) - {"interface", *dir(agent)}):
            raise UserError(f"To be pretrained, {type(agent).__name__} needs {', '.join(missing)}.")
        return self.read(self.log_path)

    def read(self, path: str) -> OperatorLog:
        log = read_log(path)
        check_trainable(log)
        for problem in find_problems(log):
            logger.warning("Warning: %s", problem)
        return log.head(self.records) if self.records else log

    @property
    def _usual(self) -> int:
        return UPDATES if self.updates is None else self.updates

    def _choose_phases(self, agent: OffPolicyAgent, log: OperatorLog) -> None:
        if not self.phases:
            self.method = self.method or default_method(log, agent)
            self.phases = phases_of(self.method, agent)
        due = [phase for phase in self.phases if Phase.length(phase, self._usual)]
        if log.rewards is None and any(phase.needs_rewards for phase in due):
            raise UserError(
                f"{log.source} has no rewards, so only pretrain.method A can learn from it. "
                "A spec can work out a reward from the columns."
            )
        for phase in self.phases:
            phase.meet(cast(Pupil, agent), log)

    def _plan(self, agent: OffPolicyAgent, log: OperatorLog) -> None:
        self._lengths = self._lengths or [phase.length(self._usual) for phase in self.phases]
        planned = list(zip(self.phases, self._lengths, strict=True))
        self._log, self._digest = log, log.digest()
        self.course = course = Course(agent, planned, log)
        if (last := self.phases[-1]).goes_online:
            returns = course.train.episode_returns()
            self.safeguard = Safeguard(agent, last, course.log, returns, self.caution)

    def _note_log(self, agent: OffPolicyAgent, train: OperatorLog, resumed: Any) -> None:
        """Save with the policy what it was trained on, so that it is judged on other data."""
        fingerprint = train.fingerprint()
        if resumed and not self._log.has_digest(resumed["callbacks"][self.state_key]["digest"]):
            raise UserError(
                f"{self.log_path} has changed since this run began, so it cannot resume."
            )
        seen = [known for known in agent.history.get("fingerprints", []) if known != fingerprint]
        obs = train.observations
        agent.history = agent.history | widened(agent.history, obs.min(0), obs.max(0))
        agent.history |= {
            "fingerprints": [*seen, fingerprint],
            "log": [str(self.log_path), self.records],
        }

    def setup(self, trainer: Trainer, agent: OffPolicyAgent, stage: str) -> None:
        if not self._connected:
            self.connect(agent)
        self.folder = Path(str(trainer.log_dir), "pretraining")
        if self.safeguard and self.safeguard not in (callbacks := trainer.callbacks):  # type: ignore[attr-defined]
            callbacks.append(self.safeguard)

    def on_train_start(self, trainer: Trainer, agent: OffPolicyAgent) -> None:
        if self.course:
            self.course.start(self.folder if trainer.is_global_zero and trainer.loggers else None)

    def after_burst(self, agent: OffPolicyAgent, burst: Burst) -> None:
        if self.course:
            self.course.after_burst()

    def teardown(self, *_: Any, **__: Any) -> None:
        if self.course and self.course.writer:
            self.course.writer.close()

    def state_dict(self) -> dict[str, Any]:
        if self.course and self.course.writer:
            self.course.writer.flush()
        plan = [self.method, self.log_path, self.records, self.updates]
        return {"digest": self._digest, "plan": plan, "lengths": self._lengths}
