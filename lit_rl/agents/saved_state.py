"""What an agent puts in a checkpoint, and how it carries on from one."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.checkpoint import FORMAT_KEY, FORMAT_VERSION, read_checkpoint
from lit_rl.errors import UserError, require


def policy_state(agent: Any) -> dict[str, Any]:
    """All that `load_policy` and `init_from` need."""
    history = agent.history
    if agent.collector and agent.steps and agent.collector.extremes.size:
        low, high = agent.collector.extremes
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


def training_state(agent: Any) -> dict[str, Any]:
    """What resuming needs besides."""
    return {
        "updates": agent.updates,
        "pretrained": agent.pretrained,
        "uncalibrated_parts": agent.uncalibrated_parts,
        "statistics": agent.statistics.state_dict(),
        "ranks": agent.trainer.world_size,
        "first_rank": agent.rank_state(),
    }


def resume(agent: Any, checkpoint: dict[str, Any]) -> None:
    _check_resumable(agent, checkpoint)
    training = checkpoint["training"]
    agent.load_policy_state(checkpoint)
    agent.stream.steps, agent.updates = checkpoint["steps"], training["updates"]
    agent.pretrained = training["pretrained"]
    agent.uncalibrated_parts = training.get("uncalibrated_parts", False)
    agent.statistics.load_state_dict(training["statistics"])
    if agent.global_rank == 0:
        agent.load_rank_state(training["first_rank"])
    else:
        name = checkpoint["rank_files"][agent.global_rank - 1]
        agent.load_rank_state(read_checkpoint(Path(agent.trainer.ckpt_path).with_name(name)))


def _check_resumable(agent: Any, checkpoint: dict[str, Any]) -> None:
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
