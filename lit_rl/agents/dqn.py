"""Deep Q-learning (Mnih et al., 2015)."""

from copy import deepcopy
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
from lit_rl.experience.exploration import RandomActions, linear
from lit_rl.networks.encoders import Encoder, ImageEncoder, MixedEncoder, VectorEncoder
from lit_rl.networks.q_network import QNetwork
from lit_rl.replay.batch import Batch
from lit_rl.replay.samplers import Sampler, WeightedSampler

SamplerName = Literal["uniform", "td_error", "prediction_error"]


class DQN(OffPolicyAgent):
    """Q-learning for discrete actions, with a target network and a clipped error.

    Args:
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
        reward_scale: Rewards are multiplied by this for learning. Default: 1 / their typical size.
        sampler: What sets a transition's chance of being replayed.
        exponent: The chance is in proportion to the error to this power.
        correction: Importance correction, from 0 (none) to 1 (full).
    """

    traceable = True
    samplers: tuple[SamplerName, ...] = ("uniform", "td_error")
    choices: Tensor

    def __init__(
        self,
        *args: Any,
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
        reward_scale: float | None = None,
        sampler: SamplerName = "uniform",
        exponent: float = 1.0,
        correction: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        require(hidden is None or min(hidden, default=0) > 0, "model.hidden", hidden, "layer sizes")
        require(sampler in self.samplers, "model.sampler", sampler, f"one of {self.samplers}")
        require_positive(
            "model", target_sync=target_sync, longest_hold=longest_hold, reward_scale=reward_scale
        )
        require_not_negative("model", epsilon_steps=epsilon_steps, exponent=exponent)
        require(0 <= action_gap < 1, "model.action_gap", action_gap, "from 0 to below 1")
        require_fraction(
            "model", epsilon_start=epsilon_start, epsilon_end=epsilon_end, correction=correction
        )

    def build(self, interface: Interface) -> None:
        if not interface.choices:
            raise UserError(
                f"{type(self).__name__} needs discrete actions, and {self.env.id or 'the log'} has "
                "continuous ones. Use NAF, starting from --config naf_pendulum."
            )
        settings, shape = self.hparams, interface.observation_shape
        scan = settings.scan_rows

        def see(shape: tuple[int, ...], is_bytes: bool) -> ImageEncoder:
            return ImageEncoder(
                shape, is_bytes, settings.convolutions, settings.subtract_background, scan
            )

        encoder: Encoder
        hidden = settings.hidden or [512]
        if interface.is_image:
            encoder = see(shape, interface.observation_dtype == "uint8")
        elif interface.images:
            encoder = MixedEncoder(shape[0], interface.images, see, settings.layer_norm)
        else:
            require(not scan, "model.scan_rows", scan, "left out, except on images")
            encoder = VectorEncoder(shape[0], settings.hidden or [128, 128], settings.layer_norm)
            hidden = []
        actions = len(interface.choices)
        self.q = QNetwork(encoder, hidden, actions, settings.layer_norm, settings.dueling)
        self.target = deepcopy(self.q).requires_grad_(False)
        self.register_buffer("choices", torch.tensor(interface.choices), persistent=False)
        self.random = RandomActions(self.env.num_envs, actions)
        clip = settings.clip_rewards
        self.clip_rewards = interface.stacked if clip is None else clip

    def fixed_reward_scale(self) -> float | None:
        return self.hparams.reward_scale or (1.0 if self.clip_rewards else None)

    def rescale_values(self, factor: float) -> None:
        self.q.rescale(factor)
        self.target.rescale(factor)

    def make_sampler(self, rng: np.random.Generator, capacity: int) -> Sampler:
        if self.hparams.sampler == "uniform":
            return super().make_sampler(rng, capacity)
        return WeightedSampler(rng, capacity, self.hparams.exponent, self.hparams.correction)

    def calibrate(self, examples: Batch) -> None:
        self.q.encode.fit(examples.obs)
        self.sync_target()

    def forward(self, obs: Tensor) -> Tensor:
        return self.choices[self.q(obs).argmax(1)]

    @property
    def epsilon(self) -> float:
        settings = self.hparams
        if self.pretrained:
            return settings.epsilon_end
        return linear(
            settings.epsilon_start, settings.epsilon_end, settings.epsilon_steps, self.steps
        )

    def explore(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        settings = self.hparams
        longest = settings.longest_hold if self.epsilon > settings.epsilon_end else 1
        if not self.calibrated:
            return self.random.mix(0, 1, longest, self.rng), 0.0
        q = self.consult_often(self.q, obs)
        actions = self.random.mix(q.argmax(1), self.epsilon, longest, self.rng)
        return actions, q.max(1) * self.units.unit

    def loss(self, batch: Batch) -> Tensor:
        return self.td_loss(self.q.encode(batch.obs), batch)

    def td_loss(self, features: Tensor, batch: Batch) -> Tensor:
        return self.clipped_loss(self.td_error(features, batch), batch)

    def clipped_loss(self, error: Tensor, batch: Batch) -> Tensor:
        """The Huber loss, whose gradient is the TD error clipped to ±1."""
        if self.hparams.sampler == "td_error":
            self.sampler.update(batch.slots, error.detach().abs())
        loss = batch.mean(F.huber_loss(error, torch.zeros_like(error), reduction="none"))
        self.track("loss/td", loss)
        return loss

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

    def after_step(self, before: int, ended: np.ndarray) -> None:
        super().after_step(before, ended)
        every = self.hparams.target_sync
        if self.steps // every > before // every:
            self.sync_target()

    def sync_target(self) -> None:
        self.target.load_state_dict(self.q.state_dict())

    def schedules(self) -> dict[str, float]:
        return {"exploration/epsilon": self.epsilon}

    def rank_state(self) -> dict[str, Any]:
        return super().rank_state() | {"random": self.random.state_dict()}

    def load_rank_state(self, state: dict[str, Any]) -> None:
        super().load_rank_state(state)
        if "random" in state:  # the earliest runs held no action
            self.random.load_state_dict(state["random"])
