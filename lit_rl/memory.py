"""Refusing a job that would run out of memory, before it starts."""

import psutil

from lit_rl.errors import UserError


def require_memory(size: float, what: str, advice: str = "Lower it.") -> None:
    """`size` is in bytes, and `what` names the setting that asks for them."""
    free = psutil.virtual_memory().available
    if size > free:
        raise UserError(
            f"{what} needs {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
            f"{advice}"
        )
