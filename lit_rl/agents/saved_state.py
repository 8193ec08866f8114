"""What an agent puts in a checkpoint, and how it carries on from one."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lit_rl.checkpoint import FORMAT_KEY, FORMAT_VERSION, read_checkpoint, upgrade
from lit_rl.envs.config import EnvConfig
from lit_rl.envs.interface import Interface
from lit_rl.errors import UserError, require

if TYPE_CHECKING:
    from lit_rl.agents.off_policy import OffPolicyAgent


def policy_state(agent: OffPolicyAgent) -> dict[str, Any]:
    """All that `load_policy` and `init_from` need."""
    history, collector = agent.history, agent.stream.collector
    if collector and agent.steps and collector.extremes.size:
        low, high = collector.extremes
        history = history | widened(history, low.min(0), high.max(0))
    return {
        FORMAT_KEY: FORMAT_VERSION,
        "agent": f"{type(agent).__module__}.{type(agent).__qualname__}",
        "hyper_parameters": dict(agent.hparams),
        "env": asdict(agent.env),
        "interface": asdict(agent.interface),
        "history": history,
        "calibrated": agent.calibrated,
        "steps": agent.steps,
        "state_dict": {name: t.to("cpu", copy=True) for name, t in agent.state_dict().items()},
    }


def passed_a_gate(history: dict[str, Any]) -> bool:
    """Whether the policy with this history is one that method F improved."""
    return history.get("rehearsal", {}).get("improved", False)


def rank_state(agent: OffPolicyAgent) -> dict[str, Any]:
    """What differs from rank to rank."""
    tracked = {name: (float(total), n) for name, (total, n) in agent.reporter.tracked.items()}
    state = agent.stream.rank_state() | {"torch_rng": torch.get_rng_state(), "tracked": tracked}
    if (device := agent.trainer.strategy.root_device).type == "cuda":
        state["cuda_rng"] = torch.cuda.get_rng_state(device)
    return state


def save(agent: OffPolicyAgent, checkpoint: dict[str, Any]) -> None:
    checkpoint |= policy_state(agent)
    checkpoint["training"] = {
        "updates": agent.updates,
        "pretrained": agent.pretrained,
        "uncalibrated_parts": agent.uncalibrated_parts,
        "statistics": agent.statistics.state_dict(),
        "ranks": agent.trainer.world_size,
        "first_rank": rank_state(agent),
    }


def load_policy(agent: OffPolicyAgent, state: dict[str, Any]) -> None:
    agent.load_state_dict(state["state_dict"])
    agent.history, agent.calibrated = state["history"], state["calibrated"]


def load(agent: OffPolicyAgent, checkpoint: dict[str, Any]) -> None:
    upgrade(checkpoint)
    if agent.connected:
        _resume(agent, checkpoint)
    else:  # `load_from_checkpoint`, which wants only the policy
        agent.env = EnvConfig(**checkpoint["env"])
        agent.connect(lambda _: Interface(**checkpoint["interface"]), live=False)
        agent.load_policy_state(checkpoint)


def _resume(agent: OffPolicyAgent, checkpoint: dict[str, Any]) -> None:
    _check_resumable(agent, checkpoint)
    training = checkpoint["training"]
    agent.load_policy_state(checkpoint)
    agent.stream.steps, agent.updates = checkpoint["steps"], training["updates"]
    agent.pretrained = training["pretrained"]
    agent.uncalibrated_parts = training.get("uncalibrated_parts", False)
    agent.statistics.load_state_dict(training["statistics"])
    state = training["first_rank"]
    if agent.global_rank:
        name = checkpoint["rank_files"][agent.global_rank - 1]
        state = read_checkpoint(Path(str(agent.trainer.ckpt_path)).with_name(name))
    agent.stream.load_rank_state(state)
    torch.set_rng_state(state["torch_rng"].clone())
    if (device := agent.trainer.strategy.root_device).type == "cuda" and "cuda_rng" in state:
        torch.cuda.set_rng_state(state["cuda_rng"].clone(), device)
    agent.reporter.tracked = {
        name: (float(own[0]), own[1]) for name, own in state["tracked"].items()
    }


def _check_resumable(agent: OffPolicyAgent, checkpoint: dict[str, Any]) -> None:
    for key, saved in checkpoint["hyper_parameters"].items():
        given = agent.hparams.get(key)
        require(given == saved, f"model.{key}", given, f"{saved!r} to resume this run")
    ranks, saved = agent.trainer.world_size, checkpoint["training"]["ranks"]
    require(ranks == saved, "The number of devices", ranks, f"{saved} to resume this run")
    if ranks > 1 and "rank_files" not in checkpoint:
        raise UserError("This checkpoint holds one rank's replay. Save with lit_rl's Saver.")


def widened(history: dict[str, Any], low: np.ndarray, high: np.ndarray) -> dict[str, list[float]]:
    """The range of observations that `history` has seen, with these added."""
    return {
        "seen_low": np.minimum(history.get("seen_low", low), low).tolist(),
        "seen_high": np.maximum(history.get("seen_high", high), high).tolist(),
    }
