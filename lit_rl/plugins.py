"""Making an object of a class that a config names."""

import inspect
from typing import Any

from lit_rl.errors import UserError, require
from lit_rl.users_code import import_named

# An import path, or {class_path, init_args}. It stays plain data, so a checkpoint can hold it.
Plugin = str | dict[str, Any]


def make_plugin(
    key: str, plugin: Plugin, base: type, *given: Any, home: str = "", **offered: Any
) -> Any:
    """The class gets what is `given`, and those of `offered` that it has a parameter for.

    A name without a module is looked for in `home`, or beside `base`. Only a subclass of `base` is
    called, so a received run cannot name just any function.
    """
    parts: dict[str, Any] = plugin if isinstance(plugin, dict) else {"class_path": plugin}
    path, settings = parts.get("class_path"), parts.get("init_args") or {}
    fits = isinstance(path, str) and parts.keys() <= {"class_path", "init_args"}
    require(fits, key, plugin, "an import path, or {class_path: PATH, init_args: {...}}")
    module, _, name = str(path).rpartition(".")
    try:
        kind = getattr(import_named(module or home or base.__module__), name, None)
    except ImportError as error:
        raise UserError(f"{key} is {path!r}: {error}") from error
    known = isinstance(kind, type) and issubclass(kind, base)
    require(known, key, path, f"the import path of a subclass of {base.__name__}")
    assert kind
    wanted = {own: offered[own] for own in inspect.signature(kind).parameters if own in offered}
    try:
        return kind(*given, **wanted | settings)
    except (TypeError, ValueError) as error:
        raise UserError(f"{key}: {name} cannot be made: {error}") from error
