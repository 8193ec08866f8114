"""What the agents for continuous actions share: a policy μ, its noise, and learning from a log."""

from typing import Any, Literal

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.agents.settings import check_hidden
from lit_rl.envs.interface import Interface
from lit_rl.errors import require_fraction, require_not_negative, require_positive
from lit_rl.experience.exploration import Exploration, Noise
from lit_rl.networks.targets import follow
from lit_rl.plugins import Plugin
from lit_rl.policy.kinds import ContinuousPolicy
from lit_rl.replay.batch import Batch


class ContinuousAgent(ContinuousPolicy, OffPolicyAgent):
    """A subclass builds `critic` and `critic_target`, and gives their losses.

    Args:
        encoder: Your own network, of which μ and the critic each have one before their layers.
        hidden: Layer sizes of μ and of the critic. Default: [64, 64].
        layer_norm: Normalize those layers.
        tau: The share of the way that the critic's target moves towards it at each update.
        policy_tau: The same for μ's target.
        average_policy: Act with μ's target, a moving average that is steadier than μ itself.
        noise: Independent at each step, or Ornstein-Uhlenbeck, which keeps pushing one way.
        noise_scale: The deviation of each draw, as a share of half the action's range.
    """

    critic: Any
    critic_target: Any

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

    # Move the targets softly

    def after_update(self) -> None:
        if self.mu not in self.stage.frozen and self.mu_target not in self.stage.frozen:
            follow(self.mu_target, self.mu, self.hparams.policy_tau)
        if self.critic not in self.stage.frozen:
            follow(self.critic_target, self.critic, self.hparams.tau)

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
