"""Twin delayed deterministic policy gradients (Fujimoto, van Hoof and Meger, 2018)."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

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
LEAST_CHANGE = 1e-3  # deviations: less is not blown up


class TD3(ContinuousAgent):
    """Two critics learn Q(s, a), the lower sets the target, and μ climbs the first.

    Args:
        policy_delay: The critics' updates for each of μ's.
        target_noise: Blurs the next action in a target, so that μ cannot exploit a narrow peak.
        policy_rate: μ's learning rate, as a share of `lr`.
        effort: What μ pays for the mean square of its action, in typical rewards.
        prediction: The weight of the critics' error in predicting how the state changes.
    """

    def __init__(
        self,
        *args: Any,
        policy_delay: int = 2,
        target_noise: float = 0.2,
        policy_rate: float = 1.0,
        effort: float = 0.0,
        prediction: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        require_positive("model", policy_delay=policy_delay, policy_rate=policy_rate)
        require_not_negative(
            "model", target_noise=target_noise, effort=effort, prediction=prediction
        )

    def build(self, interface: Interface) -> None:
        super().build(interface)
        form = self.sizes, len(self.middle), self.hparams.layer_norm, self.hparams.encoder
        predicts = self.hparams.prediction > 0
        self.critic = nn.ModuleList([ActionValue(*form, predicts), ActionValue(*form, predicts)])
        self.critic_target = deepcopy(self.critic).requires_grad_(False)

    @property
    def noise_scale(self) -> float:
        return super().noise_scale if self.calibrated else WARM_UP_NOISE

    def objectives(self) -> dict[str, Objective]:
        delay, rate = self.hparams.policy_delay, self.hparams.policy_rate
        return {
            "critic": Objective(self.critic_loss, [self.critic]),
            "actor": Objective(self.actor_loss, [self.mu], every=delay, lr_factor=rate),
        }

    def loss(self, batch: Batch) -> LossOutput:
        """Both at once, for a pretraining phase."""
        return self.critic_loss(batch) + self.actor_loss(batch)

    def critic_loss(self, batch: Batch) -> LossOutput:
        state, action = self.scaler(batch.obs), self.scaled(batch.action).clamp_(-1, 1)
        if not self.hparams.prediction:
            return self._td_loss([own(state, action) for own in self.critic], batch)
        outputs = [own.value_and_change(state, action) for own in self.critic]
        values, changes = zip(*outputs, strict=True)
        miss = (torch.stack(changes) - self._change(state, batch)).square().mean()
        prediction = LossOutput(miss, None, {"loss/prediction": miss})
        return self._td_loss(values, batch) + prediction * self.hparams.prediction

    def _td_loss(self, values: Sequence[Tensor], batch: Batch) -> LossOutput:
        errors = torch.stack([*values]) - self.td_target(batch)
        loss = batch.mean(errors.square())
        return LossOutput(loss, errors.detach().abs().amax(0), {"loss/td": loss})

    def _change(self, state: Tensor, batch: Batch) -> Tensor:
        """Over one step, in units of each reading's usual change, so that slow ones count too."""
        change = self.scaler(batch.next_frame) - state
        return change * (change.square().mean(0) + LEAST_CHANGE**2).rsqrt()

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
        mu, critic = self.mu(state := self.scaler(batch.obs)), self.critic[0]
        beyond = (mu - mu.clamp(-1, 1)).detach()
        held = {name: weight.detach() for name, weight in critic.named_parameters()}
        value = functional_call(critic, held, (state, mu - beyond)).mean()
        cost = (mu * beyond).sum(1).mean()
        if effort := self.hparams.effort:
            cost = cost + effort * mu.square().mean()
        return LossOutput(cost - value, None, {"value/policy": value})

    def rescale_values(self, factor: float) -> None:
        for own in (*self.critic, *self.critic_target):
            own.rescale(factor)

    def state_value(self, state: Tensor) -> Tensor:
        return self.critic[0](state, self.mu(state).detach().clamp(-1, 1))
