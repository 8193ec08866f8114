"""Off-policy reinforcement learning on PyTorch Lightning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_rl.agents.dqn import DQN
    from lit_rl.agents.naf import NAF
    from lit_rl.agents.policy import load_policy
    from lit_rl.agents.weighted_dqn import WeightedDQN
    from lit_rl.envs.config import EnvConfig
    from lit_rl.logs import read_log

__all__ = ["DQN", "NAF", "EnvConfig", "WeightedDQN", "load_policy", "read_log"]

# Imported on first use: Lightning takes seconds to load, and reading a log does not need it.
_HOMES = {
    "DQN": "agents.dqn",
    "NAF": "agents.naf",
    "EnvConfig": "envs.config",
    "WeightedDQN": "agents.weighted_dqn",
    "load_policy": "agents.policy",
    "read_log": "logs",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lit_rl' has no attribute {name!r}")
    return getattr(import_module(f"lit_rl.{_HOMES[name]}"), name)
