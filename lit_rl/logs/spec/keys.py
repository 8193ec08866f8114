"""The spec: a few lines of YAML that describe a machine's own export."""

import difflib
import glob
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_HISTORY, MAX_SPEC_BYTES, refuse_above
from lit_rl.logs.rows import Limits
from lit_rl.logs.spec.formula import Reward
from lit_rl.logs.tables.sheets import Layout, find_encoding
from lit_rl.logs.tables.table import name_key

LARGEST_LIMIT = 1e38  # so that the range between two limits fits in float32
SECONDS = {
    unit: seconds
    for units, seconds in {
        "ms": 1e-3,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hour hours": 3600,
        "d day days": 86400,
    }.items()
    for unit in units.split()
}


@dataclass(frozen=True)
class Spec:
    path: Path
    files: list[Path]
    layout: Layout
    observations: list[str]
    actions: Limits
    reward: Reward | None
    time: str | None
    time_format: str | None
    episode: str | None
    hold: set[str]
    missing: dict[str, list[str]]
    valid: Limits
    gap: float | None
    period: float | None
    history: int
    numbers: list[str]  # every column that is read as numbers


def read_spec(path: Path) -> Spec:
    given = _parse_keys(path, _load(path))
    for key in ("files", "observations", "actions"):
        if not given.get(key):
            raise UserError(f"{path} has no `{key}:`. Add a line like `{key}: {KEYS[key][1]}`.")
    for key in ("time_format", "gap", "period"):
        if key in given and "time" not in given:
            raise UserError(f"{path}: `{key}:` needs `time:`, the column with each row's time.")
    if "time" in given and name_key(given["time"]) == name_key(given.get("episode", "")):
        raise UserError(f"{path}: `time:` and `episode:` name the same column. Keep one.")
    observations, actions = given["observations"], given["actions"]
    roles = [name_key(name) for name in (*observations, *actions)]
    for name in (*observations, *actions):
        if roles.count(name_key(name)) > 1:
            raise UserError(
                f'{path}: "{name}" is listed twice in observations and actions. Keep one.'
            )
    reward = Reward(given["reward"], str(path)) if "reward" in given else None
    spelling: dict[str, str] = {}
    for name in (*observations, *actions, *(reward.columns if reward else ())):
        spelling.setdefault(name_key(name), name)
    if reward:
        reward.variables = {key: spelling[name_key(name)] for key, name in reward.variables.items()}
    numbers = list(spelling.values())
    if "episode" in given:
        given["episode"] = spelling.setdefault(name_key(given["episode"]), given["episode"])

    def in_use(key: str, name: str) -> str:
        if name_key(name) not in spelling:
            raise UserError(
                f'{path}: `{key}:` names "{name}", which is none of the columns in use: '
                f"{', '.join(spelling.values())}."
            )
        return spelling[name_key(name)]

    missing = given.get("missing", {})
    if isinstance(missing, list):
        missing = dict.fromkeys(numbers, missing)
    return Spec(
        path=path,
        files=_find_files(path, given["files"]),
        layout=Layout(**{key: given[key] for key in Layout.__dataclass_fields__ if key in given}),
        observations=observations,
        actions=actions,
        reward=reward,
        time=given.get("time"),
        time_format=given.get("time_format"),
        episode=given.get("episode"),
        hold={in_use("hold", name) for name in given.get("hold", ())},
        missing={in_use("missing", name): marks for name, marks in missing.items()},
        valid={in_use("valid", name): pair for name, pair in given.get("valid", {}).items()},
        gap=given.get("gap"),
        period=given.get("period"),
        history=given.get("history", 1),
        numbers=numbers,
    )


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, so that a column named `on` or `007` keeps its name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if name_key(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f'"{key.value}" is given twice', key.start_mark
                )
            seen.add(name_key(key.value))
        return mapping


def _load(path: Path) -> dict:
    refuse_above(MAX_SPEC_BYTES, path.stat().st_size, "bytes in a spec", path)
    text = path.read_text(find_encoding(path)).expandtabs(2).replace("\N{NO-BREAK SPACE}", " ")
    try:
        document = yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(
            f"{path} is not valid YAML: {error}\n"
            "Put quotes round a value that starts with a sign such as * or `, or contains a colon."
        ) from error
    if not isinstance(document, dict):
        raise UserError(
            f"{path} is not a spec, which has `files:`, `observations:` and `actions:`."
        )
    return document


def _parse_keys(path: Path, document: dict) -> dict[str, Any]:
    given = {}
    for written, value in document.items():
        if (key := name_key(written)) not in KEYS:
            close = difflib.get_close_matches(key, KEYS, n=1)
            hint = f"Did you mean `{close[0]}:`?" if close else f"The keys are {', '.join(KEYS)}."
            raise UserError(f"{path}: a spec has no key `{written}:`. {hint}")
        parse, example = KEYS[key]
        try:
            if isinstance(value, str) and value.lower() in ("", "~", "null"):
                raise ValueError("is blank; give it a value, or take the line out")
            given[key] = parse(value)
        except (ValueError, TypeError, LookupError) as error:
            raise UserError(
                f"{path}, `{key}:` {error}. Write it like `{key}: {example}`."
            ) from error
    return given


def _find_files(spec: Path, patterns: list[str]) -> list[Path]:
    def natural(name: str) -> list:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]

    files = []
    for written in patterns:
        pattern = Path(written.replace("\\", "/")).expanduser()
        names = (
            [str(pattern)]
            if (spec.parent / pattern).is_file()
            else glob.glob(str(pattern), root_dir=spec.parent, recursive=True)
        )
        found = [spec.parent / name for name in sorted(names, key=natural)]
        # Excel keeps a lock file, ~$name.xlsx, beside a workbook that is open.
        found = [
            file for file in found if file.is_file() and file != spec and file.name[:2] != "~$"
        ]
        if not found:
            raise UserError(
                f'{spec}: no file matches "{written}". Paths start from {spec.resolve().parent}.'
            )
        files += found
    return list(dict.fromkeys(files))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("needs single values, with quotes round any that contains a colon")
    if not value.strip():
        raise ValueError("has a blank entry")
    return value


def _texts(value: Any) -> list[str]:
    return [_text(item) for item in _list(value)]


def _list(value: Any) -> list:
    return value if isinstance(value, list) else [value]


def _ranges(value: Any) -> Limits:
    if not isinstance(value, dict):
        raise TypeError("needs a lowest and a highest value for each column")
    ranges = {}
    for name, pair in value.items():
        if not isinstance(pair, list) or len(pair) != 2:
            raise TypeError(f'needs two numbers for "{name}"')
        low, high = ranges[name] = float(_text(pair[0])), float(_text(pair[1]))
        if not -LARGEST_LIMIT < low < high < LARGEST_LIMIT:
            raise ValueError(f'needs finite numbers for "{name}", the lower one first')
    return ranges


def _marks(value: Any) -> list[str] | dict[str, list[str]]:
    if isinstance(value, dict):
        return {name: _words(marks) for name, marks in value.items()}
    return _words(value)


def _words(value: Any) -> list[str]:
    return _texts([word for word in value if word != ""] if isinstance(value, list) else value)


def _duration(value: Any) -> float:
    match = re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?)\s*([a-z]*)", _text(value).strip().lower())
    if not match or (match[2] or "s") not in SECONDS or not 0 < float(match[1]) < math.inf:
        raise ValueError(f'needs a time above zero in ms, s, min, h or d, not "{value}"')
    return float(match[1]) * SECONDS[match[2] or "s"]


def _history(value: Any) -> int:
    if float(_text(value)) not in range(1, MAX_HISTORY + 1):
        raise ValueError(f"needs a whole number from 1 to {MAX_HISTORY}, not {value}")
    return int(float(value))


def _separator(value: Any) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(
        value if value in (" ", "\t") else _text(value).lower(), value
    )
    if len(mark.encode()) != 1 or mark in '"\r\n':
        raise ValueError("needs one character, tab or space")
    return mark


def _decimal(value: Any) -> str:
    if value not in (".", ","):
        raise ValueError("needs a point or a comma")
    return value


def _encoding(value: Any) -> str:
    "a".encode(_text(value))  # raises for a name that Python does not know
    return value


KEYS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "files": (_texts, "runs/*.csv"),
    "observations": (_texts, "[bean_temp, air_temp]"),
    "actions": (_ranges, "{heater: [0, 100], fan: [0, 100]}"),
    "reward": (_text, "-abs(bean_temp - 200)"),
    "time": (_text, "seconds"),
    "time_format": (_text, '"%d/%m/%Y %H:%M"'),
    "episode": (_text, "batch"),
    "hold": (_texts, "[heater, fan]"),
    "missing": (_marks, "[-1]"),
    "valid": (_ranges, "{air_temp: [0, 400]}"),
    "gap": (_duration, "30s"),
    "period": (_duration, "2s"),
    "history": (_history, "3"),
    "columns": (
        lambda value: tuple(name and _text(name) for name in _list(value)),
        "[seconds, heater, temp]",
    ),
    "separator": (_separator, '";"'),
    "decimal": (_decimal, '","'),
    "encoding": (_encoding, "shift_jis"),
    "sheet": (_text, "Data"),
}
