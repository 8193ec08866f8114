"""Numbers from cells, as people and spreadsheets write them."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from lit_rl.errors import UserError
from lit_rl.logs.rows import OUTAGE, as_float32

BLANKS = ["", "-", "--", "?", "na", "n/a", "nan", "nat", "null", "none"]
BLANKS += ["#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?"]
TRUTHS = dict.fromkeys(("true", "yes", "on"), 1.0) | dict.fromkeys(("false", "no", "off"), 0.0)
EXACT = "="  # before a workbook's true number among text, whose point is decimal in any country
PADDING = ' \t\xa0"'
NUMBER = r"[-+−]?[.,]?\d[\d.,'\s]*?(?:[eE][-+]?\d+)?"
WITH_UNIT = rf"^({NUMBER})\s*((?:[%°‰℃℉]|[^\W\d_])[^\s:]*(?: [^\W\d_]+)?)?$"
COULD_BE_THOUSANDS = r"^[-+−]?[1-9]\d{0,2}[.,]\d{3}$"
NAME_THE_MARK = 'the decimal mark in a spec: `decimal: ","` or `decimal: "."`.'

Locate = Callable[[int], str]


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(f"{EXACT}?{NUMBER}", cell.strip()))


def is_value(cell: str) -> bool:
    """Whether a row of data might hold this, as opposed to a title, a unit or a tag's name."""
    word = re.sub(r"^\((?=\d)|(?<=\d)[-)]$", "", cell.strip().lower())
    quantity = re.match(WITH_UNIT, word) and not re.search(
        r"\d(?!e[-+]?\d)[a-z]+[-_]?\d", word
    )  # 21TI101
    return word in (*TRUTHS, "nan", "n/a") or bool(
        quantity or re.match(r"\d+([:/-]\d|\.\d+\.\d|[- ][a-z]{3,9}[- ]\d)", word)
    )


def as_number(word: str) -> float | None:
    """What a word in a spec stands for, if it is a number or a truth."""
    with suppress(ValueError):
        return float(word.replace(",", "."))
    return TRUTHS.get(word.lower())


def find_decimal_mark(columns: Iterable[pl.Series], separator: str) -> tuple[str | None, str]:
    """The mark that these cells show to be decimal, or else a cell that leaves it in doubt.

    1,23 and 1.234,5 show it. 1.234 does not, and is in doubt where a writer may have grouped
    thousands: between semicolons, or in a column that writes its smaller numbers whole.
    """
    shown, unclear, doubt = set[str](), set[str](), ""
    for cells in columns:
        if not cells.str.contains_any([".", ","]).any():
            continue
        numbers = _signed(cells.str.strip_chars(PADDING)).str.extract(WITH_UNIT).drop_nulls()
        either = numbers.str.contains(COULD_BE_THOUSANDS)
        for mark, other in (".,", ",."):
            proof = rf"^[^{mark}]*[{mark}][^.,]*$|^[^.,]*([{other}]\d{{3}}){{2,}}$"
            if (numbers.str.contains(proof) & ~either).any():
                shown.add(mark)
        if "." in shown:
            return ".", ""
        if either.any():
            unclear.update(numbers.filter(either).str.slice(-4, 1).unique())
            whole = r"^[-+−]?\d{3}$" if separator == "," else r"^[-+−]?\d{1,3}$"
            if separator == ";" or numbers.str.contains(whole).any():
                doubt = numbers.filter(either)[0]
    if shown:
        return ",", ""
    return "." if unclear == {"."} and not doubt else None, doubt


@dataclass
class Column:
    """How one column's cells become numbers, in every block and file that has it."""

    exact: bool = False  # float64, for arithmetic; a state is float32 anyway
    missing: list[str] = field(default_factory=list)  # words and numbers that declare an outage
    words: dict[str, float] = field(default_factory=dict)
    other_words: float | None = None  # None: they are refused
    units: dict[str, str] = field(default_factory=dict)  # those met so far, and where

    @property
    def dtype(self) -> type[pl.Float32 | pl.Float64]:
        return pl.Float64 if self.exact else pl.Float32

    def read(self, cells: pl.Series, decimal: str | None, locate: Locate) -> pl.Series:
        """Null or NaN where a cell is blank. One that is not a number either is refused."""
        if cells.dtype.is_nested() or cells.dtype.is_temporal():
            raise UserError(f"{locate(0)}: holds {cells.dtype}, where a number is needed.")
        usual = cells
        if not (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null)):
            cells = usual = cells.cast(pl.String)
            if (cells.head(10).str.strip_chars() != cells.head(10)).any():
                usual = usual.str.strip_chars()
            if decimal == ",":
                usual = _swap_marks(usual)
        numbers = usual.cast(self.dtype, strict=False)
        if "nan" in self.missing:
            numbers = numbers.fill_nan(OUTAGE)
        for part in (numbers[:100], numbers):
            if "" not in self.units:
                self._note_units(part.to_numpy(), None, locate)
        if numbers.null_count() > cells.null_count():
            rows = (numbers.is_null() & cells.is_not_null()).arg_true()
            unusual = self._tidy(cells.gather(rows), decimal, lambda i: locate(rows[i]))
            numbers = numbers.scatter(rows, unusual.cast(self.dtype))
        return numbers

    def is_marked(self, values: np.ndarray) -> np.ndarray:
        """Where a number means no reading. The file may have held it as float32."""
        marks = np.array([as_number(mark) for mark in self.missing if is_number(mark)])
        return np.isin(values, np.unique([*marks, *as_float32(marks)]).astype(values.dtype))

    def _tidy(self, cells: pl.Series, decimal: str | None, locate: Locate) -> pl.Series:
        """The slow way, for cells with words, units, typographic signs or grouped thousands."""
        tidy = cells.str.strip_chars(PADDING)
        if (full_width := tidy.str.contains("[\uff01-\uff5e]")).any():  # only these: 10² is not 102
            tidy = tidy.str.normalize("NFKC").zip_with(full_width, tidy)
        meanings = dict.fromkeys(BLANKS, np.nan) | TRUTHS | self.words
        meanings |= dict.fromkeys(self.missing, OUTAGE)
        known = tidy.str.to_lowercase().replace_strict(
            meanings, default=None, return_dtype=pl.Float64
        )
        known = known.fill_null(tidy.str.extract(f"^{EXACT}(.*)").cast(pl.Float64, strict=False))
        text, units = (
            _signed(tidy.set(known.is_not_null(), None))
            .str.extract_groups(WITH_UNIT)
            .struct.unnest()
        )
        thousands = r"['\s" + {".": ",]", ",": ".]", None: "]"}[decimal]
        grouped = text.str.contains(
            rf"^[-+]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{decimal or '.'}]\d*)?$"
        )
        if grouped.any():
            text = text.str.replace_all(thousands, "").zip_with(grouped, text)
        numbers = (_swap_marks(text) if decimal == "," else text).cast(pl.Float64, strict=False)
        if self.other_words is not None:
            return known.fill_null(numbers).fill_null(self.other_words)
        if (unread := numbers.is_null() & known.is_null()).any():
            row = unread.arg_true()[0]
            fix = "Fix the cell or, if it means no reading, list it under `missing:` in a spec."
            if text[row]:
                fix = f"Fix the cell, or name {NAME_THE_MARK}"
            what = f"one of {', '.join(self.words)}" if self.words else "a number"
            raise UserError(f'{locate(row)}: cannot read "{cells[row][:60]}" as {what}. {fix}')
        self._note_units(numbers.to_numpy(), units.fill_null(""), locate)
        return known.fill_null(numbers)

    def _note_units(self, values: np.ndarray, units: pl.Series | None, locate: Locate) -> None:
        """No unit counts as one, or "503 Error" among plain numbers would pass for a reading."""
        rows = np.flatnonzero(np.isfinite(values) & (values != 0) & ~self.is_marked(values))
        for row in rows[:1] if units is None else rows[units.gather(rows).arg_unique()]:
            unit = "" if units is None else units[int(row)].replace(" ", "")
            self.units.setdefault(unit, locate(int(row)))
            if len(self.units) > 1:
                first, second = (
                    f"{place} has " + (f'the unit "{unit}"' if unit else "no unit")
                    for unit, place in self.units.items()
                )
                raise UserError(
                    f"{second}, and {first}. Give the column one unit, or list the cell under "
                    "`missing:` in a spec."
                )


def _signed(text: pl.Series) -> pl.Series:
    """−5, (5) and 5- are -5."""
    return text.str.replace(r"^(?:−(.*)|\((\d.*)\)|(\d.*)-)$", "-$1$2$3")


def _swap_marks(text: pl.Series) -> pl.Series:
    """Where the comma is decimal, a point must not be read as one."""
    return text.str.replace(".", "!", literal=True).str.replace(",", ".", literal=True)
