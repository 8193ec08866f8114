"""Rows among the data that are not data: empty ones, totals, remarks, and the header again."""

import re
from collections import Counter

import numpy as np
import polars as pl

SUMMARIES = ["total", "totals", "grand total", "sum", "average", "mean"]
LAST_ROWS = 10
IGNORED = r'[\s"#\ufeff]'


def find_asides(
    block: pl.DataFrame, numeric: list[int], top: list[list[str]], timed: bool, counts: Counter[str]
) -> np.ndarray:
    """Their indices, which are also counted. `top` is the header with its title and units.

    Words alone in the first column are a remark only where they cannot be a reading or name an
    episode: after a #, at the end, or where the column is `timed`.
    """
    rows = np.arange(len(block), dtype=np.uint32)
    last = rows[-LAST_ROWS:]
    first_cells = block.to_series(0)[-LAST_ROWS:]
    totals = last[[str(cell).strip(" :").lower() in SUMMARIES for cell in first_cells]]
    if len(totals):
        counts["a row of totals"] += len(totals)
    for cells in sorted(map(block.to_series, numeric), key=lambda x: x.dtype == pl.String):
        if cells.dtype != pl.String and not cells.has_nulls():
            return totals
        cells = cells.gather(rows)
        plain = (
            cells.str.contains(r"^[-+=\d.,\s]*\d\s*$")
            if cells.dtype == pl.String
            else cells.is_not_null()
        )
        if not len(rows := rows[~plain.fill_null(False).to_numpy()]):
            return totals
    rows = np.setdiff1d(rows, totals, assume_unique=True)
    flat = (
        cells.is_not_null().replace_strict({True: "?", False: ""})
        if cells.dtype.is_nested() or cells.dtype == pl.Binary
        else cells.cast(pl.String)
        for cells in block[rows]
    )
    text = pl.DataFrame(flat).fill_null("")
    joined = text.select(pl.concat_str(pl.all())).to_series().str.replace_all(IGNORED, "")
    first = text.to_series(0)
    header = [key for row in top if (key := re.sub(IGNORED, "", "".join(row)).lower())]
    repeated = joined.str.to_lowercase().is_in(header).to_numpy()
    alone = (first.str.replace_all(IGNORED, "") == joined) & first.str.contains(r"^\W*\pL.*\s\S")
    remark = first.str.contains(r"^\s*#( |$)").to_numpy() | (
        alone.to_numpy() & (timed | (rows == last[-1]))
    )
    counts.update(
        {"a repeated header": int(repeated.sum()), "a remark": int((remark & ~repeated).sum())}
    )
    return np.append(rows[(joined == "").to_numpy() | repeated | remark], totals)
