"""Deep Q-learning (Mnih et al., 2015)."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_rl.agents.losses import LossOutput
from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.agents.settings import check_hidden
from lit_rl.envs.interface import Interface
from lit_rl.errors import require, require_fraction, require_not_negative, require_positive
from lit_rl.experience.exploration import Exploration, RandomActions, linear
from lit_rl.plugins import Plugin
from lit_rl.policy.kinds import GreedyPolicy
from lit_rl.replay.batch import Batch
from lit_rl.replay.samplers import Sampler, WeightedSampler


class DQN(GreedyPolicy, OffPolicyAgent):
    """Q-learning for discrete actions, with a target network and a clipped error.

    Args:
        encoder: Your own network, in place of the convolutions or before the hidden layers.
        hidden: Sizes of the fully connected layers. Default: [512] for images, else [128, 128].
        convolutions: [channels, kernel, stride] of each layer. Default: the Nature paper's.
        scan_rows: [code size, filters, kernel] of a `RowScanner` after the convolutions.
        layer_norm: Normalize the fully connected layers.
        subtract_background: See only what differs from each pixel's usual value.
        dueling: Learn a state's value apart from the actions' advantages.
        double: Choose the next action with the online network, and value it with the target.
        action_gap: Lower an action's target by this share of its shortfall from the best action.
        target_sync: Steps between copies to the target network.
        epsilon_start: The first chance of a random action.
        epsilon_end: The last chance of a random action.
        epsilon_steps: Steps from the first to the last.
        longest_hold: Until then, a random action may be held for up to this many steps.
        clip_rewards: Learn from rewards cut to ±1. Default: on Atari only.
        exponent: With an error as the sampler, the chance is in proportion to this power of it.
        correction: Importance correction, from 0 (none) to 1 (full).
    """

    errors: tuple[str, ...] = ("td_error",)  # that it can sample by

    def __init__(
        self,
        *args: Any,
        encoder: Plugin | None = None,
        hidden: list[int] | None = None,
        convolutions: list[list[int]] | None = None,
        scan_rows: list[int] | None = None,
        layer_norm: bool = False,
        subtract_background: bool = False,
        dueling: bool = False,
        double: bool = False,
        action_gap: float = 0.0,
        target_sync: int = 1000,
        epsilon_start: float = 1.0,
        epsilon_end: float = 0.05,
        epsilon_steps: int = 10_000,
        longest_hold: int = 1,
        clip_rewards: bool | None = None,
        exponent: float = 1.0,
        correction: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        check_hidden(hidden)
        require_positive("model", target_sync=target_sync, longest_hold=longest_hold)
        require_not_negative("model", epsilon_steps=epsilon_steps, exponent=exponent)
        require(0 <= action_gap < 1, "model.action_gap", action_gap, "from 0 to below 1")
        require_fraction(
            "model", epsilon_start=epsilon_start, epsilon_end=epsilon_end, correction=correction
        )

    def build(self, interface: Interface) -> None:
        super().build(interface)
        self.target = deepcopy(self.q).requires_grad_(False)
        clip = self.hparams.clip_rewards
        self.clip_rewards = interface.stacked if clip is None else clip

    def calibrate(self, examples: Batch) -> None:
        self.q.encode.fit(examples.obs)
        self.sync_target()

    # Act ε-greedily

    @property
    def epsilon(self) -> float:
        settings = self.hparams
        if self.stage.exploration:
            return self.stage.exploration(self.steps)
        if self.pretrained:
            return settings["epsilon_end"]
        start, end = settings["epsilon_start"], settings["epsilon_end"]
        return linear(start, end, settings["epsilon_steps"], self.steps)

    def make_exploration(self, interface: Interface, envs: int) -> Exploration:
        return RandomActions(interface, envs, self.hparams.longest_hold, self.hparams.epsilon_end)

    def explore(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        if not self.calibrated:
            return self.exploration(np.zeros((len(obs), len(self.choices))), 1.0), 0.0
        q = self.consult(self.q, obs)
        return self.exploration(q, self.epsilon), q.max(1) * self.units.unit

    def schedules(self) -> dict[str, float]:
        return {"exploration/epsilon": self.epsilon}

    # Replay, and descend the clipped error

    def make_sampler(self, rng: np.random.Generator, capacity: int) -> Sampler:
        settings = self.hparams
        if settings.sampler in self.errors:
            return WeightedSampler(rng, capacity, settings.exponent, settings.correction)
        return super().make_sampler(rng, capacity)

    def loss(self, batch: Batch) -> LossOutput:
        return self.td_loss(self.q.encode(batch.obs), batch)

    def td_loss(self, features: Tensor, batch: Batch, after: Tensor | None = None) -> LossOutput:
        """The Huber loss, whose gradient is the TD error clipped to ±1."""
        error = self.td_error(features, batch, after)
        loss = batch.mean(F.huber_loss(error, torch.zeros_like(error), reduction="none"))
        return LossOutput(loss, error.detach().abs(), {"loss/td": loss})

    def td_error(self, features: Tensor, batch: Batch, after: Tensor | None = None) -> Tensor:
        """`after` is the target network's features of the next state, if they are at hand."""
        target = self.td_target(batch, after)
        q = self.q.head(features)
        value = q.gather(1, batch.action.unsqueeze(1)).squeeze(1)
        if gap := self.hparams.action_gap:  # advantage learning (Bellemare et al., 2016)
            target = target.sub(q.detach().amax(1) - value.detach(), alpha=gap)
        return value - target

    @torch.no_grad()
    def td_target(self, batch: Batch, after: Tensor | None = None) -> Tensor:
        q = self.target(batch.next_obs) if after is None else self.target.head(after)
        if self.hparams.double:
            value = q.gather(1, self.q(batch.next_obs).argmax(1, keepdim=True)).squeeze(1)
        else:
            value = q.amax(1)
        return torch.addcmul(batch.reward * self.units.factor, batch.discount, value)

    # Renew the target network

    def after_step(self, before: int, ended: np.ndarray) -> None:
        super().after_step(before, ended)
        every = self.hparams["target_sync"]
        if self.steps // every > before // every:
            self.sync_target()

    def after_offline_update(self, count: int) -> None:
        if not count % max(1, round(self.hparams.target_sync * self.hparams.updates_per_step)):
            self.sync_target()

    def sync_target(self) -> None:
        self.target.load_state_dict(self.q.state_dict())

    def rescale_values(self, factor: float) -> None:
        self.q.rescale(factor)
        self.target.rescale(factor)

    # Be a `Pupil` of a log: the one network is both the policy and the value

    @property
    def policy_and_value(self) -> tuple[nn.Module, nn.Module]:
        return self.q, self.q

    @property
    def lasting_exploration(self) -> float:
        return self.hparams.epsilon_end

    def perceive(self, obs: Tensor) -> Tensor:
        return self.q(obs)

    def action_error(self, q: Tensor, action: Tensor) -> Tensor:
        return F.cross_entropy(q, action, reduction="none")

    def state_value(self, q: Tensor) -> Tensor:
        return q.amax(1)

    def keep_policy(self) -> None:
        self.sync_target()
