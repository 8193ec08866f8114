"""Method F's own phase: improving the clone in a model of the plant, behind a gate."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from lit_rl.agents.continuous import ContinuousAgent
from lit_rl.agents.losses import LossOutput
from lit_rl.callbacks.phases import Phase
from lit_rl.errors import require
from lit_rl.logs import OperatorLog
from lit_rl.plant.forecast import Judges
from lit_rl.plant.gate import Gate, Ruling
from lit_rl.plant.history import History, find_history
from lit_rl.plant.model import Controller, Plant, obstacle
from lit_rl.plant.rehearsal import Rehearsal
from lit_rl.plant.responses import step_responses
from lit_rl.plant.tape import Tape
from lit_rl.replay.batch import Batch

MEMBERS = 3
WORTH_REMEMBERING = 0.02  # of the variance of a reading's change
MOST_EARLIER_READINGS = 12


class Rehearse(Phase):
    """μ learns in the model, while its target stays the clone. The gate then picks one of them."""

    share = 1 / 15
    traced = False
    peak_rate = 3e-3
    gate = Gate()

    def meet(self, agent: ContinuousAgent, log: OperatorLog) -> None:
        needs = "E, since F needs NAF or TD3"
        require(isinstance(agent, ContinuousAgent), "pretrain.method", "F", needs)
        self.agent, self.log = agent, log
        self.train, self.held_out = log.split()
        self.tape = Tape(self.train)

    @cached_property
    def history(self) -> History:
        return find_history(self.tape)

    @cached_property
    def tests(self) -> dict[str, str]:
        """On the plant, for each lever whose effect the log does not show."""
        return {own.lever: own.test for own in step_responses(self.judges) if not own.is_shown}

    @cached_property
    def obstacle(self) -> str | None:
        """Why no model of this log could judge a policy."""
        return obstacle(self.tape) or self.judges.obstacle

    @cached_property
    def is_possible(self) -> bool:
        if reason := self.obstacle:
            self._decide(Ruling(False, reason))
        elif len(self.tests) == len(self.log.action_names):
            self._decide(Ruling(False, "The log shows no lever's effect."))
        return not self.outcome

    def past_wanted(self) -> tuple[int, int]:
        """Only a spec names the columns by which a policy could keep its past."""
        if not (self.log.rows.task and self.is_possible) or self.history.gain < WORTH_REMEMBERING:
            return 0, 0
        readings, levers = self.history.past.depths
        return min(readings, MOST_EARLIER_READINGS), max(1, levers)

    def length(self, usual: int) -> int:
        return (length := super().length(usual)) and length * self.is_possible

    @cached_property
    def judges(self) -> Judges:
        return Judges(self.log, self.held_out)

    @cached_property
    def rehearsal(self) -> Rehearsal:
        plant = Plant(self.tape, self.history, MEMBERS, torch.initial_seed())
        return Rehearsal(plant, self.agent.interface.past, self.gate.venture)

    def frozen(self, agent: ContinuousAgent) -> list[nn.Module]:
        return [agent.policy_and_value[1], agent.mu_target]

    def rate(self, progress: float) -> float:
        return self.peak_rate * min(0.1 + 15 * progress, 1, 1.5 * (1 - progress))

    def loss(self, agent: ContinuousAgent, batch: Batch) -> LossOutput:
        # The model is small, and waits for each step's action, so it stays on the CPU.
        with torch.autocast(agent.device.type, enabled=False):
            loss, gain = self.rehearsal.loss(self._wish(agent.mu), self._allowed, agent.rng)
        return LossOutput(loss.to(agent.device), None, {"model/gain": gain.to(agent.device)})

    def _wish(self, mu: nn.Module) -> Callable[[Tensor], Tensor]:
        scaler, device = self.agent.scaler, self.agent.device
        return lambda state: mu(scaler(state.to(device))).cpu()

    def _allowed(self, mu: Tensor, state: Tensor) -> Tensor:
        device = self.agent.device
        return self.agent.allowed(mu.to(device), state.to(device)).cpu()

    def _controller(self, mu: nn.Module) -> Controller:
        wish = self._wish(mu)
        return Controller(self.agent.interface.past, lambda x, _: self._allowed(wish(x), x))

    def finish(self, agent: ContinuousAgent) -> None:
        policy, clone = self._controller(agent.mu), self._controller(agent.mu_target)
        self._decide(ruling := self.gate.rule(self.judges, policy, clone))
        if ruling.passes:
            agent.keep_policy()
        else:
            agent.mu.load_state_dict(agent.mu_target.state_dict())

    def _decide(self, ruling: Ruling) -> None:
        tests = [] if self.obstacle else [*self.tests.values()]
        self.outcome = {"improved": ruling.passes, "reason": ruling.reason, "tests": tests}
