"""Columns in which a historian says whether a value can be trusted."""

import re

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.spec.spec import Spec
from lit_rl.logs.tables.table import Contents, Table, name_key

NAME = r"(|.*?[^\W_]\W*?)(?:^|[\W_]+)(?:opc_?)?(?:quality|qual|status|q|qc|flag)(?:_?code)?\W?"
GOOD = r"good.*|ok|192|216"  # OPC DA's codes. 0 is bad there, and good in OPC UA
BAD = r"(bad|uncertain|questionable|suspect|invalid).*"


def find_quality(table: Table) -> dict[str, str]:
    """The columns of qualities, by the key of the column that each is named after, or by ""."""
    return {
        match[1]: name
        for name in table.names
        if (match := re.fullmatch(NAME, name_key(name)))
        and any(re.fullmatch(f"{GOOD}|{BAD}", cell.lower()) for cell in table.sample(name))
    }


def quality_columns(table: Table, spec: Spec, values: list[str]) -> dict[str, str]:
    """The quality column of each of the `values` that has one.

    Under "" is one that may as well be the product's quality, or the machine's status.
    """
    if isinstance(spec.quality, str):
        return dict.fromkeys(values, spec.quality)
    if spec.quality is not None:
        return {name: spec.quality[name] for name in values if name in spec.quality}
    in_use = set(map(name_key, spec.numbers))
    found = {key: name for key, name in find_quality(table).items() if name_key(name) not in in_use}
    if "" in found and len(values) == 1 and (spec.value or spec.join):
        return {values[0]: found[""]}
    return {name: found[name_key(name)] for name in ("", *values) if name_key(name) in found}


def bad_rows(contents: Contents, column: str, good: list[str] | None, unsure: bool) -> np.ndarray:
    """Beside a word or code that is good, all else is bad. A blank declares nothing."""
    cells = contents.labels[column]
    kinds = cells.unique().drop_nulls()
    words = kinds.cast(pl.String).str.normalize("NFKC").str.strip_chars(' "').str.to_lowercase()
    words = words.str.strip_suffix(".0")
    is_good = words.is_in(good) if good else words.str.contains(f"^({GOOD})$")
    is_bad = words.str.contains(rf"^({BAD}|\d+)$") if unsure else words != ""
    rows = cells.is_in(kinds.filter(is_bad & ~is_good).implode()).fill_null(False).to_numpy()
    place = contents.locate(int(rows.argmax()), column)
    if unsure and rows.any():
        raise UserError(
            f'{place}: "{cells[int(rows.argmax())]}" may mean that the row is not to be trusted. '
            f"Add `quality: {column}` to the spec if so, or else `quality: {{}}`."
        )
    if not (good or is_good.any() or words.str.contains(f"^({BAD}|)$").all() or unsure):
        raise UserError(
            f"{place}: cannot tell which of {', '.join(words.sort()[:9])} means a good value. "
            "Name it in the spec, as in `good: [0]`."
        )
    return rows
