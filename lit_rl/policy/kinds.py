"""The networks that act, and how. An agent inherits one, and adds what learning needs."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.envs.interface import Interface
from lit_rl.errors import UserError, require
from lit_rl.networks.actor_critic import Actor
from lit_rl.networks.atoms import Atoms
from lit_rl.networks.encoders import (
    Encoder,
    ImageEncoder,
    MixedEncoder,
    UsersEncoder,
    VectorEncoder,
)
from lit_rl.networks.q_network import QNetwork
from lit_rl.networks.scaler import VectorScaler
from lit_rl.policy.rules import Rules


class GreedyPolicy(nn.Module):
    """The action with the highest Q-value."""

    hparams: Any
    choices: Tensor

    def build(self, interface: Interface) -> None:
        if not interface.choices:
            raise UserError(
                f"{type(self).__name__} needs discrete actions, and these are continuous. "
                "Use NAF, starting from --config naf_pendulum."
            )
        settings, actions = self.hparams, len(interface.choices)
        encoder, hidden = self._make_encoder(interface)
        atoms = Atoms(count, settings["gamma"]) if (count := settings.get("atoms")) else None
        self.q = QNetwork(
            encoder, hidden, actions, settings["layer_norm"], settings["dueling"], atoms
        )
        self.register_buffer("choices", torch.tensor(interface.choices), persistent=False)

    def _make_encoder(self, interface: Interface) -> tuple[Encoder, list[int]]:
        """And the sizes of the layers that follow it."""
        settings, shape = self.hparams, interface.observation_shape
        hidden, scan = settings["hidden"], settings.get("scan_rows")
        is_bytes = interface.observation_dtype == "uint8"

        def see(shape: tuple[int, ...], is_bytes: bool) -> ImageEncoder:
            layers, subtracts = settings["convolutions"], settings["subtract_background"]
            return ImageEncoder(shape, is_bytes, layers, subtracts, scan)

        if own := settings.get("encoder"):
            return UsersEncoder(own, shape, is_bytes), hidden or [128]
        if interface.is_image:
            return see(shape, is_bytes), hidden or [512]
        if interface.images:
            mixed = MixedEncoder(shape[0], interface.images, see, settings["layer_norm"])
            return mixed, hidden or [512]
        require(not scan, "model.scan_rows", scan, "left out, except on images")
        return VectorEncoder(shape[0], hidden or [128, 128], settings["layer_norm"]), []

    def forward(self, obs: Tensor) -> Tensor:
        return self.choices[self.q(obs).argmax(1)]


class ContinuousPolicy(nn.Module):
    """μ(s), or its moving average, held to the levers' limits and rules."""

    hparams: Any
    middle: Tensor
    half_range: Tensor

    def build(self, interface: Interface) -> None:
        name, settings = type(self).__name__, self.hparams
        if interface.choices:
            raise UserError(
                f"{name} needs continuous actions, and these are discrete. "
                "Use WeightedDQN, starting from --config dqn_weighted_cartpole."
            )
        if interface.is_image or any(is_bytes for *_, is_bytes in interface.images):
            raise UserError(f"{name} needs readings, and the environment gives images.")
        low, high = torch.tensor(interface.action_low), torch.tensor(interface.action_high)
        self.sizes = [*interface.observation_shape, *(settings["hidden"] or [64, 64])]
        self.scaler = VectorScaler(interface.observation_shape)
        self.scaler.scale.zero_()  # the warm-up must not depend on the readings' units
        self.mu = Actor(self.sizes, len(low), settings["layer_norm"], settings.get("encoder"))
        self.mu_target = deepcopy(self.mu).requires_grad_(False)
        self.register_buffer("middle", (high + low) / 2)
        self.register_buffer("half_range", torch.where(high > low, (high - low) / 2, 1.0))
        self.rules = Rules(interface.past, interface.rules, low, high)

    def forward(self, obs: Tensor) -> Tensor:
        mu = self.mu_target if self.hparams["average_policy"] else self.mu
        return self.allowed(mu(self.scaler(obs)), obs)

    def allowed(self, mu: Tensor, obs: Tensor) -> Tensor:
        """The action, in the levers' own units, for this value of μ."""
        return self.rules.forward(torch.addcmul(self.middle, self.half_range, mu), obs)

    def scaled(self, action: Tensor) -> Tensor:
        """In μ's units, where the limits are ±1."""
        return (action - self.middle).div_(self.half_range)
