"""Config files: finding one by its path or by the name it ships under, and naming its keys."""

import json
from pathlib import Path
from typing import Any

from lit_rl.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_names(folder: str = "") -> str:
    return ", ".join(sorted(path.stem for path in (CONFIGS / folder).glob("*.yaml")))


def find_config(name: str, folder: str = "", beside: Path = Path()) -> Path:
    """`folder` is where this kind of config ships, and `beside` is where a relative path starts."""
    if (beside / name).is_file():
        return beside / name
    bare = name.removeprefix("configs/").removeprefix(f"{folder}/").removesuffix(".yaml")
    if (shipped := CONFIGS / folder / f"{bare}.yaml").is_file():
        return shipped
    raise UserError(f"{name} is neither a file nor a shipped config ({shipped_names(folder)}).")


def dotted(options: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys as the command line writes them."""
    flat: dict[str, Any] = {}
    for key, value in options.items():
        if isinstance(value, dict):
            flat |= dotted(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def as_option(value: Any) -> str:
    """As it would be typed after its key."""
    return str(value) if isinstance(value, str | Path) else json.dumps(value, default=str)
