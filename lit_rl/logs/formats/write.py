"""Writing a log in the plain form."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.files import check_output, replacing
from lit_rl.logs.limits import refuse_above
from lit_rl.logs.rows import as_float32, numbered

SUFFIXES = (".csv", ".parquet", ".npz", ".xlsx")
XLSX_ROWS = 2**20 - 1


def check_writable(path: str | Path, overwrite: bool = False) -> None:
    """Refuses a path that `write_log` could not or would not write, so that no work is lost."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise UserError(f"Cannot write {path}: end its name with one of {', '.join(SUFFIXES)}.")
    check_output(path, overwrite)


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
    overwrite: bool = False,
) -> None:
    """Writes one row a transition. The file appears whole, or not at all."""
    path = Path(path)
    check_writable(path, overwrite)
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
