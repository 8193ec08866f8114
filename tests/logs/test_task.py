import math

import pytest

from lit_rl.errors import UserError

TABLE = "t,temp,heater,p\n" + "".join(
    f"{60 * i},{20 + i},{u},{i}\n" for i, u in enumerate([5, 5, 9, 2, 2])
)
TIMED = {"time": "t", "time_unit": "s"}


def test_a_move_is_paid_for_in_the_row_where_it_is_made(raw):
    log = raw(TABLE, actions="{heater: {range: [0, 100], move_cost: 0.5}}", reward="temp")
    assert log.rewards.tolist() == [20, 21, 22 - 2, 23 - 3.5]


@pytest.mark.parametrize(
    ("hold", "keys", "rows"),
    [("3", {}, 3), ("3min", TIMED, 3), ("150", TIMED, 3), ("4 min", TIMED | {"period": "2min"}, 2)],
)
def test_min_hold_becomes_steps(raw, hold, keys, rows):
    actions = f"{{heater: {{Range: [0, 100], Min Hold: {hold}, max_step: 4}}}}"
    assert raw(TABLE, actions=actions, **keys).task.rules == {
        "heater": {"max_step": 4, "min_hold": rows}
    }


def test_a_limit_may_be_open_and_on_any_column(raw):
    task = raw(TABLE, limits="{TEMP: [null, 30], p: [1, ~]}").task
    assert task.limits == {"temp": (-math.inf, 30), "p": (1, math.inf)}
    assert task.further["p"].tolist() == [0, 1, 2, 3, 4]


def test_a_changed_rule_or_limit_is_a_changed_log(raw):
    stepped = {"actions": "{heater: {range: [0, 100], max_step: 4}}"}
    digests = {raw(TABLE, **keys).digest() for keys in ({}, stepped, {"limits": "{temp: [0, 9]}"})}
    assert len(digests) == 3


@pytest.mark.parametrize(
    ("lever", "keys", "cause"),
    [
        ("range: [0, 9], max_step: 0", {}, 'above zero.*`max_step:` of "heater"'),
        ("range: [0, 9], max_steps: 1", {}, "only `max_step:`"),
        ("range: [0, 9], move_cost: 1", {}, "`move_cost:` needs `reward:`"),
        ("range: [0, 9], min_hold: 3min", {}, "Add `time:`"),
        ("range: [0, 9], min_hold: 3", TIMED, "under one step"),
        ("range: [0, 9], min_hold: 1d", TIMED, "1,440 steps, and the limit is 200"),
        ("values: [2, 5, 9], max_step: 3", {}, "too small"),
        ("range: [0, 9]", {"limits": "{heater: [0, 5]}"}, "is a lever"),
        ("range: [0, 9]", {"limits": "{temp: [5, 1]}"}, "lower one first"),
        ("range: [0, 9]", {"limits": "{pressure: [1, 5]}"}, "pressure"),
    ],
)
def test_a_bad_rule_is_refused_by_name(raw, lever, keys, cause):
    with pytest.raises(UserError, match=cause):
        raw(TABLE, actions=f"{{heater: {{{lever}}}}}", **keys)
