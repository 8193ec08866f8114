"""A trained policy, to call from a user's own code."""

import math
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.checkpoint import find_checkpoint, read_checkpoint
from lit_rl.envs.observations import LARGEST_READING, as_bytes, flatten, out_of_range
from lit_rl.errors import UserError
from lit_rl.users_code import import_for_run


class Policy:
    """Raw observations to actions in the environment's units, without exploration.

    It takes one observation or a batch: an array, the environment's own tuple or dict, or a
    mapping from `observation_names` to readings.
    """

    def __init__(self, agent: OffPolicyAgent) -> None:
        self.agent = agent
        self.interface = interface = agent.interface
        readings = 0 if interface.is_image else interface.observation_shape[0]
        self.observation_names = interface.observation_names or [
            f"obs_{i}" for i in range(readings)
        ]
        self.action_names = interface.action_names or [
            f"action_{i}" for i in range(math.prod(interface.action_shape))
        ]

    def __call__(self, observation: Any) -> np.ndarray:
        obs, shape = self._as_array(observation), self.interface.observation_shape
        single = obs.shape == shape
        if not single and obs.shape[1:] != shape:
            raise UserError(f"The observation has shape {obs.shape}; this policy takes {shape}.")
        batch = obs[None] if single else obs
        if where := out_of_range(batch):
            name = "A pixel" if self.interface.is_image else repr(self.observation_names[where[1]])
            raise UserError(
                f"{name} is {batch[where]!s}; every reading must be a number within "
                f"±{LARGEST_READING:g}."
            )
        actions = self.act(batch).reshape(len(batch), *self.interface.action_shape)
        return actions[0] if single else actions

    def act(self, batch: np.ndarray) -> np.ndarray:
        """Actions for a batch that is already in the policy's own form."""
        actions = self.agent.consult(self.agent.forward, batch)
        return np.rint(actions).astype(np.int64) if self.interface.whole_actions else actions

    def _as_array(self, observation: Any) -> np.ndarray:
        layout = self.interface.layout
        try:
            if isinstance(observation, Mapping) and (
                not layout or self.observation_names[0] in observation
            ):
                columns = [_reading(observation, name) for name in self.observation_names]
                return np.stack(columns, -1)
            if layout:
                return flatten(layout, observation)
            if self.interface.observation_dtype == "uint8":
                return np.array(as_bytes(observation), order="C")
            return np.array(observation, np.float32, order="C")
        except KeyError as error:
            raise UserError(f"The observation has no reading named {error}.") from None


def _reading(readings: Mapping[str, Any], name: str) -> np.ndarray:
    try:
        return np.asarray(readings[name], np.float32)
    except TypeError, ValueError:
        raise UserError(f"{name!r} is {readings[name]!r}, which is not a number.") from None


def load_policy(run: str | Path, allow: Iterable[str] = ()) -> Policy:
    """The policy in a checkpoint, or a run folder's best one. It opens no environment.

    `allow` names modules that it may import, besides those installed or trained with here.
    """
    path = find_checkpoint(run)
    state = read_checkpoint(path)
    module, _, name = state["agent"].rpartition(".")
    import_for_run(path, [module], allow)
    kind = getattr(sys.modules.get(module), name, None)
    if not (isinstance(kind, type) and issubclass(kind, OffPolicyAgent)):
        raise UserError(f"{path} names {state['agent']}, which is not an agent.")
    with torch.random.fork_rng(devices=[]):  # building networks draws from the caller's generator
        agent = kind(**state["hyper_parameters"])
        agent.on_load_checkpoint(state)
    if not agent.is_finite():
        raise UserError(f"{path} holds weights that are not finite.")
    return Policy(agent.eval())
