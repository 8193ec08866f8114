"""What is done with an operator's log before going online, and the paper's methods made of it."""

import torch
from torch import Tensor, nn

from lit_rl.agents.naf import NAF
from lit_rl.errors import require_not_negative
from lit_rl.replay.batch import Batch


class Phase:
    """A number of updates on the log (default: `pretrain.updates`), with one loss."""

    needs_rewards = True

    def __init__(self, updates: int | None = None) -> None:
        require_not_negative("pretrain.phases", updates=updates)
        self.updates = updates

    def frozen(self, agent: NAF) -> list[nn.Module]:
        """Heads that must not move, nor their targets."""
        return []

    def loss(self, agent: NAF, batch: Batch) -> Tensor:
        raise NotImplementedError

    def finish(self, agent: NAF) -> None:
        """Called after the last update."""


class Clone(Phase):
    """Fit μ alone to the logged actions."""

    needs_rewards = False

    def frozen(self, agent: NAF) -> list[nn.Module]:
        return [agent.critic]

    def loss(self, agent: NAF, batch: Batch) -> Tensor:
        loss = agent.action_error(agent.scaler(batch.obs), batch.action).mean()
        agent.track("loss/clone", loss)
        return loss

    def finish(self, agent: NAF) -> None:
        agent.mu_target.load_state_dict(agent.mu.state_dict())


class OfflineQ(Phase):
    """NAF's own Q-learning, on the log."""

    def __init__(self, updates: int | None = None, freeze_policy: bool = False) -> None:
        super().__init__(updates)
        self.freeze_policy = freeze_policy

    def frozen(self, agent: NAF) -> list[nn.Module]:
        return [agent.mu] if self.freeze_policy else []

    def loss(self, agent: NAF, batch: Batch) -> Tensor:
        return agent.loss(batch)


class Improve(Phase):
    """Learn the value of the data, and clone more of the actions that turned out well.

    μ only ever moves towards actions that were taken. Q's gradient would lead it to actions that
    the data says nothing about, which is where the paper's methods lose what they cloned.
    """

    def __init__(self, updates: int | None = None, sharpness: float = 0.5) -> None:
        super().__init__(updates)
        self.sharpness = sharpness

    def loss(self, agent: NAF, batch: Batch) -> Tensor:
        return self.weighted_loss(agent, batch, self.sharpness)

    @staticmethod
    def weighted_loss(agent: NAF, batch: Batch, sharpness: float) -> Tensor:
        state, target = agent.scaler(batch.obs), agent.td_target(batch)
        error = target - agent.critic.value(state)
        value_loss = batch.mean(error * error)
        advantage = error.detach() if batch.weight is None else error.detach() * batch.weight
        # From 0 to 2. Exponential weights drop whole regions of states wherever V is a little off.
        weight = 1 + torch.tanh(advantage * (sharpness / (advantage.std(correction=0) + 1e-8)))
        clone_loss = (weight * agent.action_error(state, batch.action)).mean()
        agent.track("loss/value", value_loss)
        agent.track("loss/clone", clone_loss)
        return value_loss + clone_loss


METHODS: dict[str, tuple[Phase, ...]] = {
    "none": (),
    "A": (Clone(),),
    "B": (OfflineQ(),),
    "C": (Clone(), OfflineQ()),
    "D": (Clone(), OfflineQ(freeze_policy=True)),
    "E": (Clone(), Improve()),
}
