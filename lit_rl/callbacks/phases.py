"""What is done with an operator's log before going online, and the paper's methods made of it."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from lit_rl.agents.naf import NAF
from lit_rl.replay.batch import Batch


@dataclass
class Phase:
    """A number of updates on the log (default: `pretrain.updates`), with one loss."""

    updates: int | None = None
    needs_rewards: ClassVar[bool] = True

    def frozen(self, agent: NAF) -> list[nn.Module]:
        """Heads that must not move, nor their targets."""
        return []

    def loss(self, agent: NAF, batch: Batch) -> Tensor:
        raise NotImplementedError

    def finish(self, agent: NAF) -> None:
        """Called after the last update."""


@dataclass
class Clone(Phase):
    """Fit μ alone to the logged actions."""

    needs_rewards: ClassVar[bool] = False

    def frozen(self, agent: NAF) -> list[nn.Module]:
        return [agent.critic]

    def loss(self, agent: NAF, batch: Batch) -> Tensor:
        loss = agent.action_error(agent.scaler(batch.obs), batch.action).mean()
        agent.track("loss/clone", loss)
        return loss

    def finish(self, agent: NAF) -> None:
        agent.mu_target.load_state_dict(agent.mu.state_dict())


@dataclass
class OfflineQ(Phase):
    """NAF's own Q-learning, on the log."""

    freeze_policy: bool = False

    def frozen(self, agent: NAF) -> list[nn.Module]:
        return [agent.mu] if self.freeze_policy else []

    def loss(self, agent: NAF, batch: Batch) -> Tensor:
        return agent.loss(batch)


@dataclass
class Improve(Phase):
    """Clone the actions that turned out better than expected more than the others."""

    sharpness: float = 10.0

    def loss(self, agent: NAF, batch: Batch) -> Tensor:
        state = agent.scaler(batch.obs)
        target = agent.td_target(batch)
        advantage = target - agent.critic_target.value(state)
        weight = torch.exp(self.sharpness * advantage / (advantage.std() + 1e-8)).clamp(max=20)
        return batch.mean((agent.critic.value(state) - target).square()) + (weight * agent.action_error(state, batch.action)).mean()


METHODS: dict[str, tuple[Phase, ...]] = {
    "none": (),
    "A": (Clone(),),
    "B": (OfflineQ(),),
    "C": (Clone(), OfflineQ()),
    "D": (Clone(), OfflineQ(freeze_policy=True)),
    "E": (Clone(), Improve()),
}
