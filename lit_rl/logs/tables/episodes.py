"""Episodes from a column that names them."""

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.rows import changes
from lit_rl.logs.tables.table import Contents


def group_episodes(
    contents: Contents, column: str, hold: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Brings each episode's rows together. Returns the rows that start one, and any warning."""
    runs = contents.labels.pop(column).rle()
    lengths = runs.struct.field("len").to_numpy()
    first_row = np.cumsum(lengths) - lengths
    names = runs.struct.field("value").cast(pl.String).str.strip_chars().str.to_lowercase()
    names = names.str.replace(r"^(\d+)[.,]0$", "$1").replace("", None)
    if hold:
        names = names.forward_fill()
    if names.has_nulls():
        raise UserError(
            f"{contents.locate(first_row[names.is_null().arg_true()[0]], column)}: no episode is "
            "named. Fill the cell or, if only first rows have one, list it under `hold:` in a spec."
        )
    first_run = names.to_frame("name").with_row_index().select(pl.first("index").over("name"))
    episode = np.repeat(first_run.to_series().to_numpy(), lengths)
    warnings = []
    if len(returns := np.flatnonzero(episode[1:] < episode[:-1])):
        place = contents.locate(int(returns[0]) + 1, column)
        warnings.append(
            f"{place}: an earlier episode's name comes back, and its rows were put together. If "
            "these are different episodes, name them differently."
        )
        order = np.argsort(episode, kind="stable")
        contents.keep(order)
        episode = episode[order]
    return changes(episode), warnings
