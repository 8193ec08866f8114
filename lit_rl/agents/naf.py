"""Q-learning with normalized advantage functions (Gu, Lillicrap, Sutskever and Levine, 2016)."""

from copy import deepcopy

import torch.nn.functional as F
from torch import Tensor

from lit_rl.agents.continuous import ContinuousAgent
from lit_rl.agents.losses import LossOutput
from lit_rl.envs.interface import Interface
from lit_rl.networks.actor_critic import Critic
from lit_rl.replay.batch import Batch

# About half the deviation that each noise builds up to. More makes V gloomy, and the agent idle.
SPREADS = {"gaussian": 0.5, "ou": 1.0}


class NAF(ContinuousAgent):
    """Q-learning for continuous actions: Q is a parabola in the action, with its top at μ(s)."""

    def build(self, interface: Interface) -> None:
        super().build(interface)
        settings = self.hparams
        self.critic = Critic(self.sizes, len(self.middle), settings.layer_norm, settings.encoder)
        self.critic_target = deepcopy(self.critic).requires_grad_(False)
        self._spread = SPREADS[settings.noise]

    def loss(self, batch: Batch) -> LossOutput:
        """V is Q's mean near μ. The parabola's top lies above all that was tried, and
        bootstrapping from it would compound that error by 1 / (1 − γ)."""
        state, action = self.scaler(batch.obs), self.scaled(batch.action).clamp_(-1, 1)
        q = self.critic.q(state, action, self.mu(state), self.hparams.noise_scale * self._spread)
        target = self.td_target(batch)
        loss = F.mse_loss(q, target) if batch.weight is None else batch.mean((q - target).square())
        return LossOutput(loss, (q.detach() - target).abs(), {"loss/td": loss})

    def td_target(self, batch: Batch) -> Tensor:
        """The ceiling keeps V to what the rewards could add up to, even far from the data."""
        value = self.critic_target.value(self.scaler(batch.next_obs)).minimum(self.units.ceiling)
        return value.mul_(batch.discount).addcmul_(batch.reward, self.units.factor)

    def rescale_values(self, factor: float) -> None:
        self.critic.rescale(factor)
        self.critic_target.rescale(factor)

    def state_value(self, state: Tensor) -> Tensor:
        return self.critic.value(state)
