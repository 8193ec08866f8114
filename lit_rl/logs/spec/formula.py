"""A reward, written as arithmetic on columns."""

import ast
import re
from functools import reduce

import numpy as np
from simpleeval import InvalidExpression, SimpleEval

from lit_rl.errors import UserError
from lit_rl.logs.limits import MAX_REWARD_CHARACTERS, refuse_above
from lit_rl.logs.rows import Columns

BLOCK_ROWS = 2**18  # the arithmetic is in float64, which for a whole log would take much memory
# Lambdas fix the number of arguments: NumPy would take one more as the array to write to.
FUNCTIONS = {
    "abs": lambda x: np.abs(x),
    "sqrt": lambda x: np.sqrt(x),
    "exp": lambda x: np.exp(x),
    "log": lambda x: np.log(x),
    "min": lambda x, y, *more: reduce(np.minimum, (x, y, *more)),
    "max": lambda x, y, *more: reduce(np.maximum, (x, y, *more)),
    "clip": lambda x, low, high: np.clip(x, low, high),
}
ARITHMETIC = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.float_power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
COMPARISONS = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
OPERATORS = ARITHMETIC | {
    node: lambda x, y, compare=compare: 1.0 * compare(x, y) for node, compare in COMPARISONS.items()
}
SYNTAX = (ast.Expression, ast.Load, ast.Name, ast.BinOp, ast.UnaryOp, *OPERATORS)
_NOT_ARITHMETIC = (
    SyntaxError,
    InvalidExpression,
    TypeError,
    ValueError,
    OverflowError,
    RecursionError,
    MemoryError,
)


class Reward:
    def __init__(self, text: str, source: str) -> None:
        refuse_above(MAX_REWARD_CHARACTERS, len(text), "characters in the reward", source)
        quoted: dict[str, str] = {}

        def stand_in(match: re.Match) -> str:
            quoted[variable := f"_quoted_{len(quoted)}"] = match[1]
            return variable

        self.text = re.sub(r"`([^`]+)`", stand_in, text)
        self.text = " ".join(re.sub("[−–]", "-", self.text).split())
        try:
            nodes = list(ast.walk(ast.parse(self.text, mode="eval")))
            if not all(map(_is_arithmetic, nodes)):
                raise SyntaxError
            called = [node.func for node in nodes if isinstance(node, ast.Call)]
            self.variables = {
                node.id: quoted.get(node.id, node.id)
                for node in nodes
                if isinstance(node, ast.Name) and node not in called
            }
            self.columns = list(self.variables.values())
            self.evaluate({name: np.ones(2) for name in self.columns}, 2)
        except _NOT_ARITHMETIC as error:
            raise UserError(
                f"{source}: the reward {text} is not arithmetic on columns. It may use numbers, "
                f"column names (in `backticks` if they have spaces or signs), + - * / **, single "
                f"comparisons, and {', '.join(FUNCTIONS)}."
            ) from error

    def evaluate(self, columns: Columns, count: int) -> np.ndarray:
        """The reward of each row. It is missing where one of its columns is."""
        rewards = np.empty(count, np.float32)
        for start in range(0, count, BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            names = {
                key: columns[name][block].astype(float) for key, name in self.variables.items()
            }
            with np.errstate(all="ignore"):
                rewards[block] = SimpleEval(OPERATORS, FUNCTIONS, names).eval(self.text)
            for values in names.values():
                rewards[block][~np.isfinite(values)] = np.nan
        return rewards


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in FUNCTIONS
    if isinstance(node, ast.Constant):
        return type(node.value) in (int, float)
    if isinstance(node, ast.Compare):
        return len(node.ops) == 1
    return isinstance(node, SYNTAX)
