"""Q-learning with normalized advantage functions (Gu, Lillicrap, Sutskever and Levine, 2016)."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.envs.interface import Interface
from lit_rl.errors import (
    UserError,
    require,
    require_fraction,
    require_not_negative,
    require_positive,
)
from lit_rl.experience.exploration import Noise
from lit_rl.networks.naf_heads import Actor, Critic
from lit_rl.networks.scaler import VectorScaler
from lit_rl.replay.batch import Batch


class NAF(OffPolicyAgent):
    """Q-learning for continuous actions: Q is a parabola in the action, with its top at μ(s).

    Args:
        hidden: Layer sizes of μ, and of the critic that gives V and L. Default: [64, 64].
        layer_norm: Normalize those layers.
        tau: The share of the way that the critic's target moves towards it at each update.
        policy_tau: The same for μ's target.
        average_policy: Act with μ's target, a moving average that is steadier than μ itself.
        noise: Independent at each step, or Ornstein-Uhlenbeck, which keeps pushing one way.
        noise_scale: The deviation of each draw, as a share of half the action's range.
        reward_scale: Rewards are multiplied by this for learning. Default: 1 / their typical size.
    """

    traceable = True
    middle: Tensor
    half_range: Tensor
    low: Tensor
    high: Tensor

    def __init__(
        self,
        *args: Any,
        hidden: list[int] | None = None,
        layer_norm: bool = True,
        tau: float = 0.03,
        policy_tau: float = 0.005,
        average_policy: bool = True,
        noise: Literal["gaussian", "ou"] = "gaussian",
        noise_scale: float = 0.3,
        reward_scale: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        require(hidden is None or min(hidden, default=0) > 0, "model.hidden", hidden, "layer sizes")
        require_fraction("model", tau=tau, policy_tau=policy_tau)
        require_not_negative("model", noise_scale=noise_scale)
        require_positive("model", tau=tau, policy_tau=policy_tau, reward_scale=reward_scale)
        self.noise_scale: Callable[[], float] = partial(float, noise_scale)  # method E varies it

    def build(self, interface: Interface) -> None:
        if interface.choices:
            raise UserError(
                f"NAF needs continuous actions, and {self.env.id} has discrete ones. "
                "Use WeightedDQN, starting from --config dqn_weighted_cartpole."
            )
        if interface.is_image or any(is_bytes for *_, is_bytes in interface.images):
            raise UserError(f"NAF needs readings, and {self.env.id} gives images.")
        sizes = [*interface.observation_shape, *(self.hparams.hidden or [64, 64])]
        low, high = torch.tensor(interface.action_low), torch.tensor(interface.action_high)
        self.scaler = VectorScaler(interface.observation_shape)
        self.scaler.scale.zero_()  # the warm-up must not depend on the readings' units
        self.mu = Actor(sizes, len(low), self.hparams.layer_norm)
        self.critic = Critic(sizes, len(low), self.hparams.layer_norm)
        self.mu_target = deepcopy(self.mu).requires_grad_(False)
        self.critic_target = deepcopy(self.critic).requires_grad_(False)
        self.register_buffer("middle", (high + low) / 2)
        self.register_buffer("half_range", torch.where(high > low, (high - low) / 2, 1.0))
        self.register_buffer("low", low, persistent=False)
        self.register_buffer("high", high, persistent=False)
        self.noise = Noise(self.hparams.noise, (self.env.num_envs, len(low)))
        self._noise_unit = ((high - low) / 2).numpy()
        self._followers: list[tuple[Any, Any, Any, float]] = [
            (head, list(target.parameters()), list(head.parameters()), tau)
            for head, target, tau in (
                (self.mu, self.mu_target, self.hparams.policy_tau),
                (self.critic, self.critic_target, self.hparams.tau),
            )
        ]

    def calibrate(self, examples: Batch) -> None:
        self.scaler.fit(examples.obs)

    def fixed_reward_scale(self) -> float | None:
        return self.hparams.reward_scale

    def rescale_values(self, factor: float) -> None:
        self.critic.rescale(factor)
        self.critic_target.rescale(factor)

    def forward(self, obs: Tensor) -> Tensor:
        mu = self.mu_target if self.hparams["average_policy"] else self.mu
        action = torch.addcmul(self.middle, self.half_range, mu(self.scaler(obs)))
        return action.clamp(self.low, self.high)

    def scaled(self, action: Tensor) -> Tensor:
        """In μ's units, where the limits are ±1."""
        return (action - self.middle).div_(self.half_range)

    def explore(self, obs: np.ndarray) -> tuple[np.ndarray, float]:
        """The environment cuts these to its limits. Stored cut, they would be cloned too small."""
        noise = self.noise_scale() * self._noise_unit * self.noise.draw(self.rng)
        return self.consult_often(self.forward, obs) + noise, 0.0

    def loss(self, batch: Batch) -> Tensor:
        """V is the value of acting with noise. The parabola's top lies above all that was tried,
        and bootstrapping from it would compound that error by 1 / (1 − γ)."""
        state = self.scaler(batch.obs)
        action = self.scaled(batch.action).clamp_(-1, 1)
        q = self.critic.q(state, action, self.mu(state), self.hparams.noise_scale)
        loss = F.mse_loss(q, self.td_target(batch))
        self.track("loss/td", loss)
        return loss

    def td_target(self, batch: Batch) -> Tensor:
        """The ceiling keeps V to what the rewards could add up to, even far from the data."""
        value = self.critic_target.value(self.scaler(batch.next_obs)).minimum(self.units.ceiling)
        return value.mul_(batch.discount).addcmul_(batch.reward, self.units.factor)

    def action_error(self, state: Tensor, action: Tensor) -> Tensor:
        """Σ (a − μ(s))² for each row, in units of half the range."""
        return F.mse_loss(self.mu(state), self.scaled(action), reduction="none").sum(1)

    def after_update(self) -> None:
        with torch.no_grad():
            for head, target, weights, tau in self._followers:
                if head not in self.frozen:
                    torch._foreach_lerp_(target, weights, tau)

    def after_step(self, before: int, ended: np.ndarray) -> None:
        super().after_step(before, ended)
        self.noise.restart(ended)

    def load_policy_state(self, state: dict[str, Any]) -> None:
        """A policy from other limits, such as those a log happened to reach, acts as it did."""
        middle, half_range = self.middle.clone(), self.half_range.clone()
        super().load_policy_state(state)
        if (averaged := state["hyper_parameters"]["average_policy"]) != self.hparams.average_policy:
            acted, acts = (self.mu_target, self.mu) if averaged else (self.mu, self.mu_target)
            acts.load_state_dict(acted.state_dict())
        for mu in (self.mu, self.mu_target):
            mu.rescale(self.half_range / half_range, (self.middle - middle) / half_range)
        self.middle, self.half_range = middle, half_range

    def schedules(self) -> dict[str, float]:
        return {"exploration/noise": self.noise_scale()}

    def rank_state(self) -> dict[str, Any]:
        return super().rank_state() | {"noise": self.noise.state_dict()}

    def load_rank_state(self, state: dict[str, Any]) -> None:
        super().load_rank_state(state)
        self.noise.load_state_dict(state["noise"])
