"""Numbers from cells, as people and spreadsheets write them."""

import re
from collections.abc import Callable, Iterable

import polars as pl

from lit_rl.errors import UserError

BLANKS = (
    "",
    "-",
    "--",
    "?",
    "na",
    "n/a",
    "nan",
    "null",
    "none",
    "#n/a",
    "#div/0!",
    "#value!",
    "#num!",
    "#ref!",
    "#name?",
)
TRUTHS = dict.fromkeys(("true", "yes", "on"), "1") | dict.fromkeys(("false", "no", "off"), "0")
NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?", re.IGNORECASE)
COULD_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")

Locate = Callable[[int], str]


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip()))


def is_value(cell: str) -> bool:
    """Whether a row of data might hold this, as opposed to a title or a unit."""
    word = cell.strip().lower()
    return is_number(word) or word in (*TRUTHS, "nan", "n/a") or bool(re.match(r"\d+[:/-]\d", word))


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells show to be decimal. 1,234 shows nothing; 1,23 and 1.234,5 do."""
    marks = set()
    for cell in map(str.strip, cells):
        found = re.findall("[.,]", cell)
        if (
            found
            and found.count(found[-1]) == 1
            and is_number(cell)
            and not COULD_BE_THOUSANDS.fullmatch(cell)
        ):
            marks.add(found[-1])
    return "." if "." in marks else next(iter(marks), None)


def to_numbers(
    cells: pl.Series,
    dtype: type[pl.Float32 | pl.Float64],
    decimal: str | None,
    blanks: Iterable[str],
    locate: Locate,
) -> pl.Series:
    """Null where a cell is blank. A cell that is neither blank nor a number is refused."""
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(dtype)
    if cells.dtype.is_nested() or cells.dtype.is_temporal():
        raise UserError(f"{locate(0)}: holds {cells.dtype}, where a number is needed.")
    cells = usual = cells.cast(pl.String)
    if (cells.head(10).str.strip_chars() != cells.head(10)).any():
        usual = usual.str.strip_chars()
    if decimal == ",":
        usual = _swap_marks(usual)
    numbers = usual.cast(dtype, strict=False)
    if numbers.null_count() == cells.null_count():
        return numbers
    rows = (numbers.is_null() & cells.is_not_null()).arg_true()
    unusual = _tidy_numbers(cells.gather(rows), decimal, blanks, lambda i: locate(rows[i]))
    return numbers.scatter(rows, unusual.cast(dtype))


def _tidy_numbers(
    cells: pl.Series, decimal: str | None, blanks: Iterable[str], locate: Locate
) -> pl.Series:
    """The slow way, for cells with words, quotes, typographic signs or grouped thousands."""
    tidy = cells.str.strip_chars(' \t\xa0"').str.to_lowercase()
    tidy = tidy.set(tidy.is_in([*BLANKS, *blanks]), None).replace(TRUTHS)
    text = tidy.str.replace("−", "-", literal=True)
    thousands = r"['\s" + {".": ",]", ",": ".]", None: "]"}[decimal]
    grouped = text.str.contains(
        rf"^[-+]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{decimal or '.'}]\d*)?$"
    )
    if grouped.any():
        text = text.str.replace_all(thousands, "").zip_with(grouped, text)
    if decimal == ",":
        text = _swap_marks(text)
    numbers = text.cast(pl.Float64, strict=False)
    if (unread := numbers.is_null() & tidy.is_not_null()).any():
        row = unread.arg_true()[0]
        fix = (
            'Fix the cell, or name the decimal mark in a spec: `decimal: ","` or `decimal: "."`.'
            if is_number(cells[row])
            else "Fix the cell or, if it means no reading, list it under `missing:` in a spec."
        )
        raise UserError(f'{locate(row)}: cannot read "{cells[row][:60]}" as a number. {fix}')
    return numbers


def _swap_marks(text: pl.Series) -> pl.Series:
    """Where the comma is decimal, a point must not be read as one."""
    return text.str.replace(".", "!", literal=True).str.replace(",", ".", literal=True)
