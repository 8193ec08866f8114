"""The cells of a text, xlsx or Parquet file, before anything is known of their meaning."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, TextIO
from zipfile import BadZipFile, ZipFile

import chardet
import fastexcel
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_FILE_BYTES, MAX_SHEET_BYTES, MAX_VALUES, refuse_above

HEAD_ROWS = 200
HEAD_BYTES = 2**16
BLOCK_CELLS = 2**22  # reading by blocks keeps the memory in use near the size of the result
LONGEST_LINE = 2**20
SNIFFED_LINES, SNIFFED_CHARACTERS = 20, 2**12
SEPARATORS = [",", ";", "\t", "|", " "]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
NOT_READ = (".xls", ".ods", ".json", ".jsonl", ".pkl", ".npy", ".npz", ".hdf5", ".gz", ".zip")

Numeric = dict[int, type[pl.Float32 | pl.Float64]]  # by position


@dataclass(frozen=True)
class Layout:
    """What a spec may say about how its files are written."""

    columns: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None


class Sheet(Protocol):
    head: list[list[str]]  # the first rows, as text

    def blocks(self, skip: int, width: int, numeric: Numeric) -> Iterator[pl.DataFrame]:
        """The rows after the first `skip`, in at least `width` columns.

        Text columns at the `numeric` positions come as numbers where all their cells are plain.
        """


def open_sheets(path: Path, layout: Layout) -> list[Sheet]:
    refuse_above(MAX_FILE_BYTES, path.stat().st_size, "bytes", path)
    suffix = path.suffix.lower()
    if suffix in NOT_READ:
        raise UserError(
            f"{path}: {suffix} is not read as a table. Save it as CSV, xlsx or Parquet."
        )
    if suffix in (".parquet", ".pq"):
        return [ParquetSheet(path)]
    if suffix not in (".xlsx", ".xlsm"):
        return [TextSheet(path, layout)]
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


def find_encoding(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    encoding = chardet.detect(head, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise UserError(f"{path} is not text. If it is, name its `encoding:` in a spec.")
    return encoding


class TextSheet:
    def __init__(self, path: Path, layout: Layout) -> None:
        self.path = path
        self.encoding = layout.encoding or find_encoding(path)
        lines = self._first_lines()
        self.separator = layout.separator or self._find_separator(lines)
        reader = csv.reader(map(self._squeeze, lines), delimiter=self.separator)
        self.head: list[list[str]] = []
        self.lines_before = [0]  # by row: a quoted cell may take several lines
        try:
            for row in reader:
                self.head.append(row)
                self.lines_before.append(reader.line_num)
        except csv.Error as error:
            raise UserError(
                f"{path}, row {len(self.head) + 1}: {error}. Is a quote not closed?"
            ) from error

    def blocks(self, skip: int, width: int, numeric: Numeric) -> Iterator[pl.DataFrame]:
        done = skip
        for block in self._parse(skip, width + 1, numeric):
            if block[:, -1].count() and (surplus := block[:, -1].str.strip_chars() != "").any():
                raise UserError(
                    f"{self.path}, row {done + surplus.arg_true()[0] + 1}: more cells than the "
                    f'{width} columns. Put quotes round a cell that has a "{self.separator}".'
                )
            done += len(block)
            yield block[:, :width]

    def _parse(self, skip: int, width: int, numeric: Numeric) -> Iterator[pl.DataFrame]:
        """From the first block with a cell that is not a plain number, all cells come as text."""
        as_text = dict.fromkeys(map(str, range(width)), pl.String)
        done = 0
        with self._in_utf8() as source:
            for schema in (as_text | {str(i): dtype for i, dtype in numeric.items()}, as_text):
                table = pl.scan_csv(
                    source,
                    glob=False,
                    encoding="utf8-lossy",
                    has_header=False,
                    skip_lines=self.lines_before[skip],
                    separator=self.separator,
                    schema=schema,
                    missing_columns="insert",
                    extra_columns="ignore",
                    truncate_ragged_lines=True,
                    raise_if_empty=False,
                )
                with suppress(pl.exceptions.ComputeError):
                    for block in table.slice(done).collect_batches(chunk_size=BLOCK_CELLS // width):
                        done += len(block)
                        yield block
                    return
        with self._open() as file:
            line = next((i for i, text in enumerate(file, 1) if text.count('"') % 2), 1)
        raise UserError(
            f"{self.path}, row {line} or later: a quotation mark is not closed, or stands inside "
            "a cell. Remove it, or save the file from a spreadsheet."
        )

    @contextmanager
    def _in_utf8(self) -> Iterator[Path]:
        """The file, or a copy of it in the one form that polars streams."""
        if self.encoding.lower().startswith("utf-8") and not self.bare_cr and self.separator != " ":
            yield self.path
            return
        with TemporaryDirectory() as folder, self._open() as file:
            with (copy := Path(folder, "copy.csv")).open("w", encoding="utf-8") as out:
                while lines := file.read(2**20) + file.readline():
                    out.write(self._squeeze(lines))
            yield copy

    def _first_lines(self) -> list[str]:
        with self._open() as file:
            lines = list(islice(iter(lambda: file.readline(LONGEST_LINE + 1), ""), HEAD_ROWS))
            self.bare_cr = file.newlines not in (None, "\n", "\r\n", ("\n", "\r\n"))
        if not any(map(str.strip, lines)):
            raise UserError(f"{self.path} is empty.")
        refuse_above(LONGEST_LINE, max(map(len, lines)), "characters or more in a line", self.path)
        return lines

    def _find_separator(self, lines: list[str]) -> str:
        import clevercsv  # slow to import, and only text needs it

        filled = [line for line in lines if line.strip()]
        sample = "".join(filled[-SNIFFED_LINES:])[:SNIFFED_CHARACTERS]  # below any title
        dialect = clevercsv.Sniffer().sniff(sample.replace("\0", ""), SEPARATORS)
        if not (dialect and dialect.delimiter):
            raise UserError(
                f"{self.path}: cannot tell what parts its columns. Name it in a spec, as in "
                '`separator: ";"`.'
            )
        return dialect.delimiter

    def _open(self) -> TextIO:
        return self.path.open(encoding=self.encoding, errors="backslashreplace")

    def _squeeze(self, text: str) -> str:
        """Columns lined up with spaces have one separator between them, however wide."""
        return re.sub(r"(?m)^ +|(?<= ) +", "", text) if self.separator == " " else text


class ExcelSheet:
    def __init__(self, book: fastexcel.ExcelReader, name: str) -> None:
        self.book, self.name = book, name
        top = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=HEAD_ROWS, dtypes="string")
        self.head = [list(row) for row in top.to_polars().fill_null("").rows()]

    def blocks(self, skip: int, width: int, numeric: Numeric) -> Iterator[pl.DataFrame]:
        sheet = self.book.load_sheet(
            self.name, header_row=None, skip_rows=skip, schema_sample_rows=None
        )
        yield sheet.to_polars()


class ParquetSheet:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.table = pl.scan_parquet(path, glob=False)
        self.head = [self.table.collect_schema().names()]

    def blocks(self, skip: int, width: int, numeric: Numeric) -> Iterator[pl.DataFrame]:
        refuse_above(
            MAX_VALUES, width * self.table.select(pl.len()).collect().item(), "values", self.path
        )
        yield from self.table.collect_batches()
