"""Off-policy reinforcement learning on PyTorch Lightning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_rl.agents.dqn import DQN as DQN
    from lit_rl.agents.losses import LossOutput as LossOutput
    from lit_rl.agents.losses import Objective as Objective
    from lit_rl.agents.naf import NAF as NAF
    from lit_rl.agents.off_policy import OffPolicyAgent as OffPolicyAgent
    from lit_rl.agents.td3 import TD3 as TD3
    from lit_rl.agents.weighted_dqn import WeightedDQN as WeightedDQN
    from lit_rl.envs.config import EnvConfig as EnvConfig
    from lit_rl.logs import read_log as read_log
    from lit_rl.policy.loading import load_policy as load_policy
    from lit_rl.workflows.fit import train as train

# Imported on first use: Lightning takes seconds to load, and a log or a policy does not need it.
_HOMES = {
    "DQN": "agents.dqn",
    "NAF": "agents.naf",
    "TD3": "agents.td3",
    "EnvConfig": "envs.config",
    "LossOutput": "agents.losses",
    "Objective": "agents.losses",
    "OffPolicyAgent": "agents.off_policy",
    "WeightedDQN": "agents.weighted_dqn",
    "load_policy": "policy.loading",
    "read_log": "logs",
    "train": "workflows.fit",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lit_rl' has no attribute {name!r}")
    return getattr(import_module(f"lit_rl.{_HOMES[name]}"), name)
