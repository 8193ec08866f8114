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
from lit_rl.networks.encoders import ImageEncoder
from lit_rl.networks.q_network import QNetwork
from lit_rl.plugins import Plugin
from lit_rl.policy.kinds import GreedyPolicy
from lit_rl.replay.batch import Batch
from lit_rl.replay.samplers import Sampler, WeightedSampler


def _chosen(outputs: Tensor, action: Tensor) -> Tensor:
    rest = outputs.shape[2:]
    return outputs.gather(1, action.view(-1, 1, *[1] * len(rest)).expand(-1, 1, *rest)).squeeze(1)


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
        atoms: Learn each value as a distribution over so many points. Default: as one number.
        shift: In each update, move each image at random by up to so many pixels each way.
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
        atoms: int | None = None,
        shift: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        check_hidden(hidden)
        require_positive("model", target_sync=target_sync, longest_hold=longest_hold)
        require_not_negative("model", epsilon_steps=epsilon_steps, exponent=exponent)
        require(atoms is None or 3 <= atoms <= 1000, "model.atoms", atoms, "from 3 to 1,000")
        require(0 <= action_gap < 1, "model.action_gap", action_gap, "from 0 to below 1")
        require_fraction(
            "model", epsilon_start=epsilon_start, epsilon_end=epsilon_end, correction=correction
        )

    def build(self, interface: Interface) -> None:
        super().build(interface)
        self.target = deepcopy(self.q).requires_grad_(False)
        sees = isinstance(self.q.encode, ImageEncoder)
        most = min(sorted(interface.observation_shape)[-2:]) // 4 if sees else 0
        shift, expected = self.hparams.shift, f"from 0 to {most}" if sees else "0, except on images"
        require(0 <= shift <= most, "model.shift", shift, expected)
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
        return self.td_loss(self.encode(self.q, batch.obs), batch)

    def encode(self, network: QNetwork, obs: Tensor) -> Tensor:
        """As an update sees them."""
        shift = self.hparams.shift
        return network.encode(obs, shift) if shift else network.encode(obs)

    def td_loss(self, features: Tensor, batch: Batch) -> LossOutput:
        after = self.encode(self.target, batch.next_obs)
        return self.value_loss(self.q.hidden(features), batch, self.target.hidden(after))

    def value_loss(self, hidden: Tensor, batch: Batch, ahead: Tensor) -> LossOutput:
        """From the last hidden layers of the state, and of the next state in the target network."""
        outputs, reward = self.q.outputs(hidden), batch.reward * self.units.factor
        if gap := self.hparams.action_gap:  # advantage learning (Bellemare et al., 2016)
            q = self.q.values(outputs.detach())
            reward = reward.sub(q.amax(1) - _chosen(q, batch.action), alpha=gap)
        ours, later = _chosen(outputs, batch.action), self._best(batch, ahead)
        if atoms := self.q.atoms:
            target = atoms.project(later.softmax(1), reward, batch.discount)
            losses = F.kl_div(ours.log_softmax(1), target, reduction="none").sum(1)
            errors = losses.detach().clamp(min=0)  # it may round to below
        else:  # Huber's loss, whose gradient is the TD error clipped to ±1
            target = torch.addcmul(reward, batch.discount, later)
            losses = F.huber_loss(ours, target, reduction="none")
            errors = (ours.detach() - target).abs()
        loss = batch.mean(losses)
        return LossOutput(loss, errors, {"loss/td": loss})

    @torch.no_grad()
    def _best(self, batch: Batch, ahead: Tensor) -> Tensor:
        """The target network's output for the best action in the next state."""
        outputs = self.target.outputs(ahead)
        if not (self.hparams.double or self.q.atoms):
            return outputs.amax(1)
        q = self.q(batch.next_obs) if self.hparams.double else self.target.values(outputs)
        return _chosen(outputs, q.argmax(1))

    def td_target(self, batch: Batch) -> Tensor:
        later = self._best(batch, self.target.hidden(self.target.encode(batch.next_obs)))
        reward = batch.reward * self.units.factor
        return torch.addcmul(reward, batch.discount, self.target.values(later))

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
