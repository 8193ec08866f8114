"""Finding named columns in a file, and reading them."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_COLUMNS, MAX_VALUES, refuse_above
from lit_rl.logs.rows import Columns
from lit_rl.logs.tables.cells import (
    COULD_BE_THOUSANDS,
    find_decimal_mark,
    is_number,
    is_value,
    to_numbers,
)
from lit_rl.logs.tables.sheets import (
    ExcelSheet,
    Layout,
    Numeric,
    ParquetSheet,
    Sheet,
    TextSheet,
    open_sheets,
)

SUMMARIES = ["total", "totals", "grand total", "sum", "average", "mean"]


def name_key(name: str) -> str:
    """Bean Temp, "bean_temp" and # BEAN TEMP are one name."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().strip('#" \t').split())


@dataclass
class Contents:
    """Columns of one file. `labels` are left as the file has them, and `row` counts from 1."""

    path: Path
    row: np.ndarray
    numbers: Columns
    labels: dict[str, pl.Series]
    decimal: str | None
    removed: Counter[str]

    def locate(self, index: int, column: str | None = None) -> str:
        return _place(self.path, self.row, column, index)

    def keep(self, which: np.ndarray) -> None:
        """Keeps the rows with these indices, in this order."""
        self.row = self.row[which]
        for name in self.numbers:
            self.numbers[name] = self.numbers[name][which]
        self.labels = {name: cells.gather(which) for name, cells in self.labels.items()}


class Table:
    """The header is the row that has the most of the `expected` names."""

    def __init__(self, path: Path, layout: Layout, expected: Collection[str]) -> None:
        self.path, self.layout = path, layout
        self.sheet = self._choose(open_sheets(path, layout), expected)
        head = self.sheet.head
        header, matches = _find_header(head, () if layout.columns else expected)
        below = header + 1 if matches else 0
        # Between the header and the first value there may be units, or nothing.
        self.skip = next(
            (i for i in range(below, len(head)) if _is_data(head[i], bool(matches))), below
        )
        self.has_header = bool(matches) or 0 <= header < self.skip
        self.names = [name.strip() for name in head[header]] if self.has_header else []
        if layout.columns or not self.has_header:
            self.names = self._name_by_position(head[self.skip :])
        refuse_above(MAX_COLUMNS, len(self.names), "columns", path)
        self.positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self.positions.setdefault(name_key(name), []).append(position)

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self.positions

    def listing(self) -> str:
        return ", ".join(f'"{name}"' for name in self.names if name)

    def read(
        self,
        numbers: Sequence[str],
        labels: Sequence[str],
        blanks: Mapping[str, Collection[str]] | None = None,
        seconds: str | None = None,
    ) -> Contents:
        """`blanks` gives, by column, more words that stand for no value.

        `seconds` is a label that may come as float64, which is quicker, if it is plain numbers.
        """
        position = {name: self._position(name) for name in (*numbers, *labels)}
        decimal = self.layout.decimal or self._decimal_mark(position.values())
        parts: dict[str, list[np.ndarray]] = {name: [] for name in numbers}
        texts: dict[str, list[pl.Series]] = {name: [] for name in labels}
        as_text = {position[name] for name in labels}
        numeric: Numeric = {position[x]: pl.Float32 for x in numbers if position[x] not in as_text}
        if seconds and all(map(is_number, self._head_cells([position[seconds]]))):
            numeric[position[seconds]] = pl.Float64
        rows, removed = [], Counter[str]()
        done = 0 if isinstance(self.sheet, ParquetSheet) else self.skip
        for block in self.sheet.blocks(
            self.skip, len(self.names), {} if decimal == "," else numeric
        ):
            row = np.arange(done + 1, done + 1 + len(block), dtype=np.int32)
            done += len(block)
            refuse_above(MAX_VALUES, done * len(position), "values or more", self.path)
            empty, summary = _rows_without_data(block)
            if (unwanted := empty | summary).any():
                block, row = block.filter(~unwanted), row[~unwanted]
                removed["a row of totals"] += int(summary.sum())
            rows.append(row)
            for name, part in parts.items():
                locate = partial(_place, self.path, row, name)
                words = (blanks or {}).get(name, ())
                cells = block.to_series(position[name])
                part.append(to_numbers(cells, pl.Float32, decimal, words, locate).to_numpy())
            for name, text in texts.items():
                text.append(block.to_series(position[name]))
        if not sum(map(len, rows)):
            raise UserError(f"{self.path} has no rows below its header.")
        return Contents(
            self.path,
            np.concatenate(rows),
            {name: np.concatenate(parts.pop(name)) for name in list(parts)},
            {
                name: pl.concat([part.cast(text[-1].dtype) for part in text])
                for name, text in texts.items()
            },
            decimal,
            removed,
        )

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
        close = difflib.get_close_matches(name_key(name), self.positions, n=1)
        hint = f' Did you mean "{self.names[self.positions[close[0]][0]]}"?' if close else ""
        raise UserError(
            f'{self.path} has no column "{name}".{hint} Its columns are {self.listing()}.'
        )

    def _head_cells(self, positions: Collection[int]) -> list[str]:
        return [row[i] for row in self.sheet.head[self.skip :] for i in positions if i < len(row)]

    def _decimal_mark(self, positions: Collection[int]) -> str | None:
        cells = self._head_cells(positions)
        mark = find_decimal_mark(cells)
        if mark is None and isinstance(self.sheet, TextSheet) and self.sheet.separator == ";":
            for cell in filter(COULD_BE_THOUSANDS.fullmatch, cells):
                raise UserError(
                    f'{self.path}: cannot tell whether "{cell}" has decimals or thousands. Name '
                    'the decimal mark in a spec: `decimal: ","` or `decimal: "."`.'
                )
        return mark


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


def _is_data(row: list[str], below_header: bool = False) -> bool:
    """Without a header to go by, "Serial number, 1234" must not pass for data."""
    return sum(map(is_value, row)) >= (1 if below_header else 2)


def _rows_without_data(block: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    first = block.to_series(0)
    empty, summary = np.zeros((2, len(block)), bool)
    if first.dtype == pl.String:
        summary[-10:] = [str(cell).strip(" :").lower() in SUMMARIES for cell in first[-10:]]
    if all(column.null_count() for column in block.get_columns()[1:]):
        blank = first.is_null() | (
            first.str.strip_chars() == "" if first.dtype == pl.String else False
        )
        rest = block[:, 1:].select(pl.all_horizontal(pl.all().is_null())).to_series()
        empty = (blank & rest).to_numpy()
    return empty, summary


def _place(path: Path, row: np.ndarray, column: str | None, index: int) -> str:
    return f"{path}, row {row[index]}" + (f', column "{column}"' if column else "")
