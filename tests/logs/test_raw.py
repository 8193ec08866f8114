from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from lit_rl.errors import UserError
from lit_rl.logs import inspect_log


def timed(*times):
    """A table whose temperature counts its rows."""
    return "t,temp,heater\n" + "".join(f"{t},{i},{i}\n" for i, t in enumerate(times))


def test_a_gap_ends_an_episode(raw, steps):
    table = timed(0, 1, 2, 60, 61)
    assert steps(raw(table, time="t")) == [(0, 1), (1, 2), (3, 4)]
    assert len(raw(table, time="t", gap="1min")) == 4


def test_each_file_starts_an_episode_in_natural_order(save, raw, steps):
    save("temp,heater\n10,0\n11,0\n", "run10.csv")
    save("heater;temp\n0;2\n0;3\n", "run2.csv")
    log = raw(files="run*.csv")
    assert steps(log) == [(2, 3), (10, 11)]
    assert log.episode.tolist() == [0, 1]


def test_a_held_lever_is_unknown_until_it_is_set_in_its_episode(spec, raw):
    table = "run,temp,heater\na,0,\n,1,40\n,2,\n,3,\nb,4,\n,5,60\n,6,\n"
    keys = {"episode": "run", "hold": "[Heater, run]"}
    log = raw(table, **keys)
    assert log.observations[:, 0].tolist() == [1, 2, 5]
    assert log.actions[:, 0].tolist() == [40, 40, 60]
    assert inspect_log(spec(**keys)).dropped == {"no value for heater": 2}


@pytest.mark.parametrize(
    ("cell", "keys"),
    [
        ("-1.0", {"missing": "[-1]"}),
        ("-999.9", {"missing": "{temp: -999.9}"}),
        ("Bad", {"missing": "[BAD]"}),
        ("2046", {"valid": "{temp: [0, 400]}"}),
    ],
)
def test_a_marked_reading_is_missing(raw, steps, cell, keys):
    log = raw(f"temp,heater\n1,0\n2,0\n{cell},0\n4,0\n5,0\n", **keys)
    assert steps(log) == [(1, 2), (4, 5)]


def test_a_mark_that_could_be_a_setting_is_pointed_out(spec):
    path = spec("temp,heater\n1,5\n2,0\n3,6\n4,7\n", missing="[0]")
    assert 'row 3, column "heater": a setting inside' in inspect_log(path).problems[0]


def test_history_lists_the_newest_reading_first_and_never_spans_a_hole(raw):
    table = "temp,fan,heater\n1,10,0\n2,20,1\n3,30,2\n,40,3\n5,50,4\n6,60,5\n7,70,6\n"
    log = raw(table, observations="[temp, fan]", history=2)
    assert log.observation_names == ["temp", "fan", "temp[-1]", "fan[-1]"]
    assert log.observations.tolist() == [[2, 20, 1, 10], [6, 60, 5, 50]]
    assert log.next_observations.tolist() == [[3, 30, 2, 20], [7, 70, 6, 60]]
    assert log.actions.tolist() == [[1], [5]]


def test_resampling_takes_the_nearest_row_despite_jitter(spec, raw, steps):
    table = timed(0, 1.01, 2.02, 2.99, 3.98, 5, 6.03)
    assert steps(raw(table, time="t", period="2s")) == [(0, 2), (2, 4), (4, 6)]
    assert inspect_log(spec(time="t", period="2s")).dropped == {"between two periods": 3}


def test_a_move_between_two_periods_is_still_held(raw):
    table = "t,temp,heater\n0,0,10\n1,1,20\n2,2,\n3,3,\n4,4,\n"
    assert raw(table, time="t", period=2, hold="heater").actions.tolist() == [[10], [20]]


def test_only_held_readings_can_be_resampled_faster(spec, raw):
    with pytest.raises(UserError, match="rows are 3 s apart"):
        raw(timed(0, 3, 6), time="t", period="1s")
    keys = {"time": "t", "period": "1s", "hold": "[temp, heater]"}
    assert raw(**keys).actions[:, 0].tolist() == [0, 0, 0, 1, 1, 1]
    assert inspect_log(spec(**keys)).rows == 3


def test_repeated_and_backward_times_are_reported(spec, raw, steps):
    assert steps(raw(timed(0, 1, 1, 2, "", 0, 1), time="t")) == [(0, 2), (2, 3), (5, 6)]
    inspection = inspect_log(spec(time="t"))
    assert inspection.dropped == {"no time": 1, "repeated time": 1}
    assert 'row 7, column "t": time goes backward' in inspection.problems[0]
    assert 'row 4, column "t": a time is repeated' in inspection.problems[1]


def test_rows_with_one_time_are_merged(raw):
    log = raw("t,temp,heater\n0,20,\n0,,5\n1,21,6\n", time="t")
    assert (log.observations.tolist(), log.actions.tolist()) == ([[20]], [[5]])


def test_a_column_without_times_is_refused(raw):
    with pytest.raises(UserError, match='"t" has no times'):
        raw(timed("", "n/a"), time="t")


def test_newest_first_is_turned_round(raw, steps):
    assert steps(raw(timed(2, 1, 0), time="t")) == [(2, 1), (1, 0)]


@pytest.mark.parametrize(
    "times",
    [
        ("2024-01-31 23:59:00", "2024-02-01 00:00:00", "2024-02-01 00:02:00"),
        ("2024-01-31T23:59:00.5Z", "2024-02-01T01:00:00.5+01:00", "2024-02-01T00:02:00.5Z"),
        ("1/31/2024 23:59", "2/1/2024", "2/1/2024 0:02"),
        ("1/31/24 11:59 PM", "2/1/24 12:00 AM", "2/1/24 12:02 AM"),
        ("31.01.2024 23:59", "01.02.2024 00:00", "01.02.2024 00:02"),
        ("31-Jan-2024 23:59", "01-Feb-2024 00:00", "01-Feb-2024 00:02"),
        ("1/2/2024 0:00", "1/2/2024 0:01", "1/2/2024 0:03"),
        ("23:59:00", "00:00:00", "00:02:00"),
        ("11:59 AM", "12:00 PM", "12:02 PM"),
        (1706745540, 1706745600, 1706745720),
    ],
)
def test_times_are_one_minute_then_two_apart(raw, times):
    lengths = [len(raw(timed(*times), time="t", gap=gap)) for gap in (60, 119, 120)]
    assert lengths == [1, 1, 2]


@pytest.mark.parametrize(
    ("times", "time_format", "message"),
    [
        (("1/2/24 23:59", "2/2/24 0:00"), "%d/%m/%y %H:%M", "row 3.*the day from the month"),
        (("10:00", "11:00"), "%M:%S", "row 2.*hours and minutes"),
        (("20240102_0000", "20240102_0001"), "%Y%m%d_%H%M", "row 2.*as a time"),
    ],
)
def test_unclear_times_need_a_format(raw, times, time_format, message):
    with pytest.raises(UserError, match=message):
        raw(timed(*times), time="t")
    assert len(raw(time="t", gap=60, time_format=f'"{time_format}"')) == 1


def test_limits_and_reward_come_from_the_spec(raw):
    log = raw(
        "temp,Set point,heater\n10,30,1\n50,40,2\n0,0,3\n", reward="-abs(Temp - `set point`) / 10"
    )
    np.testing.assert_array_equal(log.rewards, [-2, -1])
    assert (log.action_low.tolist(), log.action_high.tolist()) == ([0], [100])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"history": 100}, "Lower `history:`"),
        ({"period": "1ms"}, "`period:` makes 1,999,001 rows"),
        ({"period": "1e-300"}, "`period:` makes"),
    ],
)
def test_a_log_too_large_for_the_memory_is_refused(raw, monkeypatch, keys, message):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**6))
    assert len(raw(timed(*range(2000)), time="t")) == 1999
    with pytest.raises(UserError, match=message):
        raw(time="t", hold="temp", **keys)


@pytest.mark.parametrize(
    ("cell", "keys"),
    [
        ("Comm Fail", {"missing": "[comm fail]"}),
        ("N/A", {"missing": "[n/a]"}),
        ("NaN", {"missing": "[NaN]"}),
        ("-999", {"missing": "[-999]"}),
        ("9999", {"valid": "{temp: [0, 99]}"}),
    ],
)
def test_a_blank_is_held_and_a_declared_outage_is_not(raw, steps, cell, keys):
    table = f"temp,heater\n1,0\n,0\n{cell},0\n,0\n5,0\n6,0\n"
    assert steps(raw(table, hold="temp", **keys)) == [(1, 1), (5, 6)]


def test_a_mark_may_have_a_decimal_comma(raw, steps):
    assert steps(raw("temp;heater\n1,5;0\n2;0\n-99,9;0\n4;0\n", missing='["-99,9"]')) == [(1.5, 2)]
