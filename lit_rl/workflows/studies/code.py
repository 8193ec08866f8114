"""A digest of the code that decides a run's result: lit_rl, its libraries and the user's own."""

import ast
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from importlib.util import resolve_name
from pathlib import Path

from lit_rl.users_code import is_installed, is_library, locate

LIBRARIES = ("torch", "lightning", "gymnasium", "ale-py", "numpy")
PACKAGE = Path(__file__).parents[2]


@cache
def code_digest(modules: frozenset[str]) -> str:
    """`modules` are those that a run's settings name. What they import is followed."""
    files, libraries = set(PACKAGE.rglob("*.py")), set(LIBRARIES)
    waiting, seen = list(modules), set(modules)
    while waiting:
        if (file := locate(module := waiting.pop())) is None or file in files:
            continue
        if not is_library(module, file):
            files.add(file)
            waiting += (found := set(_imports(module, file)) - seen)
            seen |= found
        elif module in modules and is_installed(file):
            libraries.update(packages_distributions().get(module.partition(".")[0], ()))
    parts = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    for library in libraries:
        with suppress(PackageNotFoundError):
            parts.append(f"{library} {version(library)}")
    return hashlib.sha256(repr(sorted(parts)).encode()).hexdigest()[:16]


def _imports(module: str, file: Path) -> Iterator[str]:
    parent = module.rpartition(".")[0]
    yield parent
    package = module if file.stem == "__init__" else parent
    with suppress(SyntaxError, ValueError, ImportError):  # the run itself will say so
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield (source := resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{source}.{alias.name}" for alias in node.names)
