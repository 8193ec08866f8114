"""Importing the modules that a user names, and not those that a received run names.

A run names its agent, environment and callbacks, and its folder may have come with modules of those
names. So a run may import only what is installed, what the user has trained with on this machine,
and what they allow.
"""

import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from lit_rl.errors import UserError

NAMING_KEYS = {"id", "class_path", "model", "callbacks", "wrappers"}
NAMING_KEYS |= {"encoder", "sampler", "exploration", "optimizer"}


@contextmanager
def current_folder() -> Iterator[None]:
    """Search it for modules. It stays searched only if one came from it, which may import more.

    Otherwise a library that tries an optional import could find a stranger's file of that name.
    """
    folder, before = os.getcwd(), set(sys.modules)
    if folder in sys.path:
        yield
        return
    sys.path.append(folder)
    try:
        yield
    finally:
        files = (getattr(sys.modules[name], "__file__", None) for name in set(sys.modules) - before)
        own = (Path(file) for file in files if file and not is_installed(Path(file)))
        if not any(file.is_relative_to(folder) for file in own):
            sys.path.remove(folder)


def import_named(module: str) -> ModuleType:
    with suppress(ImportError):
        if find_spec(module.partition(".")[0]):
            return import_module(module)
    with current_folder():
        return import_module(module)


def modules_named(settings: Any) -> set[str]:
    """Those of each `class_path` and environment id in a config, whether nested or dotted."""
    if isinstance(settings, list):
        return set().union(*map(modules_named, settings))
    if not isinstance(settings, dict):
        return set()
    found = modules_named(list(settings.values()))
    for key, value in settings.items():
        last = str(key).rpartition(".")[2].rstrip("+")
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and last in NAMING_KEYS:
                found.add(text.rpartition(":" if last == "id" else ".")[0])
    return found - {""}


def import_for_run(run: object, modules: Iterable[str], allow: Iterable[str] = ()) -> None:
    """Import what a stored run names, or refuse before any of it is imported."""
    modules = sorted(set(modules) - {""} - set(sys.modules))
    for module in modules:
        file = locate(module)
        if file is None:
            raise UserError(f"{run} needs the module {module}, which is not installed or here.")
        if not (is_library(module, file) or _permit(file).exists() or module in allow):
            raise UserError(
                f"{run} would run the code in {file}. If you trust it, add --allow {module} "
                f"(from Python, allow=[{module!r}])."
            )
    for module in modules:
        try:
            import_named(module)
        except ImportError as error:
            raise UserError(f"{run} needs the module {module}: {error}") from error


@contextmanager
def importing_nothing_else(run: object) -> Iterator[None]:
    """For reading a run's config, which has more ways to name a module than can be listed."""
    refused: list[str] = []

    class Gate:
        @staticmethod
        def find_spec(name: str, path: Any = None, target: Any = None) -> None:
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin and not is_library(name, Path(spec.origin)):
                refused.append(spec.origin)
                raise ModuleNotFoundError(name=name)

    sys.meta_path.insert(0, Gate)
    try:
        yield
    finally:
        sys.meta_path.remove(Gate)
        if refused:
            raise UserError(f"{run} would run the code in {refused[0]}, which `fit` did not name.")


def remember(modules: Iterable[str]) -> None:
    """The user has trained with these, so runs that name the same files may import them."""
    for file in filter(None, map(locate, modules)):
        if not is_installed(file):
            with suppress(OSError):  # with a read-only home, they are asked for --allow instead
                (permit := _permit(file)).parent.mkdir(parents=True, exist_ok=True)
                permit.write_text(f"{file}\n", encoding="utf-8")


def locate(module: str) -> Path | None:
    """The file that importing it would run, found without running anything."""
    if file := getattr(sys.modules.get(module), "__file__", None):
        return Path(file).resolve()
    top, *inner = parts = module.split(".")
    if not all(part.isidentifier() for part in parts) or top == "__main__":
        return None
    spec = find_spec(top) or PathFinder.find_spec(top, [os.getcwd()])
    for part in inner:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return Path(spec.origin).resolve() if spec and spec.has_location and spec.origin else None


def is_installed(file: Path) -> bool:
    homes = [*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(__file__)]
    return any(file.resolve().is_relative_to(Path(home).resolve()) for home in homes)


def is_library(module: str, file: Path) -> bool:
    standard = file.resolve().is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return (standard or is_installed(file)) and not module.endswith("__main__")


def _permit(file: Path) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "lit_rl" / "trusted" / hashlib.sha256(os.fsencode(file)).hexdigest()[:32]
