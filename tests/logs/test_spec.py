import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_rl.errors import UserError
from lit_rl.logs import inspect_log, read_log
from lit_rl.logs.spec.keys import KEYS

TABLE = "t,temp,heater\n0,1,2\n1,3,4\n2,5,6\n"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"histroy": 2}, "Did you mean `history:`"),
        ({"actions": ""}, "`actions:` is blank"),
        ({"actions": "[heater]"}, "lowest and a highest"),
        ({"actions": "{heater: [9, 0]}"}, "the lower one first"),
        ({"actions": "{heater: [0, 99,5]}"}, 'two numbers for "heater"'),
        ({"observations": "[temp, Heater]"}, "listed twice"),
        ({"observations": "[AHU: temp]"}, "quotes round any that contains a colon"),
        ({"hold": "[fan]"}, '`hold:` names "fan"'),
        ({"period": "2s"}, "needs `time:`"),
        ({"time": "t", "period": "2 weeks"}, "ms, s, min, h or d"),
        ({"time": "t", "episode": "T"}, "name the same column"),
        ({"history": 101}, "from 1 to 100"),
        ({"encoding": "morse"}, "`encoding:`"),
        ({"files": "runs/*.csv"}, 'no file matches "runs/\\*.csv"'),
        ({"files": "*.csv"}, "Put quotes"),
        ({"Files": "log.csv"}, '"Files" is given twice'),
        ({"reward": "temp - target"}, 'no column "target"'),
    ],
)
def test_bad_spec_names_the_key(raw, keys, message):
    with pytest.raises(UserError, match=message):
        raw(TABLE, **keys)


@pytest.mark.parametrize("blank", ["", "~", "null", "NULL", '""', "# to do"])
@pytest.mark.parametrize("key", KEYS)
def test_blank_key_is_refused(raw, key, blank):
    with pytest.raises(UserError, match=f"`{key}:` is blank"):
        raw(TABLE, **{key: blank})


@pytest.mark.parametrize(
    ("key", "value"), [("time", '" "'), ("hold", "\n  -"), ("missing", "{temp: }")]
)
def test_blank_entry_is_refused(raw, key, value):
    with pytest.raises(UserError, match=f"`{key}:` has a blank entry"):
        raw(TABLE, **{key: value})


def test_names_stay_text(raw):
    log = raw("on,007,heater\n1,2,3\n4,5,6\n", observations="[on, 007]")
    assert log.observation_names == ["on", "007"]


def test_spec_typed_on_windows(tmp_path, save):
    (tmp_path / "runs").mkdir()
    save(TABLE, "runs/a.csv")
    spec = "Files: runs\\*.csv\r\nObservations: temp\r\nActions:\r\n\theater: [0, 1e2]\r\n"
    assert read_log(save(spec, "S.YML")).action_high.tolist() == [100]


VALUES = ["t", "temp", "[temp]", "0", "-1", "2", "1e-9", "1e999", "nan", "[]", "{}", "[[1]]"]
VALUES += ["{temp: [0, 1]}", "{heater: 1}", '"%"', '"%H"', '"\\0"', "!!python/name:os.system"]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(list(KEYS)), st.sampled_from(VALUES), max_size=2))
def test_any_value_is_used_or_refused_but_never_crashes(keys):
    base = {"files": "a.csv", "time": "t", "observations": "temp", "actions": "{heater: [0, 9]}"}
    with tempfile.TemporaryDirectory() as folder, suppress(UserError):
        Path(folder, "a.csv").write_text(TABLE)
        spec = Path(folder, "a.yaml")
        spec.write_text("".join(f"{key}: {value}\n" for key, value in (base | keys).items()))
        assert inspect_log(spec).transitions <= 2
