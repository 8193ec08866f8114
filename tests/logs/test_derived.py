"""What engineers compute before they train, and levers with a few settings."""

import numpy as np
import pytest

from lit_rl.envs.interface import Interface
from lit_rl.errors import UserError
from lit_rl.logs import check_trainable, inspect_log
from lit_rl.logs.spec.formula import Formula
from lit_rl.policy.columns import check_columns

NAN = np.nan
METER = "temp,meter,heater\n" + "".join(f"{i},{123456789 + i * i},5\n" for i in range(5))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("diff(x)", [NAN, 1, 2, NAN, 8, NAN]),
        ("lag(x, 2)", [NAN, NAN, 1, NAN, NAN, 8]),
        ("mean(x, 2)", [NAN, 1.5, 3, NAN, 12, NAN]),
        ("next(x) - x", [1, 2, NAN, 8, NAN, NAN]),
        ("mean(diff(x) > 1, 2)", [NAN, NAN, 0.5, NAN, NAN, NAN]),
        ("x > 1 and not x == 4 or x < 2", [1, 1, 0, 1, 1, NAN]),
    ],
)
def test_functions_over_rows_stay_in_their_episode(text, expected):
    columns, starts = {"x": np.array([1, 2, 4, 8, 16, np.inf])}, np.arange(6) % 3 == 0
    np.testing.assert_array_equal(Formula(text, "key", "spec").evaluate(columns, starts), expected)


def test_a_large_counter_keeps_its_last_digit(raw):
    derived = '{flow: diff(Meter), smooth: "mean(flow, 2)"}'
    log = raw(METER, derived=derived, observations="[flow, smooth]", reward="next(meter) - meter")
    assert log.observations.tolist() == [[3, 2], [5, 4]]
    assert log.rewards.tolist() == [5, 7]


def test_a_counter_that_a_state_would_round_is_pointed_out(spec):
    assert "diff(meter)" in inspect_log(spec(METER, observations="meter")).problems[1]


def test_an_action_may_be_the_move_to_the_next_row(raw):
    log = raw(METER, derived="{move: next(meter) - meter}", actions="{move: [0, 9]}")
    assert log.actions[:, 0].tolist() == [1, 3, 5, 7]


@pytest.mark.parametrize(
    ("run", "stop", "only"),
    [
        (900, 0, "mode > 100"),
        ("On", "Off", "mode"),
        ("AUTO", "Hand 2", 'mode == "auto"'),
        ("a", "b", 'mode != "B"'),
    ],
)
def test_a_filter_parts_episodes_and_hides_what_it_leaves_out(spec, raw, steps, run, stop, only):
    rows = [f"{i},{stop},-5" if i in (2, 3) else f"{i},{run},{i}" for i in range(7)]
    log = raw("\n".join(["temp,mode,heater", *rows]), only=only, reward="temp")
    assert steps(log) == [(0, 1), (4, 5), (5, 6)]
    assert log.episode_returns().tolist() == [1, 15]
    found = inspect_log(spec(only=only))
    assert (found.dropped, found.problems[1:], found.trainable) == (
        {"left out by `only:`": 2},
        [],
        True,
    )


def test_history_does_not_reach_into_rows_that_are_left_out(raw):
    assert raw(METER, only="temp != 1", history=2).observations.tolist() == [[3, 2]]


def test_a_word_that_never_occurs_is_pointed_out(spec):
    path = spec("temp,mode,heater\n1,auto,1\n2,hand,3\n", only='mode != "manual"')
    assert '"manual", which it never holds' in inspect_log(path).problems[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"derived": "{a: next(temp), b: 2 * a}", "observations": "b"}, '"b" uses next'),
        ({"derived": "{a: b, b: temp}"}, '`derived.a:` uses "b" before it is derived'),
        ({"derived": "{temp: 2 * temp}"}, "before it is derived"),
        ({"reward": "lag(temp, -1)"}, "whole number of rows"),
        ({"reward": "mean(temp, meter)"}, "whole number of rows"),
        ({"only": "temp = 1"}, "`only:` temp = 1 is not arithmetic"),
        ({"only": 'temp == "hot"'}, '"temp" holds words'),
        ({"only": "temp > 9"}, "left out by `only:`: 5"),
        ({"actions": "{heater: {values: [1, 1.0]}}"}, "two or more different"),
        ({"actions": "{heater: {range: [0, 9], values: [0, 1]}}"}, "either `range:` or"),
    ],
)
def test_bad_formula_or_lever_is_named(raw, keys, message):
    with pytest.raises(UserError, match=message):
        raw(METER, **keys)


LEVERS = "temp,heater,fan\n1,ON,high\n2,off,Low\n3,1,off\n4,0,off\n"
DISCRETE = "{heater: {values: [0, 1]}, fan: {values: [off, low, high]}}"


def test_discrete_actions_are_numbered_by_combination(raw):
    log = raw(LEVERS, actions=DISCRETE, reward='-(fan == "high")')
    assert log.actions.tolist() == [[1, 2], [0, 1], [1, 0]]
    assert (log.choices.tolist(), log.rewards.tolist()) == ([5, 1, 3], [-1, 0, 0])
    assert log.action_values == {"heater": [0, 1], "fan": [0, 1, 2]}
    assert raw(actions="{heater: {range: [0, 1]}}").choices is None


def test_a_value_that_is_not_listed_stops_training(raw):
    log = raw("temp,heater\n1,0.1\n2,0.2\n3,0.3\n4,0.1\n", actions="{heater: {values: [0.3, 0.1]}}")
    assert log.choices.tolist() == [1, -1, 0]
    with pytest.raises(UserError, match=r'row 3, column "heater": 0.2 is none of 0.3, 0.1'):
        check_trainable(log)
    with pytest.raises(
        UserError, match='row 6, column "fan": cannot read "max" as one of off, low'
    ):
        raw(LEVERS + "5,0,max\n", actions=DISCRETE)


def test_naf_takes_a_specs_values_and_refuses_other_discrete_actions(raw):
    log = raw(LEVERS, actions="{heater: {values: [0, 1]}}")
    check_columns(log, interface := Interface((1,), action_low=[0], action_high=[1]), "NAF")
    log.rows.task = None  # as from Minari, where they may be in no order
    with pytest.raises(UserError, match='"heater" is discrete, and NAF needs'):
        check_columns(log, interface, "NAF")
