"""A spec to start from, for a table or a folder of tables that has none."""

import json
import re
from collections import Counter
from pathlib import Path

import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.spec.quality import find_quality
from lit_rl.logs.spec.sources import name_of_sensor, rows_by_tag
from lit_rl.logs.tables.cells import is_value
from lit_rl.logs.tables.sheets import PARQUET, WORKBOOKS, Layout, ParquetSheet
from lit_rl.logs.tables.table import Table, name_key
from lit_rl.logs.tables.text import PACKED
from lit_rl.logs.tables.times import date_and_clock

TABLES = (".csv", ".tsv", ".txt", ".dat", *PARQUET, *WORKBOOKS, *PACKED)
MOST_FILES, MOST_OBSERVATIONS = 200, 4
TIME = r"time|date|sec|zeit|datum|^ts?$"
EPISODE = r"^(episode|batch|run|trial|trajectory)(_?(id|index|no|number))?$"
TAG = r"tag|^(name|sensor|signal|variable|point|channel|metric|parameter|item|_field|id)"
LEVER = r"action|valve|heater|cmd|command|control|output"


def propose_spec(path: Path, why: str) -> UserError:
    """The refusal of a table or a folder, with lines that would read it."""
    suffixes = Counter(x.suffix for x in path.glob("*") if x.suffix.lower() in TABLES)
    if path.is_dir() and not suffixes:
        return UserError(f"{path} {why}. It holds no table either.")
    pattern = f"*{suffixes.most_common(1)[0][0]}" if suffixes else ""
    paths = sorted(path.glob(pattern))[:MOST_FILES] if suffixes else [path]
    tables = [Table(each, Layout(), ()) for each in paths]
    keys = {"files": _quote(f"{path.resolve().name}/{pattern}" if suffixes else path.name)}
    keys |= _keys(tables)
    names = ", ".join(
        f'"{x}"' for x in dict.fromkeys(x for each in tables for x in each.names) if x
    )
    return UserError(
        f"{path} {why}, so it needs a spec.\nIts columns are {names}.\n"
        f"Save lines like these beside it as {name_of_sensor(path.resolve())}.yaml, put each "
        "column where it belongs, and give that file as the log:\n\n"
        + "\n".join(f"  {key}: {value}" for key, value in keys.items())
    )


def _keys(tables: list[Table]) -> dict[str, str]:
    table, keys = tables[0], {}
    names = [name for name in table.names if name]
    if not table.has_header:
        keys["columns"] = f"{_list(table.names)}  # name them"
    clocks = [x for x in names if re.match(r"\d+[:/-]\d", "".join(table.sample(x)[:1]))]
    time = [*(x for x in names if re.search(TIME, name_key(x))), *clocks][:1]
    if time := time and date_and_clock(table, time[0]):
        keys["time"] = _list(time) if len(time) > 1 else _quote(time[0])
    stamps = [x for x in clocks if x not in time and len(set(table.sample(x))) == 1]
    episode = [*(name for name in names if re.search(EPISODE, name_key(name))), *stamps][:1]
    qualities = find_quality(table)

    def signals(table: Table) -> list[str]:
        lists = table.sheet.lists if isinstance(table.sheet, ParquetSheet) else {}
        whole = {element: name for name, elements in lists.items() for element in elements}
        taken = {"", *map(name_key, (*time, *episode, *clocks, *find_quality(table).values()))}
        numeric = (
            x
            for x in table.names
            if name_key(x) not in taken and any(map(is_value, table.sample(x)))
        )
        return list(dict.fromkeys(whole.get(name, name) for name in numeric))

    found = [signals(each) for each in tables]
    held = [x for x in found[0] if 0 < len(table.sample(x)) < len(table.sheet.head) / 4]
    values = [x for x in found[0] if re.search("^_?val|wert", name_key(x))] or found[0]
    others = [x for x in names if x not in (*time, *episode, *qualities.values(), *values[:1])]
    tags = [x for x in others if re.search(TAG, name_key(x))] + [
        x for x in others if x not in found[0] and table.sample(x)
    ]
    columns = list(dict.fromkeys(name for each in found for name in each))
    if time and len(values) == 1 and tags and (len(tables) == 1 or len(columns) == len(found[0])):
        keys |= {"tag": _quote(tags[0]), "value": _quote(values[0])}
        by_tag = rows_by_tag(
            table.read({}, {tags[0]: pl.Categorical, values[0]: pl.Float64}), tags[0]
        )
        columns, most = [tag.strip() for tag in by_tag], max(map(len, by_tag.values()))
        held = [tag.strip() for tag, rows in by_tag.items() if len(rows) < 0.75 * most]
    elif time and len(tables) > 1 and len(columns) == 1:
        keys["value"] = f"{_quote(columns[0])}  # each file's name is its sensor's"
        columns = [name_of_sensor(each.path) for each in tables]
    elif time and len(columns) > min(map(len, found)):
        keys["join"] = "time  # the files hold different sensors"
    if episode and ("tag" in keys or not {"join", "value"} & set(keys)):
        keys["episode"] = _quote(episode[0])
    lever = [
        *(x for x in columns if re.search(LEVER, name_key(x))),
        *held,
        *columns[::-1],
        "lever",
    ][0]
    sensors = [name for name in columns if name != lever][:MOST_OBSERVATIONS]
    keys["observations"] = f"{_list(sensors)}  # what the controller sees"
    keys["actions"] = f"{{{_quote(lever)}: [0, 100]}}  # what it sets, with the limits"
    if held := [name for name in held if name in (*sensors, lever)]:
        keys["hold"] = f"{_list(held)}  # if logged only on a change"
    owners = {name_key(name): name for name in (*sensors, lever)}
    owned = [f"{_quote(owners[x])}: {_quote(name)}" for x, name in qualities.items() if x in owners]
    if owned or "" in qualities:
        keys["quality"] = f"{{{', '.join(owned)}}}" if owned else _quote(qualities[""])
    return keys


def _list(names: list[str]) -> str:
    return f"[{', '.join(map(_quote, names))}]"


def _quote(name: str) -> str:
    return name if re.fullmatch(r"\w[\w .*/-]*", name) else json.dumps(name, ensure_ascii=False)
