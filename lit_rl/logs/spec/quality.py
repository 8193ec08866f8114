"""Columns in which a historian says whether a value can be trusted."""

import re

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.spec.spec import Spec
from lit_rl.logs.tables.table import Contents, Table, name_key

NAME = r"(|.*?[^\W_]\W*?)(?:^|[\W_]+)(?:opc_?)?(?:quality|qual|status|q|qc|flag)(?:_?code)?\W?"
GOOD = r"good.*|ok|192|216"  # OPC DA's codes. 0 is bad there, and good in OPC UA
BAD = r"(bad|uncertain|questionable|suspect|invalid).*|.*(fail|fault|error|timeout).*"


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


def bad_rows(contents: Contents, column: str, spec: Spec, unsure: bool) -> np.ndarray:
    """A blank declares nothing. A word of unknown meaning is refused, unless `good:` is given."""
    cells = contents.labels[column]
    kinds = cells.unique().drop_nulls()
    words = kinds.cast(pl.String).str.normalize("NFKC").str.strip_chars(' "').str.to_lowercase()
    words = words.str.strip_suffix(".0")
    good = words.is_in(["", *spec.good]) if spec.good else words.str.contains(f"^({GOOD}|)$")
    codes = r"|\d+" * ("192" in words)
    bad = ~good if spec.good else ~good & words.str.contains(f"^({BAD}{codes})$")
    if unsure and (doubts := bad).any():
        doubt = f"that the row is not to be trusted. If so, add `quality: {column}` to the spec"
    elif not unsure and (doubts := ~good & ~bad).any():
        doubt = "a good value or a bad one. List all that are good, as in `good: [OK, 0]` in a spec"
    else:
        return cells.is_in(kinds.filter(bad).implode()).fill_null(False).to_numpy()
    row = cells.is_in(kinds.filter(doubts).implode()).arg_true()[0]
    raise UserError(
        f'{contents.locate(row, column)}: "{cells[row]}" may mean {doubt}. To read no qualities, '
        "give `quality: {}`."
    )
