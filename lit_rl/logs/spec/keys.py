"""A spec's YAML, and the form of each key's value."""

import difflib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_HISTORY, MAX_SPEC_BYTES, refuse_above
from lit_rl.logs.tables.cells import as_number
from lit_rl.logs.tables.table import name_key
from lit_rl.logs.tables.text import find_encoding
from lit_rl.logs.tables.times import SECONDS, Duration

LARGEST_LIMIT = 1e38  # so that the range between two limits fits in float32
NOTHING = ("", "~", "null")


@dataclass(frozen=True)
class Lever:
    limits: tuple[float, float]
    values: list[float] | None = None  # None: any between the limits
    words: dict[str, float] = field(default_factory=dict)  # values that are written as words
    max_step: float | None = None
    min_hold: Duration | None = None
    move_cost: float | None = None


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, so that a column named `on` or `007` keeps its name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        mapping = super().construct_mapping(node, deep)
        for key, value in node.value:
            if key.value == "init_args" and isinstance(value, yaml.MappingNode):
                mapping[key.value] = _typed(value)
        seen = set()
        for key, _ in node.value:
            if name_key(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f'"{key.value}" is given twice', key.start_mark
                )
            seen.add(name_key(key.value))
        return mapping


def _typed(node: yaml.Node) -> Any:
    """A class's arguments are numbers and the like, but a key may still be a column's name."""
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _typed(value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [_typed(value) for value in node.value]
    return node.value if getattr(node, "style", None) else yaml.safe_load(node.value)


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


def read_keys(path: Path) -> dict[str, Any]:
    given = {}
    for written, value in _load(path).items():
        if (key := name_key(written)) not in KEYS:
            close = difflib.get_close_matches(key, KEYS, n=1)
            hint = f"Did you mean `{close[0]}:`?" if close else f"The keys are {', '.join(KEYS)}."
            raise UserError(f"{path}: a spec has no key `{written}:`. {hint}")
        parse, example = KEYS[key]
        try:
            if isinstance(value, str) and value.lower() in NOTHING:
                raise ValueError("is blank; give it a value, or take the line out")
            given[key] = parse(value)
        except (ValueError, TypeError, LookupError) as error:
            raise UserError(
                f"{path}, `{key}:` {error}. Write it like `{key}: {example}`."
            ) from error
    return given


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


def _by_column(parse: Callable[[str, Any], Any], needs: str) -> Callable[[Any], dict[str, Any]]:
    def parse_all(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise TypeError(f"needs {needs} for each column")
        return {name: parse(name, each) for name, each in value.items()}

    return parse_all


def _range(name: str, pair: Any) -> tuple[float, float]:
    if not isinstance(pair, list) or len(pair) != 2:
        raise TypeError(f'needs two numbers for "{name}"')
    low, high = float(_text(pair[0])), float(_text(pair[1]))
    if not -LARGEST_LIMIT < low < high < LARGEST_LIMIT:
        raise ValueError(f'needs finite numbers for "{name}", the lower one first')
    return low, high


def _limits(name: str, pair: Any) -> tuple[float, float]:
    """As a range, but either end may be left open."""
    if not isinstance(pair, list) or len(pair) != 2:
        raise TypeError(f'needs two numbers for "{name}", or one and null')
    low, high = (
        end if str(given).lower() in NOTHING else float(_text(given))
        for given, end in zip(pair, (-math.inf, math.inf), strict=True)
    )
    if not low < high:
        raise ValueError(f'needs numbers for "{name}", the lower one first')
    return low, high


def _lever(name: str, value: Any) -> Lever:
    if not isinstance(value, dict):
        return Lever(_range(name, value))
    given = {name_key(key): each for key, each in value.items()}
    rules: dict[str, Any] = {}
    for key in ("max_step", "move_cost", "min_hold"):
        if (written := given.pop(name_key(key), None)) is not None:
            try:
                rules[key] = _duration(written) if key == "min_hold" else _amount(written, key)
            except (ValueError, TypeError) as error:
                raise ValueError(f'{error}, as the `{key}:` of "{name}"') from error
    lever = replace(_settings(name, given), **rules)
    gaps = [high - low for low, high in pairwise(sorted(lever.values or ()))]
    if max(gaps, default=0) > (lever.max_step or math.inf) * (1 + 1e-9):
        raise ValueError(
            f'has a `max_step:` too small to get from one value of "{name}" to the next'
        )
    return lever


def _amount(value: Any, key: str) -> float:
    amount, may_be_zero = as_number(_text(value)), key == "move_cost"
    if amount is None or not (0 < amount < LARGEST_LIMIT or (may_be_zero and not amount)):
        raise ValueError(f'needs a number above zero, not "{value}"')
    return amount


def _settings(name: str, given: dict[str, Any]) -> Lever:
    match list(given.items()):
        case [("range", pair)]:
            return Lever(_range(name, pair))
        case [("values", list(listed))]:
            words = [word.strip().lower() for word in _texts(listed)]
            values = [as_number(word) for word in words]
            numbers = [x for x in values if x is not None and abs(x) < LARGEST_LIMIT]
            if len(numbers) < len(words):
                numbers = list(map(float, range(len(words))))
            if not 2 <= len(set(words)) == len(set(numbers)) == len(words):
                raise ValueError(f'needs two or more different values for "{name}"')
            named = {} if numbers == values else dict(zip(words, numbers, strict=True))
            return Lever((min(numbers), max(numbers)), numbers, named)
    raise TypeError(
        f'needs either `range:` or a list of `values:` for "{name}", and besides that only '
        "`max_step:`, `min_hold:` and `move_cost:`"
    )


def _connect(value: Any) -> dict[str, Any]:
    plugin = {"class_path": value} if isinstance(value, str) else value
    if not isinstance(plugin, dict) or not isinstance(plugin.get("init_args", {}), dict):
        raise TypeError("needs a class, and its arguments by name")
    _text(plugin.get("class_path", ""))
    return plugin


def _quality(value: Any) -> str | dict[str, str]:
    return _by_column(lambda _, x: _text(x), "")(value) if isinstance(value, dict) else _text(value)


def _marks(value: Any) -> list[str] | dict[str, list[str]]:
    if isinstance(value, dict):
        return {name: _words(marks) for name, marks in value.items()}
    return _words(value)


def _words(value: Any) -> list[str]:
    listed = [word for word in value if word != ""] if isinstance(value, list) else value
    return [word.strip().lower() for word in _texts(listed)]


def _duration(value: Any) -> Duration:
    match = re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?)\s*([a-z]*)", _text(value).strip().lower())
    if not match or (match[2] or "s") not in SECONDS or not 0 < float(match[1]) < math.inf:
        raise ValueError(f'needs a time above zero in ms, s, min, h or d, not "{value}"')
    return Duration(float(match[1]), SECONDS.get(match[2]))


def _time_unit(value: Any) -> float:
    if _text(value).lower() not in SECONDS:
        raise ValueError("needs ns, us, ms, s, min, h or d")
    return SECONDS[value.lower()]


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


def _one_of(*allowed: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if _text(value).lower() not in allowed:
            raise ValueError("needs " + " or ".join(f'"{each}"' for each in allowed))
        return value.lower()

    return parse


def _encoding(value: Any) -> str:
    "a".encode(_text(value))  # raises for a name that Python does not know
    return value


KEYS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "files": (_texts, "runs/*.csv"),
    "observations": (_texts, "[bean_temp, air_temp]"),
    "actions": (
        _by_column(_lever, "a lowest and a highest value"),
        "{heater: [0, 100], fan: {values: [0, 1]}}",
    ),
    "reward": (_text, "-abs(bean_temp - 200)"),
    "limits": (_by_column(_limits, "a lowest and a highest value"), "{air_temp: [null, 260]}"),
    "derived": (_by_column(lambda _, text: _text(text), "a formula"), "{flow: diff(meter)}"),
    "only": (_text, "speed > 0"),
    "time": (lambda value: _texts(value) if isinstance(value, list) else _text(value), "seconds"),
    "time_unit": (_time_unit, "ms"),
    "time_format": (_text, '"%d/%m/%Y %H:%M"'),
    "episode": (_text, "batch"),
    "tag": (_text, "TagName"),
    "value": (_text, "Value"),
    "join": (_one_of("time"), "time"),
    "quality": (_quality, "{air_temp: air_temp_status}"),
    "good": (_words, "[Good, 192]"),
    "hold": (_texts, "[heater, fan]"),
    "missing": (_marks, "[-1]"),
    "valid": (_by_column(_range, "a lowest and a highest value"), "{air_temp: [0, 400]}"),
    "gap": (_duration, "30s"),
    "period": (_duration, "2s"),
    "history": (_history, "3"),
    "columns": (
        lambda value: tuple(name and _text(name) for name in _list(value)),
        "[seconds, heater, temp]",
    ),
    "separator": (_separator, '";"'),
    "decimal": (_one_of(".", ","), '","'),
    "encoding": (_encoding, "shift_jis"),
    "sheet": (_text, "Data"),
    "short_rows": (_one_of("pad"), "pad"),
    "fallback": (_by_column(lambda _, text: _text(text), "a formula"), "{heater: 0, fan: 100}"),
    "connect": (_connect, "{class_path: my_module.MyPlant, init_args: {port: 7}}"),
    "clock": (_one_of("machine"), "machine"),
}
