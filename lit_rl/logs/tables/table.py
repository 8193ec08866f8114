"""Finding named columns in a file, and reading them."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise, zip_longest
from pathlib import Path

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_COLUMNS, MAX_VALUES, refuse_above
from lit_rl.logs.rows import Columns
from lit_rl.logs.tables.asides import find_asides
from lit_rl.logs.tables.cells import (
    NAME_THE_MARK,
    Column,
    Locate,
    find_decimal_mark,
    is_number,
    is_value,
)
from lit_rl.logs.tables.sheets import ExcelSheet, Layout, ParquetSheet, Sheet, open_sheets
from lit_rl.logs.tables.text import TextSheet, Types

COMMENT_SIGN = r"[#%/]+(\w*:)?"


def name_key(name: str) -> str:
    """Bean Temp, "bean_temp" and # BEAN TEMP are one name."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().strip('#" \t').split())


def lacking(source: object, kind: str, name: str, names: Iterable[str], advice: str) -> UserError:
    known = {name_key(each): each for each in names if each}
    close = difflib.get_close_matches(name_key(name), known, n=1)
    hint = f' Did you mean "{known[close[0]]}"?' if close else ""
    listing = ", ".join(f'"{each}"' for each in list(known.values())[:100])
    return UserError(f'{source} has no {kind} "{name}".{hint} Its {kind}s are {listing}.{advice}')


@dataclass
class Contents:
    """Columns of one file. `labels` are left as the file has them."""

    source: str
    row: np.ndarray  # as `place` knows them
    place: Locate
    numbers: Columns
    labels: dict[str, pl.Series]
    decimal: str | None
    removed: Counter[str]

    def locate(self, index: int, column: str | None = None) -> str:
        return _locate(self.place, self.row, column, index)

    def keep(self, which: np.ndarray) -> None:
        """Keeps the rows with these indices, in this order."""
        self.row = self.row[which]
        for name in self.numbers:
            self.numbers[name] = self.numbers[name][which]
        self.labels = {name: cells.gather(which) for name, cells in self.labels.items()}


class Table:
    """The header is the row that has the most of the `expected` names.

    `advice` ends the message about a column that is not there.
    """

    def __init__(
        self, path: Path, layout: Layout, expected: Collection[str], advice: str = ""
    ) -> None:
        self.path, self.layout, self.advice = path, layout, advice
        self.sheet = self._choose(open_sheets(path, layout, partial(_fit, expected)), expected)
        self.separator = self.sheet.separator if isinstance(self.sheet, TextSheet) else ","
        head = self.sheet.head
        header, matches = _find_header(head, () if layout.columns else expected)
        below = header + 1 if matches else 0
        # Between the header and the first value there may be units, or nothing.
        self.skip = next(
            (i for i in range(below, len(head)) if _is_data(head[i], bool(matches))), below
        )
        if isinstance(self.sheet, ParquetSheet):
            header, self.skip = 0, 1
        self.has_header = bool(matches) or 0 <= header < self.skip
        self.names = [name.strip() for name in head[header]] if self.has_header else []
        widest = max(map(len, head[self.skip :]), default=0)
        if len(self.names) > max(widest, 1) and re.fullmatch(COMMENT_SIGN, self.names[0]):
            del self.names[0]
        if layout.columns or not self.has_header:
            self.names = self._name_by_position(head[self.skip :])
        refuse_above(MAX_COLUMNS, len(self.names), "columns", path)
        self.positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self.positions.setdefault(name_key(name), []).append(position)

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self.positions

    def sample(self, name: str) -> list[str]:
        """The column's first cells that are not empty."""
        return self._sample(self.positions[name_key(name)][0]) if name in self else []

    def read(
        self,
        numbers: Mapping[str, Column],
        labels: Mapping[str, type[pl.DataType]],
        time: Collection[str] = (),
        held: Collection[str] = (),
    ) -> Contents:
        """A label of type Float64 comes as that, which is quicker, only if it is plain numbers."""
        wanted = {name: pl.String if x.words else x.dtype for name, x in numbers.items()} | dict(
            labels
        )
        position = {name: self._position(name) for name in wanted}
        numeric = [position[x] for x in wanted if x in numbers or wanted[x].is_numeric()]
        decimal = self.layout.decimal
        if isinstance(self.sheet, TextSheet) and not decimal:
            samples = (pl.Series(self._sample(i), dtype=pl.String) for i in numeric)
            decimal = find_decimal_mark(samples, self.separator)[0]
        types = self._types({position[name]: dtype for name, dtype in wanted.items()}, decimal)
        needed = self._needed_width(position, held)
        timed = any(position[name] == 0 for name in time)
        parts: dict[str, list[pl.Series]] = {name: [] for name in numbers}
        texts: dict[str, list[pl.Series]] = {name: [] for name in labels}
        rows, maybe_short, removed = [], [], Counter[str]()
        done = 0 if isinstance(self.sheet, ParquetSheet) else self.skip
        for block in self.sheet.blocks(self.skip, len(self.names), types):
            row = np.arange(done + 1, done + 1 + len(block), dtype=np.int32)
            done += len(block)
            refuse_above(MAX_VALUES, done * len(position), "values or more", self.path)
            aside = find_asides(block, numeric, self.sheet.head[: self.skip], timed, removed)
            if len(aside):
                keep = np.delete(np.arange(len(block)), aside)
                block, row = block[keep], row[keep]
            rows.append(row)
            if needed and (last := block.to_series(needed - 1)).has_nulls():
                maybe_short.append(row[last.is_null().to_numpy()])
            decimal = decimal or self._decimal_mark(block, numeric)
            for name, column in numbers.items():
                locate = partial(_locate, self._place, row, name)
                parts[name].append(column.read(block.to_series(position[name]), decimal, locate))
            for name, text in texts.items():
                text.append(block.to_series(position[name]))
        if not sum(map(len, rows)):
            raise UserError(f"{self.path} has no rows below its header.")
        contents = Contents(
            str(self.path),
            np.concatenate(rows),
            self._place,
            {name: pl.concat(parts.pop(name)).to_numpy() for name in list(parts)},
            {
                name: pl.concat([part.cast(text[-1].dtype) for part in text])
                for name, text in texts.items()
            },
            decimal,
            removed,
        )
        if maybe_short:
            self._check_widths(contents, np.concatenate(maybe_short), needed)
        return contents

    def _types(self, wanted: Types, decimal: str | None) -> Types:
        """What polars may parse: only whole numbers, until a point is known to be decimal."""
        if not isinstance(self.sheet, TextSheet):
            return wanted
        return {
            i: pl.Int64 if dtype.is_numeric() and not decimal else dtype
            for i, dtype in wanted.items()
            if not dtype.is_numeric() or (decimal != "," and all(map(is_number, self._sample(i))))
        }

    def _decimal_mark(self, block: pl.DataFrame, numeric: list[int]) -> str | None:
        texts = (cells for cells in map(block.to_series, numeric) if cells.dtype == pl.String)
        mark, doubt = find_decimal_mark(texts, self.separator)
        if doubt:
            raise UserError(
                f'{self.path}: cannot tell whether "{doubt}" has decimals or thousands. Name '
                f"{NAME_THE_MARK}"
            )
        return mark

    def _needed_width(self, position: dict[str, int], held: Collection[str]) -> int:
        """A row may stop before its notes or held values. Otherwise it may have lost any cell."""
        if self.layout.short_rows or not isinstance(self.sheet, TextSheet):
            return 0
        needed = {i for i in range(len(self.names)) if any(map(is_number, self._sample(i)))}
        needed |= set(position.values())
        named = max((i for i, name in enumerate(self.names) if name), default=0)
        if all(len(row) <= named for row in self.sheet.head[self.skip :]):
            needed.add(named)  # a name that holds a separator looks like two columns
        if self.separator != " ":
            needed -= {position.get(name) for name in held}
        return max(needed, default=-1) + 1

    def _check_widths(self, contents: Contents, suspects: np.ndarray, needed: int) -> None:
        assert isinstance(self.sheet, TextSheet)
        widths = self.sheet.widths(self.skip)[suspects - self.skip - 1]
        if not (short := widths < needed).any():
            return
        row, width = suspects[short][0], widths[short][0]
        if row != contents.row[-1] or len(contents.row) == 1:
            raise UserError(
                f"{self._place(row)}: {width} cells for {len(self.names)} columns, so it is "
                "unclear which is absent. Fill the row or, in a spec, say `short_rows: pad` if "
                "rows only ever lack their last cells, or give `columns:` if the header is wrong."
            )
        contents.keep(np.arange(len(contents.row) - 1))
        contents.removed["a last row cut short"] += 1

    def _choose(self, sheets: list[Sheet], expected: Collection[str]) -> Sheet:
        def fit(sheet: Sheet) -> tuple[int, bool]:
            return _find_header(sheet.head, expected)[1], any(map(_is_data, sheet.head))

        best = max(map(fit, sheets))
        fitting = [sheet for sheet in sheets if fit(sheet) == best]
        if len(fitting) > 1 and (best[0] or self.layout.columns):
            names = ", ".join(
                f'"{sheet.name}"' for sheet in fitting if isinstance(sheet, ExcelSheet)
            )
            raise UserError(
                f"{self.path}: the sheets {names} all fit. Name one as `sheet:` in a spec."
            )
        return fitting[0]

    def _name_by_position(self, data: list[list[str]]) -> list[str]:
        filled = [i for row in data for i, cell in enumerate(row) if cell.strip()]
        if not filled:
            raise UserError(f"{self.path} has no rows of numbers.")
        margin, width = min(filled), max(filled) - min(filled) + 1
        names = self.layout.columns or [f"column_{i + 1}" for i in range(width)]
        if len(names) == len(data[0]):
            return list(names)
        if len(names) != width:
            raise UserError(
                f"{self.path} has {width} columns, and `columns:` names {len(names)}. "
                "Name each one, from left to right."
            )
        return [""] * margin + list(names)

    def _position(self, name: str) -> int:
        found = self.positions.get(name_key(name), [])
        if len(found) == 1:
            return found[0]
        if found:
            raise UserError(
                f'{self.path} has {len(found)} columns named "{name}". Rename all but one.'
            )
        if not (self.has_header or self.layout.columns):
            raise UserError(
                f'{self.path} has no header with a column "{name}". Name its {len(self.names)} '
                "columns from left to right in the spec, as in `columns: [seconds, heater, temp]`."
            )
        raise lacking(self.path, "column", name, self.names, self.advice)

    def _sample(self, position: int) -> list[str]:
        return self._samples[position] if position < len(self._samples) else []

    @cached_property
    def _samples(self) -> list[list[str]]:
        columns = zip_longest(*self.sheet.head[self.skip :], fillvalue="")
        return [[*filter(None, map(str.strip, cells))] for cells in columns]

    def _place(self, row: int) -> str:
        return f"{self.path}, row {row}"


def _find_header(head: list[list[str]], expected: Collection[str]) -> tuple[int, int]:
    """The header's index, or -1, and how many expected names it has."""
    keys = set(map(name_key, expected))

    def fit(index: int) -> tuple[int, int]:
        row = head[index]
        if matches := len(keys.intersection(map(name_key, row))):
            return matches, -index
        return 0, 0 if any(map(is_number, row)) else sum(bool(cell.strip()) for cell in row)

    best = max(range(len(head)), key=fit, default=-1)
    return (best, fit(best)[0]) if head and fit(best) != (0, 0) else (-1, 0)


def _fit(expected: Collection[str], head: list[list[str]]) -> tuple[int, bool]:
    """How many names the header has, and whether a row of names is as wide as the data below it."""
    agrees = any(
        len(upper) == len(lower) > 1 and _is_data(lower, True) and not _is_data(upper, True)
        for upper, lower in pairwise(head)
    )
    return _find_header(head, expected)[1], agrees


def _is_data(row: list[str], below_header: bool = False) -> bool:
    """Without a header to go by, "Serial number, 1234" must not pass for data."""
    remark = re.match(r"\s*#( |$)", "".join(row[:1]))
    return not remark and sum(map(is_value, row)) >= (1 if below_header else 2)


def _locate(place: Locate, row: np.ndarray, column: str | None, index: int) -> str:
    return place(row[index]) + (f', column "{column}"' if column else "")
