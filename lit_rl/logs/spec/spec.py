"""The spec: a few lines of YAML that describe a machine's own export."""

import glob
import re
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lit_rl.errors import UserError
from lit_rl.logs.rows import Limits
from lit_rl.logs.spec.formula import Formula
from lit_rl.logs.spec.keys import KEYS, Lever, read_keys
from lit_rl.logs.tables.cells import Column, as_number
from lit_rl.logs.tables.sheets import PARQUET, Layout, ParquetSheet
from lit_rl.logs.tables.table import name_key
from lit_rl.logs.tables.times import Duration

NEEDS = dict.fromkeys(("time_format", "time_unit", "gap", "period", "value", "join"), "time")
NEEDS |= {"tag": "value"}
OTHER_WORDS = -(2.0**20)  # in a column that formulas compare with words, which count down from it


@dataclass(frozen=True)
class Spec:
    """The keys as the manual gives them, with one spelling of each name."""

    path: Path
    files: list[Path]
    layout: Layout
    numbers: dict[str, Column]  # every column or tag that is read as numbers
    observations: list[str]
    actions: dict[str, Lever]
    derived: dict[str, Formula]
    only: Formula | None = None
    reward: Formula | None = None
    time: str | list[str] | None = None
    time_format: str | None = None
    time_unit: float | None = None
    episode: str | None = None
    tag: str | None = None
    value: str | None = None
    join: str | None = None
    quality: str | dict[str, str] | None = None
    good: list[str] | None = None
    hold: list[str] = field(default_factory=list)
    valid: Limits = field(default_factory=dict)
    gap: Duration | None = None
    period: Duration | None = None
    history: int = 1
    limits: Limits = field(default_factory=dict)
    fallback: dict[str, Formula] = field(default_factory=dict)
    connect: dict[str, Any] | None = None
    clock: str | None = None

    def sources_of(self, names: list[str], kept: Container[str] = ()) -> set[str]:
        """The columns that these are, or are derived from. Those `kept` count as sources."""
        sources = set(names)
        for name, formula in reversed(self.derived.items()):
            if name in sources and name not in kept:
                sources = sources - {name} | set(formula.columns)
        return sources


def read_spec(path: Path) -> Spec:
    given = read_keys(path)
    _check_together(path, given)
    given["files"] = _find_files(path, given["files"])
    if given["files"][0].suffix.lower() in PARQUET:
        _spread_lists(given, ParquetSheet(given["files"][0]).lists)
    layout = Layout(**{key: given.pop(key) for key in Layout.__dataclass_fields__ if key in given})
    names = _Names(path, given)
    given["limits"] = {names.limited(x): pair for x, pair in given.get("limits", {}).items()}
    missing = given.pop("missing", {})
    for name, marks in (
        dict.fromkeys(names.numbers, missing) if isinstance(missing, list) else missing
    ).items():
        names.numbers[names.in_use("missing", name)].missing = marks
    if "episode" in given:
        given["episode"] = names.spell(given["episode"])
    given["hold"] = [names.in_use("hold", x, given.get("episode")) for x in given.get("hold", ())]
    for key in ("valid", "quality"):
        if isinstance(given.get(key), dict):
            given[key] = {names.in_use(key, name): each for name, each in given[key].items()}
    return Spec(path, layout=layout, numbers=names.numbers, **given | names.formulas)


class _Names:
    """Sorts the names in a spec into those that are read and those that are worked out."""

    def __init__(self, path: Path, given: dict[str, Any]) -> None:
        self.path, self.spelling, self.levers = path, dict[str, str](), given["actions"]
        roles = self.roles = [*given["observations"], *given["actions"]]
        for name in roles:
            if name_key(name) in self.spelling:
                raise UserError(
                    f'{path}: "{name}" is listed twice in observations and actions. Keep one.'
                )
            self.spell(name)
        self.pending = {self.spell(name): text for name, text in given.get("derived", {}).items()}
        self.derived: dict[str, Formula] = {}
        self.numbers = {name: Column() for name in roles if name not in self.pending}
        for name in self.numbers.keys() & given["actions"].keys():
            self.numbers[name].words = dict(given["actions"][name].words)
        for name, text in list(self.pending.items()):
            formula = self.derived[name] = self._formula(text, f"derived.{name}")
            del self.pending[name]
            if formula.looks_ahead and name in given["observations"]:
                raise UserError(
                    f'{path}: the observation "{name}" uses next(), which no controller can see. '
                    "Take it out of `observations:`."
                )
        self.formulas: dict[str, Any] = {"derived": self.derived}
        self.formulas |= {x: self._formula(given[x], x) for x in ("only", "reward") if x in given}
        self.formulas["fallback"] = dict(map(self._fallback, given.get("fallback", {}).items()))

    def _fallback(self, entry: tuple[str, str]) -> tuple[str, Formula]:
        name, text = self.spell(entry[0]), entry[1]
        if name not in self.levers:
            raise UserError(f'{self.path}: `fallback:` names "{name}", which is not a lever.')
        text = str(self.levers[name].words.get(text.strip().lower(), text))
        if (formula := self._formula(text, f"fallback.{name}")).looks_ahead:
            raise UserError(
                f'{self.path}: the fallback of "{name}" uses next(), which is not known.'
            )
        return name, formula

    def spell(self, name: str) -> str:
        return self.spelling.setdefault(name_key(name), name)

    def limited(self, name: str) -> str:
        if (name := self.spell(name)) in self.levers:
            raise UserError(
                f'{self.path}: `limits:` is for readings, and "{name}" is a lever. Narrow its '
                "range in `actions:`."
            )
        if name not in self.derived:
            self.numbers.setdefault(name, Column())
        return name

    def in_use(self, key: str, name: str, also: str | None = None) -> str:
        if (name := self.spell(name)) not in (*self.numbers, also):
            raise UserError(
                f'{self.path}: `{key}:` names "{name}", which is none of the columns that are '
                f"read: {', '.join(self.numbers)}."
            )
        return name

    def _formula(self, text: str, key: str) -> Formula:
        def read(name: str) -> str:
            if (name := self.spell(name)) in self.pending:
                raise UserError(
                    f'{self.path}: `{key}:` uses "{name}" before it is derived. Put it higher in '
                    "`derived:`, or give it a name that is not a column's."
                )
            if name in self.derived:
                formula.looks_ahead |= self.derived[name].looks_ahead
            else:
                self.numbers.setdefault(name, Column()).exact = True
            return name

        def code(name: str, word: str) -> float:
            column, word = self.numbers[self.in_use(key, name)], word.strip().lower()
            if column.words and column.other_words is None:  # a lever's values
                if word not in column.words:
                    raise UserError(f'{self.path}, `{key}:` "{word}" is not a value of "{name}".')
                return column.words[word]
            column.other_words = OTHER_WORDS
            number = as_number(word)
            fresh = OTHER_WORDS - 1 - len(column.words)
            return column.words.setdefault(word, fresh if number is None else number)

        formula = Formula(text, key, self.path)
        formula.bind(read, code)
        for name, _ in formula.words:
            if self.numbers[name.id].other_words and name.id in self.roles:
                raise UserError(
                    f'{self.path}: "{name.id}" holds words, which a controller cannot use. Derive '
                    f'a number from it, as in `derived: {{running: {name.id} == "run"}}`.'
                )
        return formula


def _check_together(path: Path, given: dict[str, Any]) -> None:
    needed = [(key, "A spec") for key in ("files", "observations", "actions")]
    if any(lever.move_cost for lever in given.get("actions", {}).values()):
        needed.append(("reward", "`move_cost:`"))
    asking = [x for x in NEEDS if x in given and not (x == "period" and "connect" in given)]
    for key, asker in needed + [(NEEDS[x], f"`{x}:`") for x in asking]:
        if not given.get(key):
            raise UserError(
                f"{path}: {asker} needs `{key}:`. Add a line like `{key}: {KEYS[key][1]}`."
            )
    taken: dict[str, str] = {}
    for key in ("time", "episode", "tag", "value"):
        for name in [value] if isinstance(value := given.get(key, []), str) else value:
            if (other := taken.setdefault(name_key(name), key)) != key:
                raise UserError(f"{path}: `{other}:` and `{key}:` name the same column. Keep one.")
    if "value" in given and isinstance(given.get("quality"), dict) and given["quality"]:
        raise UserError(f"{path}: beside `value:`, `quality:` takes one column for all tags.")
    if "value" in given and "tag" not in given:
        given["join"] = "time"
    if "join" in given and "episode" in given:
        raise UserError(
            f"{path}: files that are joined by time take no `episode:`. Part the episodes with "
            "`gap:` or `only:`."
        )


def _spread_lists(given: dict[str, Any], lists: dict[str, list[str]]) -> None:
    """The name of a list column stands for all its elements."""
    elements = {name_key(name): names for name, names in lists.items()}
    for key in ("observations", "actions", "hold", "missing", "valid", "quality", "limits"):
        if isinstance(value := given.get(key), dict):
            given[key] = {
                x: value[name] for name in value for x in elements.get(name_key(name), [name])
            }
        elif isinstance(value, list):
            given[key] = [x for name in value for x in elements.get(name_key(name), [name])]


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
