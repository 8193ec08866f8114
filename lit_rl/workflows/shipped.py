"""Finding a config by its path, or by the name it ships under."""

from pathlib import Path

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
