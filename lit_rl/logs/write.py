"""Writing a log in the plain form."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.files import replacing
from lit_rl.logs.limits import refuse_above
from lit_rl.logs.rows import as_float32, numbered

SUFFIXES = (".csv", ".parquet", ".npz", ".xlsx")
XLSX_ROWS = 2**20 - 1


def check_writable(path: str | Path) -> None:
    """Refuses a path that `write_log` could not write, so that no work is lost."""
    path = Path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"Cannot write {path}: end its name with one of {', '.join(SUFFIXES)}.")
    if not path.parent.is_dir():
        raise UserError(f"Cannot write {path}: there is no folder {path.parent}. Make it first.")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise UserError(f"Cannot write {path}: it is a folder, or in a read-only one.")


def write_log(
    path: str | Path,
    *,
    episode: np.ndarray,
    observations: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    next_observations: np.ndarray,
) -> None:
    """Writes one row a transition. The file appears whole, or not at all."""
    path = Path(path)
    check_writable(path)
    episode, rewards = np.asarray(episode, np.int64), as_float32(rewards)
    write: Callable[[Path], object]
    if path.suffix.lower() == ".npz":
        write = partial(
            np.savez,
            episode=episode,
            observations=as_float32(observations),
            actions=as_float32(actions),
            rewards=rewards,
            terminals=np.asarray(terminated, bool),
            timeouts=np.asarray(truncated, bool),
            next_observations=as_float32(next_observations),
        )
    else:
        columns = {
            "episode": episode,
            **numbered("obs", observations),
            **numbered("action", actions),
            "reward": rewards,
            "terminated": np.asarray(terminated, np.int8),
            "truncated": np.asarray(truncated, np.int8),
            **numbered("next_obs", next_observations),
        }
        write = _table_writer(pl.DataFrame(columns), path)
    try:
        with replacing(path) as unfinished:
            write(unfinished)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error}") from error


def _table_writer(table: pl.DataFrame, path: Path) -> Callable[[Path], object]:
    if path.suffix.lower() == ".xlsx":
        refuse_above(XLSX_ROWS, len(table), "rows for one sheet", path)
        return table.write_excel
    return table.write_csv if path.suffix.lower() == ".csv" else table.write_parquet
