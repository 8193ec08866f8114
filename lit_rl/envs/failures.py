"""Calling a user's environment, which may raise, exit or never return."""

import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from lit_rl.errors import Interruption, UserError


class Abandoned(BaseException):
    """Raised into an environment that hangs. Its own `except Exception` must not catch it."""


def guarded[T](call: Callable[..., T], *arguments: Any) -> T:
    try:
        return call(*arguments)
    except UserError:
        raise
    except Abandoned as error:
        raise Interruption(str(error)) from None
    except (Exception, SystemExit) as error:
        raise Interruption(explain("The environment", error)) from error


def is_in_environment(frame: FrameType | None) -> bool:
    return any(own.f_code is guarded.__code__ for own, _ in traceback.walk_stack(frame))


def explain(who: str, error: BaseException) -> str:
    """One line that says whose code went wrong, and where."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    what = (
        f"called sys.exit({error.code!r})"
        if isinstance(error, SystemExit)
        else f"failed with {type(error).__name__}: {error}"
    )
    return f"{who} {what} ({place.filename}, line {place.lineno})."
