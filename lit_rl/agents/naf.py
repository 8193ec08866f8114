"""Q-learning with normalized advantage functions (Gu, Lillicrap, Sutskever and Levine, 2016)."""

from copy import deepcopy
from typing import Any, Literal

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from lit_rl.agents.losses import LossOutput
from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.agents.settings import check_hidden
from lit_rl.envs.interface import Interface
from lit_rl.errors import require_fraction, require_not_negative, require_positive
from lit_rl.experience.exploration import Exploration, Noise
from lit_rl.networks.naf_heads import Critic
from lit_rl.networks.targets import follow
from lit_rl.plugins import Plugin
from lit_rl.policy.kinds import ContinuousPolicy
from lit_rl.replay.batch import Batch

# About half the deviation that each noise builds up to. More makes V gloomy, and the agent idle.
SPREADS = {"gaussian": 0.5, "ou": 1.0}


class NAF(ContinuousPolicy, OffPolicyAgent):
    """Q-learning for continuous actions: Q is a parabola in the action, with its top at μ(s).

    Args:
        encoder: Your own network, of which μ and the critic each have one before their layers.
        hidden: Layer sizes of μ, and of the critic that gives V and L. Default: [64, 64].
        layer_norm: Normalize those layers.
        tau: The share of the way that the critic's target moves towards it at each update.
        policy_tau: The same for μ's target.
        average_policy: Act with μ's target, a moving average that is steadier than μ itself.
        noise: Independent at each step, or Ornstein-Uhlenbeck, which keeps pushing one way.
        noise_scale: The deviation of each draw, as a share of half the action's range.
    """

    def __init__(
        self,
        *args: Any,
        encoder: Plugin | None = None,
        hidden: list[int] | None = None,
        layer_norm: bool = True,
        tau: float = 0.03,
        policy_tau: float = 0.005,
        average_policy: bool = True,
        noise: Literal["gaussian", "ou"] = "gaussian",
        noise_scale: float = 0.3,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        check_hidden(hidden)
        require_fraction("model", tau=tau, policy_tau=policy_tau)
        require_positive("model", tau=tau, policy_tau=policy_tau)
        require_not_negative("model", noise_scale=noise_scale)

    def build(self, interface: Interface) -> None:
        super().build(interface)
        settings = self.hparams
        self.critic = Critic(self.sizes, len(self.middle), settings.layer_norm, settings.encoder)
        self.critic_target = deepcopy(self.critic).requires_grad_(False)
        self._spread = SPREADS[settings.noise]

    def calibrate(self, examples: Batch) -> None:
        self.scaler.fit(examples.obs)

    # Act with μ and noise

    @property
    def noise_scale(self) -> float:
        staged = self.stage.exploration
        return staged(self.steps) if staged else self.hparams["noise_scale"]

    def make_exploration(self, interface: Interface, envs: int) -> Exploration:
        return Noise(interface, envs, self.hparams.noise)

    def explore(self, obs: np.ndarray) -> tuple[np.ndarray, float]:
        """The environment cuts these to its limits. Stored cut, they would be cloned too small."""
        return self.exploration(self.consult(self.forward, obs), self.noise_scale), 0.0

    def schedules(self) -> dict[str, float]:
        return {"exploration/noise": self.noise_scale}

    # Descend the squared error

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

    # Move the targets softly

    def after_update(self) -> None:
        if self.mu not in self.stage.frozen and self.mu_target not in self.stage.frozen:
            follow(self.mu_target, self.mu, self.hparams.policy_tau)
        if self.critic not in self.stage.frozen:
            follow(self.critic_target, self.critic, self.hparams.tau)

    def rescale_values(self, factor: float) -> None:
        self.critic.rescale(factor)
        self.critic_target.rescale(factor)

    # Be a `Pupil` of a log

    @property
    def policy_and_value(self) -> tuple[nn.Module, nn.Module]:
        return self.mu, self.critic

    @property
    def lasting_exploration(self) -> float:
        return self.hparams.noise_scale

    def perceive(self, obs: Tensor) -> Tensor:
        return self.scaler(obs)

    def action_error(self, state: Tensor, action: Tensor) -> Tensor:
        """Σ (a − μ(s))² for each row, in units of half the range."""
        return F.mse_loss(self.mu(state), self.scaled(action), reduction="none").sum(1)

    def state_value(self, state: Tensor) -> Tensor:
        return self.critic.value(state)

    def keep_policy(self) -> None:
        self.mu_target.load_state_dict(self.mu.state_dict())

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
