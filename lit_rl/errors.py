"""The exception that the command line shows without a traceback, and checks that raise it."""

import math


class UserError(ValueError):
    """Something the user can put right. The message names the cause and, if it can, the fix."""


def require(holds: bool, key: str, value: object, expected: str) -> None:
    """Refuse a setting by the name the user gave it."""
    if not holds:
        raise UserError(f"{key} is {value!r}, but must be {expected}.")


def require_positive(section: str, **settings: float | None) -> None:
    for key, value in settings.items():
        require(value is None or 0 < value < math.inf, f"{section}.{key}", value, "above 0")


def require_not_negative(section: str, **settings: float | None) -> None:
    for key, value in settings.items():
        require(value is None or 0 <= value < math.inf, f"{section}.{key}", value, "0 or more")


def require_fraction(section: str, **settings: float) -> None:
    for key, value in settings.items():
        require(0 <= value <= 1, f"{section}.{key}", value, "from 0 to 1")


class Interruption(UserError):
    """Acting failed, and nothing bad was stored. What was learned so far is worth saving."""


class Diverged(Interruption):
    """The state that led here may be at fault, so it must not replace the last good one."""

    def __init__(
        self, message: str = "The network's numbers are no longer finite. Lower model.lr."
    ) -> None:
        super().__init__(message)
