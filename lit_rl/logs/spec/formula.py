"""Arithmetic on columns: a reward, a derived column or a filter."""

import ast
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl
from simpleeval import InvalidExpression, SimpleEval

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_FORMULA_CHARACTERS, refuse_above
from lit_rl.logs.rows import Columns, latest


def _strict(function: Callable) -> Callable:
    """NumPy has an answer for NaN > 2 and for NaN ** 0, but a missing value must stay missing."""
    return lambda x, y: np.where(np.isnan(x) | np.isnan(y), np.nan, function(x, y))


# Lambdas fix the number of arguments: NumPy would take one more as the array to write to.
FUNCTIONS: dict[str, Callable] = {
    "abs": lambda x: np.abs(x),
    "sqrt": lambda x: np.sqrt(x),
    "exp": lambda x: np.exp(x),
    "log": lambda x: np.log(x),
    "min": lambda x, y, *more: reduce(np.minimum, (x, y, *more)),
    "max": lambda x, y, *more: reduce(np.maximum, (x, y, *more)),
    "clip": lambda x, low, high: np.clip(x, low, high),
}
DEEPEST = 200  # operations inside one another, which Python evaluates by recursion
OVER_ROWS = ("lag", "diff", "mean", "next")
OPERATORS: dict[type, Callable] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: lambda x: _strict(np.equal)(x, 0),
    ast.Pow: _strict(np.float_power),
    ast.Lt: _strict(np.less),
    ast.LtE: _strict(np.less_equal),
    ast.Gt: _strict(np.greater),
    ast.GtE: _strict(np.greater_equal),
    ast.Eq: _strict(np.equal),
    ast.NotEq: _strict(np.not_equal),
    ast.And: _strict(np.logical_and),
    ast.Or: _strict(np.logical_or),
}
SYNTAX = (ast.Expression, ast.Load, ast.Name, ast.BinOp, ast.UnaryOp, ast.BoolOp, *OPERATORS)
_NOT_ARITHMETIC = (
    SyntaxError,
    InvalidExpression,
    TypeError,
    ValueError,
    OverflowError,
    RecursionError,
    MemoryError,
)


class Formula:
    def __init__(self, text: str, key: str, source: object) -> None:
        refuse_above(MAX_FORMULA_CHARACTERS, len(text), f"characters in `{key}:`", source)
        quoted: dict[str, str] = {}

        def stand_in(match: re.Match) -> str:
            quoted[variable := f"_quoted_{len(quoted)}"] = match[1]
            return variable

        plain = " ".join(re.sub("[−–]", "-", re.sub(r"`([^`]+)`", stand_in, text)).split())
        try:
            self.tree = ast.parse(plain, mode="eval")
            # Pairs of a column and a word that it is compared with, which `bind` makes a number.
            self.words: list[Any] = [*filter(None, map(_column_and_word, ast.walk(self.tree)))]
            nodes = [x for x in ast.walk(self.tree) if x not in [word for _, word in self.words]]
            if not all(map(_is_arithmetic, nodes)) or _depth(self.tree) > DEEPEST:
                raise SyntaxError
            called: list[Any] = [node.func for node in nodes if isinstance(node, ast.Call)]
            self.looks_ahead = any(function.id == "next" for function in called)
            self.names = [x for x in nodes if isinstance(x, ast.Name) and x not in called]
            for name in self.names:
                name.id = quoted.get(name.id, name.id)
            self.evaluate(dict.fromkeys(self.columns, np.ones(2)), np.array([True, False]))
        except _NOT_ARITHMETIC as error:
            raise UserError(
                f"{source}, `{key}:` {text} is not arithmetic on columns. It may use numbers, "
                "column names (in `backticks` if they have spaces or signs), + - * / **, single "
                f'comparisons, mode == "word", and, or, not, {", ".join(FUNCTIONS)}, and next(x), '
                "diff(x), lag(x, rows) and mean(x, rows), with a whole number of rows."
            ) from error

    @property
    def columns(self) -> list[str]:
        return [name.id for name in self.names]

    @property
    def reach(self) -> int:
        """No fewer rows than it looks back."""
        calls: list[Any] = [node for node in ast.walk(self.tree) if isinstance(node, ast.Call)]
        counts = [call.args[1:] or [ast.Constant(1)] for call in calls if call.func.id in OVER_ROWS]
        return sum(int(SimpleEval(OPERATORS, FUNCTIONS).eval("rows", rows)) for (rows,) in counts)

    def bind(self, spell: Callable[[str], str], code: Callable[[str, str], float]) -> None:
        """Gives each column its one spelling, and each word its number in its column."""
        for name in self.names:
            name.id = spell(name.id)
        for name, word in self.words:
            word.value = code(name.id, word.value)

    def evaluate(self, columns: Columns, starts: np.ndarray) -> np.ndarray:
        """In float64. NaN where a value that it needs is missing, or lies in another episode."""

        def column(name: str) -> np.ndarray:
            return _finite(columns[name].astype(float, copy=False))

        over_rows: dict[str, Any] = {
            name: partial(getattr(_Episodes, name), _Episodes(starts)) for name in OVER_ROWS
        }
        with np.errstate(all="ignore"):
            result = self.work_out(OPERATORS, FUNCTIONS | over_rows, column, float)
            return _finite(np.broadcast_to(result, len(starts)))

    def work_out[T](
        self,
        operators: dict[type, Callable],
        functions: dict[str, Callable],
        column: Callable[[str], T],
        number: Callable[[float], T],
    ) -> T:
        """In any kind of array."""
        evaluator = SimpleEval(operators, functions)
        evaluate = partial(evaluator.eval, "formula")
        evaluator.nodes |= {
            ast.Name: lambda node: column(node.id),
            ast.Constant: lambda node: number(0 if isinstance(node.value, str) else node.value),
            ast.BoolOp: lambda node: reduce(operators[type(node.op)], map(evaluate, node.values)),
        }
        return evaluate(self.tree.body)


class _Episodes:
    """The functions that reach to other rows, and never out of an episode."""

    def __init__(self, starts: np.ndarray) -> None:
        self.starts = starts

    def lag(self, values: np.ndarray, rows: Any = 1) -> np.ndarray:
        return self._after(_count(rows), np.roll(values, _count(rows)))

    def diff(self, values: np.ndarray, rows: Any = 1) -> np.ndarray:
        return values - self.lag(values, rows)

    def mean(self, values: np.ndarray, rows: Any) -> np.ndarray:
        series = pl.Series(_finite(np.broadcast_to(values, len(self.starts))), nan_to_null=True)
        return self._after(_count(rows) - 1, series.rolling_mean(_count(rows)).to_numpy())

    def next(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.append(self.starts[1:], True), np.nan, np.roll(values, -1))

    def _after(self, rows: int, values: np.ndarray) -> np.ndarray:
        return np.where(np.arange(len(self.starts)) - latest(self.starts) < rows, np.nan, values)


def _count(rows: Any) -> int:
    if np.ndim(rows) or rows != int(rows) or not 0 < rows < 2**31:
        raise ValueError
    return int(rows)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(infinite, np.nan, values) if (infinite := np.isinf(values)).any() else values


def _column_and_word(node: ast.AST) -> tuple[ast.Name, ast.Constant] | None:
    match node:
        case ast.Compare(
            ast.Name() as name, [ast.Eq() | ast.NotEq()], [ast.Constant(str()) as word]
        ):
            return name, word
    return None


def _depth(node: ast.AST) -> int:
    return 1 + max(map(_depth, ast.iter_child_nodes(node)), default=0)


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in (*FUNCTIONS, *OVER_ROWS)
    if isinstance(node, ast.Constant):
        return type(node.value) in (int, float, bool)
    if isinstance(node, ast.Compare):
        return len(node.ops) == 1
    return isinstance(node, SYNTAX)
