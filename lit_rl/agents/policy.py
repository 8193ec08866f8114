"""A trained policy, to call from a user's own code."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_rl.agents.off_policy import OffPolicyAgent
from lit_rl.checkpoint import find_checkpoint, read_checkpoint
from lit_rl.envs.interface import flatten
from lit_rl.errors import UserError, require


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
            f"action_{i}" for i in range(len(interface.action_low) or 1)
        ]

    def __call__(self, observation: Any) -> np.ndarray:
        obs, shape = self._as_array(observation), self.interface.observation_shape
        single = obs.shape == shape
        if not single and obs.shape[1:] != shape:
            raise UserError(f"The observation has shape {obs.shape}; this policy takes {shape}.")
        batch = obs[None] if single else obs
        if batch.dtype != np.uint8 and not np.isfinite(batch).all():
            where = tuple(np.argwhere(~np.isfinite(batch))[0])
            name = "A pixel" if self.interface.is_image else repr(self.observation_names[where[1]])
            raise UserError(f"{name} is {batch[where]}; every reading must be a finite number.")
        actions = self.act(batch).reshape(len(batch), *self.interface.action_shape)
        return actions[0] if single else actions

    def act(self, batch: np.ndarray) -> np.ndarray:
        """Actions for a batch that is already in the policy's own form."""
        return self.agent.consult(self.agent.forward, batch)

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
            is_bytes = getattr(observation, "dtype", None) == np.uint8
            return np.array(observation, np.uint8 if is_bytes else np.float32, order="C")
        except KeyError as error:
            raise UserError(f"The observation has no reading named {error}.") from None


def _reading(readings: Mapping[str, Any], name: str) -> np.ndarray:
    try:
        return np.asarray(readings[name], np.float32)
    except TypeError, ValueError:
        raise UserError(f"{name!r} is {readings[name]!r}, which is not a number.") from None


def load_policy(run: str | Path) -> Policy:
    """The policy in a checkpoint, or a run folder's best one. It opens no environment."""
    path = find_checkpoint(run)
    state = read_checkpoint(path)
    module, _, name = state["agent"].rpartition(".")
    try:
        kind = getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise UserError(f"{path} needs the class {state['agent']}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, OffPolicyAgent)):
        raise UserError(f"{path} names {state['agent']}, which is not an agent.")
    with torch.random.fork_rng(devices=[]):  # building networks draws from the caller's generator
        agent = kind(**state["hyper_parameters"])
        agent.on_load_checkpoint(state)
    if not agent.is_finite():
        raise UserError(f"{path} holds weights that are not finite.")
    return Policy(agent.eval())


def start_from(agent: OffPolicyAgent, state: dict[str, Any]) -> None:
    """Give a connected agent the networks and scaling of a saved one."""
    saved = state["interface"]
    for what, key in (("observations of shape", "observation_shape"), ("actions", "choices")):
        if (theirs := saved[key]) != (ours := getattr(agent.interface, key)):
            raise UserError(f"init_from has {what} {theirs}, and this run has {ours}.")
    if (theirs := len(saved["action_low"])) != (ours := len(agent.interface.action_low)):
        raise UserError(f"init_from has {theirs} action(s), and this run has {ours}.")
    for key in ("hidden", "convolutions", "scan_rows", "layer_norm", "dueling"):
        theirs, ours = state["hyper_parameters"].get(key), agent.hparams.get(key)
        require(ours == theirs, f"model.{key}", ours, f"{theirs}, as in init_from")
    # An A-network on one side only does not matter to the policy.
    weights = {name: state["state_dict"].get(name, own) for name, own in agent.state_dict().items()}
    try:
        agent.load_policy_state(state | {"state_dict": weights})
    except RuntimeError as error:
        raise UserError(f"init_from does not fit this model: {error}") from error
    agent.pretrained = agent.calibrated
    names = {key: saved[key] for key in ("observation_names", "action_names") if saved[key]}
    for key, theirs in names.items():
        if (ours := getattr(agent.interface, key)) and ours != theirs:
            raise UserError(f"init_from has the columns {theirs}, and the log has {ours}.")
    agent.interface = replace(agent.interface, **names)
