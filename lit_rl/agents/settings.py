"""Refusing settings that no agent can train with."""

from typing import Any

from lit_rl.errors import require, require_fraction, require_not_negative, require_positive

MAX_BATCH = 65_536
POSITIVE = (
    *("lr", "n_step", "batch_size", "updates_per_step", "replay_size", "max_grad_norm"),
    "reward_scale",
)


def check_settings(settings: Any) -> None:
    require_positive("model", **{key: settings[key] for key in POSITIVE})
    require_not_negative(
        "model", **{key: settings[key] for key in ("learning_starts", "lr_end", "lr_steps")}
    )
    require_fraction("model", gamma=settings.gamma)
    size = settings.batch_size
    require(size <= MAX_BATCH, "model.batch_size", size, f"at most {MAX_BATCH:,}")
    for key in ("optimizer", "sampler", "exploration", "encoder"):
        named = isinstance(own := settings.get(key) or "", str | dict)
        require(named, f"model.{key}", own, "a name, or {class_path: PATH, init_args: {...}}")


def check_hidden(hidden: list[int] | None) -> None:
    require(hidden is None or min(hidden, default=0) > 0, "model.hidden", hidden, "layer sizes")
