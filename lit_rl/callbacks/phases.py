"""What is done with an operator's log before going online."""

import math
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from lit_rl.agents.losses import LossOutput
from lit_rl.envs.interface import Interface
from lit_rl.errors import require, require_not_negative
from lit_rl.logs import OperatorLog
from lit_rl.plant.habit import straight_rule
from lit_rl.replay.batch import Batch

FULL_VARIETY = 0.1  # of half an action's range
CLOSE_RATE = 3e-3
SHAKE = 1.5  # deviations
SHARPNESS = 3.0  # of the weights online, once noise shows what an action changes
TETHER, HALF_LIFE = 60.0, 2.0  # a weight, and how many times `pretrain.settling_steps` halve it


class Pupil(Protocol):
    """What an agent gives, to be pretrained."""

    @property
    def interface(self) -> Interface: ...

    @property
    def policy_and_value(self) -> tuple[nn.Module, nn.Module]:
        """Its two heads, which may be one network."""

    @property
    def lasting_exploration(self) -> float: ...

    def perceive(self, obs: Tensor) -> Tensor:
        """What `action_error` and `state_value` both need."""

    def action_error(self, seen: Tensor, action: Tensor, /) -> Tensor:
        """For each row, how far the policy is from taking this action."""

    def state_value(self, seen: Tensor, /) -> Tensor: ...

    def td_target(self, batch: Batch) -> Tensor: ...

    def loss(self, batch: Batch) -> LossOutput: ...

    def keep_policy(self) -> None:
        """Copy the policy to its target."""


class Phase:
    """A number of updates on the log (default: `pretrain.updates`), with one loss."""

    needs_rewards = True
    goes_online = False  # as the last phase, its loss goes on, with the log and the safeguard
    on_policy = False  # and then learns from single, recent steps only
    waits = False  # and holds the policy still for the first `pretrain.settling_steps`
    patience = 1.0  # and takes so many times those steps to raise its noise
    share = 1.0  # of `pretrain.updates`
    traced = True  # its loss depends on nothing but the weights and the batch
    outcome: dict[str, Any] | None = None  # what it decided, to be kept with the policy

    def __init__(self, updates: int | None = None) -> None:
        require_not_negative("pretrain.phases", updates=updates)
        self.updates = updates

    def meet(self, agent: Pupil, log: OperatorLog) -> None:
        """Called before the agent has its networks."""

    def past_wanted(self) -> tuple[int, int]:
        """How many earlier readings, and earlier positions of the levers, a state should hold."""
        return 0, 0

    def length(self, usual: int) -> int:
        return math.ceil(usual * self.share) if self.updates is None else self.updates

    def rate(self, progress: float) -> float | None:
        """A learning rate in place of the agent's, as it goes from 0 to 1."""
        return None

    def frozen(self, agent: Pupil) -> list[nn.Module]:
        """Heads that must not move, nor their targets."""
        return []

    def loss(self, agent: Pupil, batch: Batch) -> LossOutput | Tensor:
        raise NotImplementedError

    def finish(self, agent: Pupil) -> None:
        """Called after the last update."""


def _cloning(agent: Pupil, obs: Tensor, action: Tensor, rows: Tensor | None = None) -> LossOutput:
    error = agent.action_error(agent.perceive(obs), action)
    loss = (error if rows is None else error * rows).mean()
    return LossOutput(loss, None, {"loss/clone": loss})


class Clone(Phase):
    """Fit the policy alone to the logged actions."""

    needs_rewards = False

    def frozen(self, agent: Pupil) -> list[nn.Module]:
        policy, value = agent.policy_and_value
        return [] if value is policy else [value]

    def examples(self, agent: Pupil, batch: Batch) -> tuple[Tensor, Tensor]:
        """States, and the actions to take in them."""
        obs, past = batch.obs, agent.interface.past
        if past.earlier_levers:
            # Shown where the levers really stood, it would learn to leave them there.
            start = past.levers_start
            obs = torch.cat([obs[:, :start], obs[:, start:].roll(1, 0)], 1)
        return obs, batch.action

    def loss(self, agent: Pupil, batch: Batch) -> LossOutput:
        return _cloning(agent, *self.examples(agent, batch))

    def finish(self, agent: Pupil) -> None:
        agent.keep_policy()


class SoberClone(Clone):
    """From a short log a network also copies the operator's whims, and swings wildly beyond it.

    So unless the log bears out a bend, it copies the straight line, on shaken readings.
    """

    def meet(self, agent: Pupil, log: OperatorLog) -> None:
        self.line = straight_rule(log.split()[0])

    def examples(self, agent: Pupil, batch: Batch) -> tuple[Tensor, Tensor]:
        if self.line and self.line.readings == agent.interface.past.readings:
            obs = batch.obs + SHAKE * batch.obs.std(0, correction=0) * torch.randn_like(batch.obs)
            return obs, self.line(obs)
        return super().examples(agent, batch)


class CloseClone(Clone):
    """Longer, and with a rate that falls to 0. A robot falls over on a small error."""

    share = 4.0

    def rate(self, progress: float) -> float:
        return CLOSE_RATE * min(1, 2 * (1 - progress))


class OfflineQ(Phase):
    """The agent's own Q-learning, on the log."""

    def __init__(self, updates: int | None = None, freeze_policy: bool = False) -> None:
        super().__init__(updates)
        self.freeze_policy = freeze_policy

    def frozen(self, agent: Pupil) -> list[nn.Module]:
        policy, value = agent.policy_and_value
        needs = "one that freezes no policy, since this agent's is its value too"
        require(not (self.freeze_policy and value is policy), "pretrain.method", "D", needs)
        return [policy] if self.freeze_policy else []

    def loss(self, agent: Pupil, batch: Batch) -> LossOutput:
        return agent.loss(batch)


class Improve(Phase):
    """Learn the value of the data, and clone more of the actions that turned out well.

    μ only ever moves towards actions that were taken. Q's gradient would lead it to actions that
    the data says nothing about, which is where the paper's methods lose what they cloned.
    """

    goes_online = True
    on_policy = True  # old actions would hold μ where it was, and later noise blurs their merit

    def __init__(self, updates: int | None = None, freeze_policy: bool = False) -> None:
        """With `freeze_policy`, μ learns only once it is online."""
        super().__init__(updates)
        self.freeze_policy = freeze_policy

    def frozen(self, agent: Pupil) -> list[nn.Module]:
        return list(agent.policy_and_value[: self.freeze_policy])

    def loss(self, agent: Pupil, batch: Batch) -> LossOutput:
        seen, target = agent.perceive(batch.obs), agent.td_target(batch)
        value_error = target - agent.state_value(seen)
        action_error = agent.action_error(seen, batch.action)
        advantage = value_error.detach()
        if batch.weight is not None:
            advantage = advantage * batch.weight
        advantage = advantage / (advantage.std(correction=0) + 1e-8)
        if batch.age is None:
            # An operator who always does the same shows nothing better, and the advantages are
            # then only V's own errors. The median overlooks where μ merely misses a sudden switch.
            variety = action_error.detach().median().sqrt()
            advantage = advantage * (variety / FULL_VARIETY).clamp(max=1).square()
        else:
            advantage = advantage * (SHARPNESS * batch.age.clamp(max=1))
        # From 0 to 2. Exponential weights drop whole regions of states wherever V is a little off.
        clone = ((1 + advantage.tanh()) * action_error).mean()
        value = batch.mean(value_error * value_error)
        return LossOutput(value + clone, None, {"loss/value": value, "loss/clone": clone})


class AnchoredQ(OfflineQ):
    """Q-learning that also clones the log's rows, so an action must be clearly better to win."""

    goes_online = True

    def __init__(self, updates: int | None = None, anchor: float = 1.0) -> None:
        super().__init__(updates)
        require_not_negative("pretrain.phases", anchor=anchor)
        self.anchor = anchor

    def loss(self, agent: Pupil, batch: Batch) -> LossOutput:
        clone = _cloning(agent, batch.obs, batch.action, batch.logged)
        return agent.loss(batch) + clone * self.anchor


class TetheredQ(OfflineQ):
    """Q-learning that also clones every row, so that μ leaves what has been tried only slowly.

    A log without noise shows no slope in the action, so online μ waits for Q to find one.
    """

    goes_online = waits = True
    patience = 5.0

    def loss(self, agent: Pupil, batch: Batch) -> LossOutput:
        clone = _cloning(agent, batch.obs, batch.action)
        tether = TETHER if batch.age is None else TETHER * (-batch.age / HALF_LIFE).exp2()
        return agent.loss(batch) + clone * tether
