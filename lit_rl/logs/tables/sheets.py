"""The cells of a text, xlsx or Parquet file, before anything is known of their meaning."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol, cast
from zipfile import BadZipFile, ZipFile

import fastexcel
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.limits import (
    MAX_FILE_BYTES,
    MAX_LIST,
    MAX_SHEET_BYTES,
    MAX_VALUES,
    refuse_above,
)
from lit_rl.logs.tables.cells import EXACT
from lit_rl.logs.tables.text import HEAD_ROWS, PACKED, Fit, TextSheet, Types

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
NOT_READ = (".xls", ".ods", ".json", ".jsonl", ".pkl", ".npy", ".npz", ".hdf5", ".tar", ".tgz")


@dataclass(frozen=True)
class Layout:
    """What a spec may say about how its files are written."""

    columns: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    short_rows: str | None = None


class Sheet(Protocol):
    head: list[list[str]]  # the first rows, as text

    def blocks(self, skip: int, width: int, types: Types) -> Iterator[pl.DataFrame]:
        """The rows after the first `skip`, in at least `width` columns.

        Text columns come in their `types` where all their cells are plain.
        """


def open_sheets(path: Path, layout: Layout, fit: Fit) -> list[Sheet]:
    refuse_above(MAX_FILE_BYTES, path.stat().st_size, "bytes", path)
    suffix = path.suffix.lower()
    inner = Path(path.stem).suffix.lower() if suffix in PACKED else ""
    if suffix in NOT_READ or inner in (*NOT_READ, *PARQUET, *WORKBOOKS):
        raise UserError(
            f"{path}: {inner}{suffix} is not read as a table. Save it as CSV, xlsx or Parquet."
        )
    if suffix in PARQUET:
        return [ParquetSheet(path)]
    if suffix not in WORKBOOKS:
        return [TextSheet(path, layout.encoding, layout.separator, fit)]
    try:
        with ZipFile(path) as archive:
            unpacked = sum(item.file_size for item in archive.infolist())
        refuse_above(MAX_SHEET_BYTES, unpacked, "bytes unpacked", path)
        book = fastexcel.read_excel(path)
        names = [name for name in book.sheet_names if layout.sheet in (None, name)]
        if not names:
            raise UserError(f'{path} has no sheet "{layout.sheet}". It has {book.sheet_names}.')
        return [ExcelSheet(book, name) for name in names]
    except (BadZipFile, fastexcel.FastExcelError) as error:
        raise UserError(f"{path} is damaged, locked or not an xlsx file: {error}") from error


class ExcelSheet:
    def __init__(self, book: fastexcel.ExcelReader, name: str) -> None:
        self.name = name
        self._load = partial(book.load_sheet, name, header_row=None)
        top = self._load(skip_rows=0, n_rows=HEAD_ROWS, dtypes="string")
        self.head = [list(row) for row in top.to_polars().fill_null("").rows()]

    def blocks(self, skip: int, width: int, types: Types) -> Iterator[pl.DataFrame]:
        """Among words, fastexcel writes numbers with nine decimals, so they are read again."""
        try:
            cells = self._load(skip_rows=skip, schema_sample_rows=None).to_polars()
        except fastexcel.UnsupportedColumnTypeCombinationError:  # such as durations and a word
            cells = self._load(skip_rows=skip, dtypes="string").to_polars()
        if mixed := [i for i in types if types[i].is_numeric() and cells.dtypes[i] == pl.String]:
            # Text has no truth value, even where it spells a number.
            numbers, truths = (
                self._load(skip_rows=skip, dtypes=kind).to_polars() for kind in ("float", "boolean")
            )
            for i in mixed:
                exact = EXACT + numbers[:, i].cast(pl.String)
                cells.replace_column(
                    i,
                    exact.zip_with(truths[:, i].is_not_null(), cells[:, i]).alias(cells.columns[i]),
                )
        yield cells


class ParquetSheet:
    """A list column `state` comes as the columns state_0, state_1 and so on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.table = pl.scan_parquet(path, glob=False)
        top = self.table.head(HEAD_ROWS).collect()
        self.lists = {
            cells.name: [f"{cells.name}_{i}" for i in range(size)]
            for cells in top
            if isinstance(cells.dtype, pl.List | pl.Array)
            and cells.dtype.inner.is_numeric() | (cells.dtype.inner == pl.Boolean)
            and 0 < (size := cast(int, _as_list(cells).list.len().max() or 0)) <= MAX_LIST
        }
        top = self._spread(top, {}, 0)
        self.head = [top.columns]
        self.head += [["" if x is None else str(x)[:99] for x in row] for row in top.rows()]

    def blocks(self, skip: int, width: int, types: Types) -> Iterator[pl.DataFrame]:
        refuse_above(
            MAX_VALUES, width * self.table.select(pl.len()).collect().item(), "values", self.path
        )
        done = 0
        for block in self.table.collect_batches():
            yield self._spread(block, types, done)
            done += len(block)

    def _spread(self, block: pl.DataFrame, types: Types, done: int) -> pl.DataFrame:
        columns: list[pl.Series] = []
        for cells in block:
            if not (names := self.lists.get(cells.name)):
                columns.append(cells)
                continue
            lists = _as_list(cells).list
            in_use = any(len(columns) + i in types for i in range(len(names)))
            if in_use and (uneven := lists.len() != len(names)).any():
                row = uneven.arg_true()[0]
                raise UserError(
                    f'{self.path}, row {done + row + 1}, column "{cells.name}": a list of '
                    f"{lists.len()[row]}, where others have {len(names)}. Give them one length."
                )
            columns += [lists.get(i, null_on_oob=True).alias(x) for i, x in enumerate(names)]
        return pl.DataFrame(columns)


def _as_list(cells: pl.Series) -> pl.Series:
    return cells.arr.to_list() if cells.dtype == pl.Array else cells
