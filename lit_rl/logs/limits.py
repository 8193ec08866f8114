"""The largest input that is read. Anything larger is refused before it is loaded."""

from lit_rl.errors import UserError

MAX_FILE_BYTES = 16 * 2**30
MAX_VALUES = 2**31  # rows times columns: 8 GiB as float32
MAX_COLUMNS = 4096
MAX_LIST = 1024  # a longer list in a Parquet cell, such as an image, is not made columns
MAX_SHEET_BYTES = 2**30  # an xlsx file, unpacked
MAX_SPEC_BYTES = 2**16
MAX_FORMULA_CHARACTERS = 1000
MAX_HISTORY = 100
MAX_HOLD = 200  # steps of `min_hold`, each of which a policy has to see


def refuse_above(limit: int, amount: float, what: str, source: object) -> None:
    if amount > limit:
        raise UserError(f"{source}: {amount:,.0f} {what}, and the limit is {limit:,}. Use less.")
