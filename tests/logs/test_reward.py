from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_rl.errors import UserError
from lit_rl.logs.spec.formula import Formula

COLUMNS = {"x": np.float32([1, 4, np.nan]), "flow: l/s": np.float32([2, 3, 0])}
STARTS = np.array([True, False, False])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x**2 + 2**-1", [-0.5, -15.5, np.nan]),
        ("sqrt(x) * `flow: l/s`", [2, 6, np.nan]),
        ("-(x > 2) - (x >= 1)", [-1, -2, np.nan]),
        ("max(x, 2, `flow: l/s`) + clip(x, 0, 3)", [3, 7, np.nan]),
        ("1", [1, 1, 1]),
        ("9**9**9**9", [np.nan] * 3),
    ],
)
def test_arithmetic(text, expected):
    np.testing.assert_array_equal(
        Formula(text, "reward", "spec").evaluate(COLUMNS, STARTS), expected
    )


@pytest.mark.parametrize(
    "text",
    [
        '__import__("os")',
        'open("secret")',
        "x.__class__",
        'x.tofile("out")',
        "[y for y in x]",
        "lambda: 0",
        '"a" * 9',
        "x ^ 2",
        "abs(x, x)",
        "0 < x < 2",
        "x; x",
        "-" * 990 + "x",
        "x + " * 300 + "x",
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(UserError, match="reward"):
        Formula(text, "reward", "spec")


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"x()+-*/<,.`0 ", "**", "abs", "min", "9" * 400]), max_size=8))
def test_any_text_gives_one_reward_a_row_or_is_refused(parts):
    with suppress(UserError):
        reward = Formula("".join(parts), "reward", "spec")
        assert reward.evaluate(dict.fromkeys(reward.columns, COLUMNS["x"]), STARTS).shape == (3,)
