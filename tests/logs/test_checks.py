import json

import pytest

from lit_rl.errors import UserError
from lit_rl.logs import check_trainable, find_problems, inspect_log


def table(temps, heaters):
    return "temp,heater\n" + "".join(f"{t},{h}\n" for t, h in zip(temps, heaters, strict=True))


def test_inspection_of_a_clean_log(spec):
    inspection = inspect_log(spec(table([0.1, 4, 2], [5, 9, 1]), reward="-heater"))
    facts = json.loads(json.dumps(inspection.as_dict(), allow_nan=False))
    assert (facts["rows"], facts["episodes"], facts["transitions"]) == (3, 1, 2)
    assert (facts["mean_return"], facts["dropped"], facts["problems"]) == (-15, {}, [])
    assert [(c["name"], c["min"], c["max"]) for c in facts["columns"]] == [
        ("temp", 0.1, 4),
        ("heater", 1, 9),
        ("reward", -9, -1),
    ]
    assert "Return: mean -15" in str(inspection)


def test_action_outside_its_limits_is_shown_and_stops_training(spec, raw):
    log = raw(table([1, 2, 3, 4], [5, 140, "", 1]), hold="heater")
    message = 'log.csv, row 3, column "heater": 140 is outside 0 to 100. Fix the cell'
    assert message in inspect_log(spec(hold="heater")).problems[0]
    with pytest.raises(UserError, match=message):
        check_trainable(log)


def test_action_at_its_limit_is_inside(raw):
    check_trainable(raw(table([1, 2, 3], [0.1, 0.3, 0.2]), actions="{heater: [0.1, 0.3]}"))


@pytest.mark.parametrize(
    ("temps", "heaters", "problem"),
    [
        ([1, 2, 3], [7, 7, 7], 'action "heater" never moves from 7'),
        ([1, 1, 1], [5, 6, 7], 'observation "temp" never moves from 1'),
        ([5, 6, 7, 8], [5, 6, 7, 8], '"temp" is a copy of the action "heater"'),
        ([0.05, 0.06, 0.07, 0.08], [5, 6, 7, 8], "is a copy"),
        ([20, 21] * 99 + [2046, 20], [1, 2] * 100, 'row 200, column "temp": 2046 is far outside'),
        ([1, 2, 3, "", ""], [7, 5, 3, 4, 5], "2 of 5 rows were dropped: no value for temp"),
    ],
)
def test_what_would_spoil_training_is_pointed_out(raw, temps, heaters, problem):
    log = raw(table(temps, heaters))
    (found,) = find_problems(log)
    assert problem in found
    check_trainable(log)


def test_columns_that_only_rest_together_are_not_copies(raw):
    assert find_problems(raw(table([0] * 98 + [1, 2, 3], [0] * 98 + [8, 9, 7]))) == []


def test_duplicate_episode_names_both_places(save, raw):
    for name, temps in [("a", [1, 2, 3]), ("b", [2, 1, 3]), ("c", [1, 2, 3])]:
        save(table(temps, [9, 5, 7]), f"{name}.txt")
    (found,) = find_problems(raw(files='"*.txt"'))
    assert "c.txt, row 2 is a duplicate of the one at" in found
    assert "a.txt, row 2 (1 in all)" in found
