"""The cells of a delimited text file, which may be compressed."""

import csv
import re
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zstd
from contextlib import ExitStack, contextmanager, suppress
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import chardet
import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_FILE_BYTES, refuse_above

HEAD_ROWS = 200
HEAD_BYTES = 2**16
BLOCK_CELLS = 2**22  # reading by blocks keeps the memory in use near the size of the result
LONGEST_LINE = 2**20
SNIFFED_LINES, SNIFFED_CHARACTERS = 20, 2**12
SEPARATORS = [",", ";", "\t", "|", " "]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
PACKED: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd, ".zip": None}

Fit = Callable[[list[list[str]]], tuple[int, bool]]  # how well some rows hold the header sought
Types = dict[int, type[pl.DataType]]  # by position


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    suffix = path.suffix.lower()
    try:
        with ExitStack() as stack:
            if suffix != ".zip":
                yield stack.enter_context(
                    (PACKED[suffix].open if suffix in PACKED else open)(path, "rb")
                )
                return
            archive = stack.enter_context(ZipFile(path))
            names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX", name)]
            if len(names) != 1:
                raise UserError(f"{path} holds {len(names)} files. Unpack it, and name them.")
            refuse_above(
                MAX_FILE_BYTES, archive.getinfo(names[0]).file_size, "bytes unpacked", path
            )
            yield stack.enter_context(archive.open(names[0]))
    except (BadZipFile, EOFError, ZlibError, lzma.LZMAError, zstd.ZstdError, RuntimeError) as error:
        raise UserError(f"{path} is damaged or locked, and cannot be unpacked: {error}") from error


def find_encoding(path: Path) -> str:
    with open_bytes(path) as file:
        encoding = chardet.detect(file.read(HEAD_BYTES), include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise UserError(f"{path} is not text. If it is, name its `encoding:` in a spec.")
    return encoding


class TextSheet:
    def __init__(self, path: Path, encoding: str | None, separator: str | None, fit: Fit) -> None:
        self.path = path
        self.encoding = encoding or find_encoding(path)
        lines = self._first_lines()
        self.head: list[list[str]] = []
        self.lines_before = [0]  # by row: a quoted cell may take several lines
        try:
            self.separator = separator or self._find_separator(lines, fit)
            reader = csv.reader(map(self._squeeze, lines), delimiter=self.separator)
            for row in reader:
                self.head.append(row)
                self.lines_before.append(reader.line_num)
        except csv.Error as error:
            raise UserError(
                f"{path}, row {len(self.head) + 1}: {error}. Is a quote not closed?"
            ) from error

    def blocks(self, skip: int, width: int, types: Types) -> Iterator[pl.DataFrame]:
        done = skip
        for block in self._parse(skip, width + 1, types):
            if block[:, -1].count() and (surplus := block[:, -1].str.strip_chars() != "").any():
                raise UserError(
                    f"{self.path}, row {done + surplus.arg_true()[0] + 1}: more cells than the "
                    f'{width} columns. Put quotes round a cell that has a "{self.separator}", or '
                    "name every column under `columns:` in a spec."
                )
            done += len(block)
            yield block[:, :width]

    def widths(self, skip: int) -> np.ndarray:
        """The cells in each row, since polars gives an absent cell as a blank one."""
        line = pl.col("0")
        unclosed = line.str.count_matches('"', literal=True).cum_sum() % 2 == 1
        outside_quotes = line.str.replace_all('"[^"]*"', "")
        cells = outside_quotes.str.count_matches(self.separator, literal=True) + 1
        cells = pl.when(unclosed.shift()).then(LONGEST_LINE).otherwise(cells)
        with self._in_utf8() as source:
            lines = self._scan(source, skip, {"0": pl.String}, separator="\0", quote_char=None)
            counts = lines.fill_null("").select(cells.filter(~unclosed))
            return counts.collect().to_series().to_numpy()

    def _parse(self, skip: int, width: int, types: Types) -> Iterator[pl.DataFrame]:
        """From the first block with a cell that is not a plain number, numbers come as text."""
        as_text = dict.fromkeys(map(str, range(width)), pl.String)
        done = 0
        with self._in_utf8() as source:
            for chosen in (types, {i: x for i, x in types.items() if not x.is_numeric()}):
                schema = as_text | {str(i): dtype for i, dtype in chosen.items()}
                table = self._scan(source, skip, schema, separator=self.separator)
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

    def _scan(self, source: Path, skip: int, schema: dict, **options: Any) -> pl.LazyFrame:
        return pl.scan_csv(
            source,
            glob=False,
            encoding="utf8-lossy",
            has_header=False,
            skip_lines=self.lines_before[skip],
            schema=schema,
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            **options,
        )

    @contextmanager
    def _in_utf8(self) -> Iterator[Path]:
        """The file, or a copy of it in the one form that polars streams."""
        unusual = self.bare_cr or self.separator == " " or self.path.suffix.lower() in PACKED
        if self.encoding.lower().startswith("utf-8") and not unusual:
            yield self.path
            return
        with TemporaryDirectory() as folder, self._open() as file:
            with (copy := Path(folder, "copy.csv")).open("w", encoding="utf-8") as out:
                while lines := file.read(2**20) + file.readline(LONGEST_LINE):
                    out.write(self._squeeze(lines))
                    refuse_above(MAX_FILE_BYTES, out.tell(), "bytes or more unpacked", self.path)
            yield copy

    def _first_lines(self) -> list[str]:
        with self._open() as file:
            lines = list(islice(iter(lambda: file.readline(LONGEST_LINE + 1), ""), HEAD_ROWS))
            self.bare_cr = file.newlines not in (None, "\n", "\r\n", ("\n", "\r\n"))
        if not any(map(str.strip, lines)):
            raise UserError(f"{self.path} is empty.")
        refuse_above(LONGEST_LINE, max(map(len, lines)), "characters or more in a line", self.path)
        return lines

    def _find_separator(self, lines: list[str], fit: Fit) -> str:
        """The sniffer chooses among those under which the header fits best."""
        filled = [line[:SNIFFED_CHARACTERS] for line in lines if line.strip()]
        fits = {
            x: fit([next(csv.reader([y], delimiter=x, skipinitialspace=True)) for y in filled])
            for x in SEPARATORS
            if any(x in line for line in filled)
        }
        likely = [x for x in fits if fits[x] == max(fits.values())]
        if len(likely) == 1 and all(fits[likely[0]]):
            return likely[0]
        import clevercsv  # slow to import, and seldom needed

        sample = "".join(filled[-SNIFFED_LINES:])[:SNIFFED_CHARACTERS]  # below any title
        dialect = clevercsv.Sniffer().sniff(sample.replace("\0", ""), likely)
        if not (dialect and dialect.delimiter):
            raise UserError(
                f"{self.path}: cannot tell what parts its columns. Name it in a spec, as in "
                '`separator: ";"`.'
            )
        return dialect.delimiter

    @contextmanager
    def _open(self) -> Iterator[TextIOWrapper]:
        with open_bytes(self.path) as file:
            yield TextIOWrapper(file, self.encoding, errors="backslashreplace")

    def _squeeze(self, text: str) -> str:
        """Columns lined up with spaces have one separator between them, however wide."""
        return re.sub(r"(?m)^ +| +$|(?<= ) +", "", text) if self.separator == " " else text
