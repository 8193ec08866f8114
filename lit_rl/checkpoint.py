"""Checkpoint files: versioned, written atomically, and read without unpickling."""

import os
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from lit_rl.errors import UserError
from lit_rl.files import replacing

FORMAT_KEY = "lit_rl_format"
FORMAT_VERSION = 2
POLICY_KEYS = (
    *("agent", "hyper_parameters", "env", "interface"),
    *("history", "calibrated", "steps", "state_dict"),
)
REPLAY_KEYS = ("training", "collector")  # in last.ckpt, and in a further rank's file


def find_checkpoint(run: str | Path, prefer: tuple[str, ...] = ("best", "last")) -> Path:
    """A run folder's checkpoint, or the file that was named."""
    path = Path(run)
    if path.is_file():
        return path
    if not path.exists():
        raise UserError(f"{run}: no such run folder or checkpoint.")
    for name in prefer:
        if (found := path / "checkpoints" / f"{name}.ckpt").is_file():
            return found
    hint = " Name one of its version_N folders." if any(path.glob("version_*")) else ""
    raise UserError(f"{run} has no checkpoints/{prefer[-1]}.ckpt.{hint}")


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Replay is mapped, not read, so taking a policy from a large checkpoint is quick."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except FileNotFoundError, PermissionError:
        raise
    except Exception as error:
        raise UserError(f"{path} is cut short, damaged or not a lit_rl checkpoint.") from error
    if not isinstance(content, dict) or FORMAT_KEY not in content:
        raise UserError(f"{path} is not a lit_rl checkpoint.")
    if content[FORMAT_KEY] not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{path} has format version {content[FORMAT_KEY]}, and this lit_rl reads versions "
            f"up to {FORMAT_VERSION}. Upgrade lit_rl."
        )
    # The file stays in memory for as long as any tensor is mapped from it.
    return upgrade({k: v if k in REPLAY_KEYS else deepcopy(v) for k, v in content.items()})


def upgrade(content: dict[str, Any]) -> dict[str, Any]:
    """Bring a checkpoint, or a further rank's file, to today's format, in place."""
    if content.get(FORMAT_KEY) == 1:
        rank = content.get("training", {}).get("first_rank", content)
        rank["exploration"] = rank.pop("random", None) or rank.pop("noise", None)
        callbacks = content.get("callbacks", {})
        if safeguard := callbacks.get("Pretraining", {}).pop("safeguard", None):
            callbacks["Safeguard"] = safeguard
        saved_model = content.get("config", {}).get("model", {}).get("init_args", {})
        for settings in (content.get("hyper_parameters", {}), saved_model):
            if "predictor_pool" in settings:  # the earliest weighted runs had only the paper's rule
                settings.setdefault("td_share", 0.0)
        if "state_dict" in content:
            kept = [safeguard["best"], *safeguard["weights"]] if safeguard else []
            units = _reward_units(content)
            for weights in filter(None, [content["state_dict"], *kept]):
                weights |= units
    content[FORMAT_KEY] = FORMAT_VERSION
    return content


def _reward_units(content: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Format 2 keeps the rewards' scale with the weights. Before, only NAF had one."""
    unscaled = "mu.last.weight" not in content["state_dict"] and content["calibrated"]
    fitted = content["history"].pop("reward_scale", unscaled)
    factor = content["hyper_parameters"].get("reward_scale") or fitted
    return {
        "units.factor": torch.tensor(float(factor or 1)),
        "units.known": torch.tensor(bool(factor)),
        "units.ceiling": torch.tensor(torch.inf),
        "units.records": torch.full((2,), -torch.inf),
    }


def write_checkpoint(content: dict[str, Any], path: str | Path) -> None:
    """Streams to a file beside `path`, which replaces it only once it is whole and on the disk."""
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, locked=True) as partial, partial.open("wb") as file:
            torch.save(content | {FORMAT_KEY: FORMAT_VERSION}, file)
            file.flush()
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:
        # torch reports a failed write as a RuntimeError, raised while it handles the OSError.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise UserError(
            f"{path} could not be saved: {cause}. Any earlier save is whole."
        ) from error
