"""What is done with an operator's log before going online, and the paper's methods made of it."""

from torch import Tensor, nn

from lit_rl.agents.naf import NAF
from lit_rl.errors import require_not_negative
from lit_rl.replay.batch import Batch

FULL_VARIETY = 0.1  # of half an action's range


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

    traceable = True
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

    traceable = True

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

    traceable = True

    def loss(self, agent: NAF, batch: Batch, sharpness: Tensor | None = None) -> Tensor:
        state, target = agent.scaler(batch.obs), agent.td_target(batch)
        value_error = target - agent.critic.value(state)
        action_error = agent.action_error(state, batch.action)
        advantage = value_error.detach()
        if batch.weight is not None:
            advantage = advantage * batch.weight
        advantage = advantage / (advantage.std(correction=0) + 1e-8)
        if sharpness is None:
            # An operator who always does the same shows nothing better, and the advantages are
            # then only V's own errors. The median overlooks where μ merely misses a sudden switch.
            variety = action_error.detach().median().sqrt()
            advantage = advantage * (variety / FULL_VARIETY).clamp(max=1).square()
        else:
            advantage = advantage * sharpness
        # From 0 to 2. Exponential weights drop whole regions of states wherever V is a little off.
        clone_loss = ((1 + advantage.tanh()) * action_error).mean()
        value_loss = batch.mean(value_error * value_error)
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
