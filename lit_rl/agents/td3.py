"""Twin delayed deterministic policy gradients (Fujimoto, van Hoof and Meger, 2018)."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from lit_rl.agents.continuous import ContinuousAgent
from lit_rl.agents.losses import LossOutput, Objective
from lit_rl.envs.interface import Interface
from lit_rl.errors import require_not_negative, require_positive
from lit_rl.networks.actor_critic import ActionValue
from lit_rl.replay.batch import Batch

WARM_UP_NOISE = 0.7  # half ranges: about as wide as uniform actions
NOISE_CUT = 2  # deviations
MOST_BLUR = 1.0
FEW_READINGS = 32  # these need no blur, and did worse with it


class TD3(ContinuousAgent):
    """Two critics learn Q(s, a), the lower sets the target, and μ climbs the first.

    Args:
        policy_delay: The critics' updates for each of μ's.
        target_noise: Blurs the next action in a target, so that μ cannot exploit a narrow peak.
        blur: Noise on the readings, if they are many: times their number squared, over the steps.
    """

    blur: Tensor  # in the readings' deviations

    def __init__(
        self,
        *args: Any,
        policy_delay: int = 2,
        target_noise: float = 0.2,
        blur: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        require_positive("model", policy_delay=policy_delay)
        require_not_negative("model", target_noise=target_noise, blur=blur)

    def build(self, interface: Interface) -> None:
        super().build(interface)
        form = self.sizes, len(self.middle), self.hparams.layer_norm, self.hparams.encoder
        self.critic = nn.ModuleList([ActionValue(*form), ActionValue(*form)])
        self.critic_target = deepcopy(self.critic).requires_grad_(False)
        self.register_buffer("blur", torch.zeros(()), persistent=False)
        self.blurs = self.hparams.blur > 0 and self.sizes[0] > FEW_READINGS

    @property
    def noise_scale(self) -> float:
        return super().noise_scale if self.calibrated else WARM_UP_NOISE

    def on_train_start(self) -> None:
        super().on_train_start()
        self._set_blur()

    def after_step(self, before: int, ended: np.ndarray) -> None:
        super().after_step(before, ended)
        self._set_blur()

    def _set_blur(self) -> None:
        """With many readings and few rows, the critics would know each row by its readings alone,
        and never learn what its action did."""
        if self.blurs and self.steps and not self.pretrained:
            self.blur.fill_(min(MOST_BLUR, self.hparams.blur * self.sizes[0] ** 2 / self.steps))

    def _blurred(self, obs: Tensor) -> Tensor:
        state = self.scaler(obs)
        return state.addcmul(torch.randn_like(state), self.blur) if self.blurs else state

    def objectives(self) -> dict[str, Objective]:
        return {
            "critic": Objective(self.critic_loss, [self.critic]),
            "actor": Objective(self.actor_loss, [self.mu], every=self.hparams.policy_delay),
        }

    def loss(self, batch: Batch) -> LossOutput:
        """Both at once, for a pretraining phase."""
        return self.critic_loss(batch) + self.actor_loss(batch)

    def critic_loss(self, batch: Batch) -> LossOutput:
        state, action = self._blurred(batch.obs), self.scaled(batch.action).clamp_(-1, 1)
        errors = torch.stack([own(state, action) for own in self.critic]) - self.td_target(batch)
        loss = batch.mean(errors.square())
        return LossOutput(loss, errors.detach().abs().amax(0), {"loss/td": loss})

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        state = self.scaler(batch.next_obs)
        action = self.mu_target(state).clamp_(-1, 1)
        blur = torch.randn_like(action).clamp_(-NOISE_CUT, NOISE_CUT)
        action = action.add_(blur, alpha=self.hparams.target_noise).clamp_(-1, 1)
        value = torch.minimum(*[own(state, action) for own in self.critic_target])
        return value.mul_(batch.discount).addcmul_(batch.reward, self.units.factor)

    def actor_loss(self, batch: Batch) -> LossOutput:
        """Past a limit μ still gets the slope at the limit, and a pull back. With a tanh, a lever
        that had once gone to its end would have no gradient to leave it by."""
        mu, critic = self.mu(state := self._blurred(batch.obs)), self.critic[0]
        beyond = (mu - mu.clamp(-1, 1)).detach()
        held = {name: weight.detach() for name, weight in critic.named_parameters()}
        value = functional_call(critic, held, (state, mu - beyond)).mean()
        return LossOutput((mu * beyond).sum(1).mean() - value, None, {"value/policy": value})

    def rescale_values(self, factor: float) -> None:
        for own in (*self.critic, *self.critic_target):
            own.rescale(factor)

    def state_value(self, state: Tensor) -> Tensor:
        return self.critic[0](state, self.mu(state).detach().clamp(-1, 1))
