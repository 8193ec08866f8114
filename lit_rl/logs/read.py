"""Choosing the reader for a path."""

from pathlib import Path

import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.formats.minari_dataset import find_minari, read_minari
from lit_rl.logs.formats.npz import read_npz
from lit_rl.logs.formats.plain import read_plain
from lit_rl.logs.operator_log import OperatorLog
from lit_rl.logs.rows import Rows
from lit_rl.logs.spec.proposal import propose_spec
from lit_rl.logs.spec.spec import Spec, read_spec
from lit_rl.logs.spec.steps import read_raw
from lit_rl.logs.transitions import find_transitions


def read_log(path: str | Path | Spec) -> OperatorLog:
    """Reads a plain table, an .npz archive, a Minari dataset, or the files that a spec names."""
    spec, path = (path, path.path) if isinstance(path, Spec) else (None, path)
    try:
        rows = read_raw(spec) if spec else _read_rows(Path(path).expanduser())
    except (OSError, UnicodeError, pl.exceptions.PolarsError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    index, dropped = find_transitions(rows)
    if not len(index):
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        keys = "In a spec, see `hold:` for blanks, and `gap:`, `period:` or `time_unit:` for steps."
        raise UserError(
            f"{path} has no transition, which takes complete rows one after another in an "
            f"episode. Episodes: {rows.starts.sum():,}. Rows dropped: {reasons}."
            + "\n".join(["", *rows.warnings[:3], *[keys] * bool(rows.time)])
        )
    log = OperatorLog(rows, index)
    if rows.history > 1:
        log.require_memory(arrays=2)  # the states and the next states
    return log


def _read_rows(path: Path) -> Rows:
    if not path.is_file():
        if folder := find_minari(path):
            return read_minari(folder, str(path))
        if path.is_dir():
            raise propose_spec(path, "is a folder, and not a Minari dataset")
        raise UserError(f"There is no file {path}, and no local Minari dataset with that id.")
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return read_raw(read_spec(path))
    return read_npz(path) if suffix == ".npz" else read_plain(path)
