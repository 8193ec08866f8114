"""A trained policy, to call from a user's own code."""

import math
import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_rl.checkpoint import find_checkpoint, read_checkpoint
from lit_rl.envs.config import EnvConfig
from lit_rl.envs.interface import Interface
from lit_rl.envs.observations import LARGEST_READING, as_bytes, flatten, out_of_range
from lit_rl.errors import UserError
from lit_rl.past import Past
from lit_rl.policy.acting import acting, are_finite, finite
from lit_rl.policy.kinds import ContinuousPolicy, GreedyPolicy
from lit_rl.policy.memory import first_state, next_state
from lit_rl.users_code import import_for_run, modules_named

CPU = torch.device("cpu")
KEEPS_PAST = " It needs the past too: give policy.step each step's named readings and levers."
# Our own agents' policies, which load without the agents, and so without Lightning.
KINDS = {
    "lit_rl.agents.dqn.DQN": GreedyPolicy,
    "lit_rl.agents.weighted_dqn.WeightedDQN": GreedyPolicy,
    "lit_rl.agents.naf.NAF": ContinuousPolicy,
    "lit_rl.agents.td3.TD3": ContinuousPolicy,
}


class Policy:
    """Raw observations to actions in the environment's units, without exploration.

    It takes one observation or a batch: an array, the environment's own tuple or dict, or a
    mapping from `observation_names` to readings.
    """

    def __init__(
        self, network: torch.nn.Module, interface: Interface, saved: dict[str, Any] | None = None
    ) -> None:
        self.network, self.interface = network, interface
        self.device = next(network.parameters()).device
        self.env = EnvConfig(**saved["env"] if saved else {})  # what it was trained in
        self.history: dict[str, Any] = saved["history"] if saved else {}  # and on
        readings = 0 if interface.is_image else interface.observation_shape[0]
        self.observation_names = interface.observation_names or [
            f"obs_{i}" for i in range(readings)
        ]
        self.action_names = interface.action_names or [
            f"action_{i}" for i in range(math.prod(interface.action_shape))
        ]
        self.past = Past.of(self.observation_names, self.action_names)
        self.reset()

    def reset(self) -> None:
        """Forget the past that `step` has kept."""
        self._state: torch.Tensor | None = None

    def step(self, readings: Mapping[str, Any]) -> dict[str, Any]:
        """The levers for one step's named readings, or for arrays of them, one for each machine.

        A policy that needs its levers' past also reads where each stands, under its name.
        """
        past = self.past
        if not (isinstance(readings, Mapping) and past.readings):
            raise UserError("policy.step takes a mapping from the readings' names to numbers.")
        now = torch.from_numpy(_named(readings, past.readings))
        levers = torch.from_numpy(_named(readings, past.levers)) if past.earlier_levers else now
        if self._state is None:
            state = first_state(past, now, levers)
        elif self._state.shape[:-1] == now.shape[:-1]:
            state = next_state(past, self._state, levers, now)
        else:
            raise UserError("The number of machines has changed. Call policy.reset() first.")
        actions = self._answer(state.numpy())
        self._state = state  # only now, so that a reading which is refused leaves no trace
        by_lever = actions.reshape(*now.shape[:-1], -1).T
        return dict(zip(past.levers, by_lever if now.ndim > 1 else by_lever.tolist(), strict=True))

    def __call__(self, observation: Any) -> np.ndarray:
        return self._answer(self._as_array(observation))

    def _answer(self, obs: np.ndarray) -> np.ndarray:
        shape = self.interface.observation_shape
        single = obs.shape == shape
        if not single and obs.shape[1:] != shape:
            raise UserError(
                f"The observation has shape {obs.shape}; this policy takes {shape}."
                + KEEPS_PAST * any(self.past.depths)
            )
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
        obs = torch.from_numpy(batch)
        with acting(device := self.device):
            actions = finite(self.network.forward(obs if device == CPU else obs.to(device)))
        return np.rint(actions).astype(np.int64) if self.interface.whole_actions else actions

    def _as_array(self, observation: Any) -> np.ndarray:
        layout = self.interface.layout
        try:
            if isinstance(observation, Mapping) and (
                not layout or self.observation_names[0] in observation
            ):
                return _named(observation, self.observation_names)
            if layout:
                return flatten(layout, observation)
            if self.interface.observation_dtype == "uint8":
                return np.array(as_bytes(observation), order="C")
            return np.array(observation, np.float32, order="C")
        except KeyError as error:
            raise UserError(f"The observation has no reading named {error}.") from None


def _named(readings: Mapping[str, Any], names: Iterable[str]) -> np.ndarray:
    return np.stack([_reading(readings, name) for name in names], -1)


def _reading(readings: Mapping[str, Any], name: str) -> np.ndarray:
    try:
        return np.asarray(readings[name], np.float32)
    except KeyError:
        hint = KEEPS_PAST * name.endswith("[-1]")
        raise UserError(f"The observation has no reading named {name!r}.{hint}") from None
    except TypeError, ValueError:
        raise UserError(f"{name!r} is {readings[name]!r}, which is not a number.") from None


def load_policy(run: str | Path, allow: Iterable[str] = ()) -> Policy:
    """The policy in a checkpoint, or a run folder's best one. It opens no environment.

    `allow` names modules that it may import, besides those installed or trained with here.
    """
    path = find_checkpoint(run)
    return policy_in(read_checkpoint(path), path, allow)


def policy_in(state: dict[str, Any], path: Path, allow: Iterable[str] = ()) -> Policy:
    """The same, of a checkpoint that has been read from `path`."""
    interface, settings = Interface(**state["interface"]), state["hyper_parameters"]
    with torch.random.fork_rng(devices=[]):  # building networks draws from the caller's generator
        if kind := KINDS.get(state["agent"]):
            import_for_run(path, modules_named({"encoder": settings.get("encoder")}), allow)
            network: Any = kind()
            network.hparams = settings
            network.build(interface)
            network.load_state_dict({key: state["state_dict"][key] for key in network.state_dict()})
        else:
            network = _users_agent(path, state, allow)
    if not are_finite(network.parameters()):
        raise UserError(f"{path} holds weights that are not finite.")
    return Policy(network.eval(), interface, {key: state[key] for key in ("env", "history")})


def _users_agent(path: Path, state: dict[str, Any], allow: Iterable[str]) -> Any:
    module, _, name = state["agent"].rpartition(".")
    import_for_run(path, {module, *modules_named(state["hyper_parameters"])}, allow)
    kind = getattr(sys.modules.get(module), name, None)
    base = import_module("lit_rl.agents.off_policy").OffPolicyAgent  # its module has done so
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UserError(f"{path} names {state['agent']}, which is not an agent.")
    agent = kind(**state["hyper_parameters"])
    agent.on_load_checkpoint(state)
    return agent
