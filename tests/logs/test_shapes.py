"""Tags in rows, a file for each sensor, qualities and list columns."""

import polars as pl
import pytest

from lit_rl.errors import UserError
from lit_rl.logs import check_trainable, inspect_log, read_log

TAGS = {"time": "t", "tag": "tag", "value": "value"}
JOINED = {"time": "t", "files": "[a.csv, b.csv]", "join": "time"}


def long(**samples):
    """Each tag's samples, written as "time=value time=value"."""
    rows = (f"{tag},{x.replace('=', ',')}\n" for tag, text in samples.items() for x in text.split())
    return "tag,t,value\n" + "".join(rows)


def wide(name, text):
    return f"t,{name}\n" + text.replace("=", ",").replace(" ", "\n")


def triples(log):
    return [(*s, *a, *n) for s, a, n in zip(log.observations, log.actions, log.next_observations)]  # noqa: B905


def test_a_lever_logged_on_change_is_held_from_the_nearest_row(raw):
    table = long(temp="100=1 110=2 120=3 130=4 140=5", Heater="3=7 114=8 126=9", note="5=hello")
    assert triples(raw(table, hold="heater", **TAGS)) == [
        (1, 7, 2),
        (2, 8, 3),
        (3, 8, 4),
        (4, 9, 5),
    ]


def test_a_held_reading_is_never_taken_from_the_future(raw):
    table = long(temp="0=1 10=2 20=3 30=4", target="0=50 14=60", heater="0=7")
    log = raw(table, observations="[temp, target]", hold="[heater, target]", **TAGS)
    assert log.observations[:, 1].tolist() == [50, 50, 60]


def test_nothing_is_held_unasked(spec):
    found = inspect_log(spec(long(temp="0=1 1=2 2=3 3=4", heater="0=7"), **TAGS))
    assert (found.transitions, found.dropped["no value for heater"]) == (1, 2)
    assert any("`hold:`" in problem for problem in found.problems)


def test_a_sample_that_one_tag_lacks_is_a_hole(raw, steps):
    table = long(temp="0=0 1=1 3=3 4=4 5=5", heater="0=7 1=7 2=7 3=7 4=7 5=7")
    assert steps(raw(table, **TAGS)) == [(0, 1), (3, 4), (4, 5)]


def test_an_outage_of_a_held_tag_lasts_until_its_next_value(raw, steps):
    table = long(temp="0=0 1=1 2=2 3=3 4=4 5=5", heater="0=7 1=Bad 4=8")
    assert steps(raw(table, hold="heater", missing="Bad", **TAGS)) == [(0, 1), (4, 5)]


def test_tags_in_episodes_whose_clocks_restart(raw):
    rows = "a,temp,0,1 a,temp,1,2 b,temp,0,5 b,temp,1,6 b,temp,2,7"
    rows += " a,heater,0,8 a,heater,2,1 b,heater,1,9"
    log = raw("run,tag,t,value\n" + rows.replace(" ", "\n"), episode="run", hold="heater", **TAGS)
    assert triples(log) == [(1, 8, 2), (6, 9, 7)]


def test_a_clock_that_passes_the_same_times_twice_is_not_interleaved(spec, raw, steps):
    first = " ".join(f"{t}={t}" for t in range(30))
    second = " ".join(f"{t + 0.5}={100 + t}" for t in range(2, 32))
    log = raw(long(temp=f"{first} {second}", heater="0=7"), hold="heater", **TAGS)
    assert steps(log) == [(0, 1), (130, 131)]
    assert "passes these times twice" in inspect_log(spec(hold="heater", **TAGS)).problems[0]


def test_tags_a_little_apart_pass_midnight_in_either_order_of_day_and_month(raw, steps):
    minutes = ["02/03/2026 23:58", "02/03/2026 23:59", "03/03/2026 00:00", "03/03/2026 00:01"]
    rows = (f"temp,{minute}:00,{i}\nheater,{minute}:02,7\n" for i, minute in enumerate(minutes))
    assert steps(raw("tag,t,value\n" + "".join(rows), **TAGS)) == [(0, 1), (1, 2), (2, 3)]


def test_exports_that_overlap_are_joined(save, raw, steps):
    save(long(temp="0=0 1=1 2=2", heater="0=7"), "a.csv")
    save(long(temp="1=1 2=2 3=3"), "b.csv")
    keys = TAGS | JOINED | {"hold": "heater"}
    assert steps(raw(**keys)) == [(0, 1), (1, 2), (2, 3)]
    del keys["join"]
    with pytest.raises(UserError, match=r'b.csv has no tag "heater".*`join: time`'):
        raw(**keys)


@pytest.mark.parametrize("late", [-4, 0, 2, 4])
def test_sensors_with_their_own_clocks(save, raw, late):
    save(wide("temp", "10=1 20=2 30=3"), "a.csv")
    save(wide("heater", f"{10 + late}=7 {20 + late}=8 {30 + late}=9"), "b.csv")
    assert triples(raw(**JOINED)) == [(1, 7, 2), (2, 8, 3)]


def test_sensors_at_different_rates_meet_at_the_period(save, raw):
    save(wide("temp", " ".join(f"{t}={t}" for t in range(21))), "a.csv")
    save(wide("heater", "3=7 13=8 23=9"), "b.csv")
    assert triples(raw(period=10, **JOINED)) == [(0, 7, 10), (10, 8, 20)]


def test_sensors_whose_times_are_written_differently(save, raw):
    save("t,temp\n2026-01-01 01:00:00 CET,1\n2026-01-01 01:01:00 CET,2\n", "a.csv")
    save(wide("heater", "1767225600000=7 1767225660000=8"), "b.csv")
    assert triples(raw(**JOINED)) == [(1, 7, 2)]


def test_a_fault_in_joined_files_is_placed_by_its_time(save, raw):
    save(wide("value", "2026-01-01T08:00=1 2026-01-01T08:01=2"), "temp.csv")
    save(wide("value", "2026-01-01T08:00=7 2026-01-01T08:01=140"), "Heater.csv")
    save(wide("value", "2026-01-01T08:00=50"), "temp_2.csv")
    log = raw(files='"*.csv"', time="t", value="value")
    assert triples(log) == [(1, 7, 2)]
    with pytest.raises(UserError, match='at 2026-01-01 08:01:00, column "heater": 140 is outside'):
        check_trainable(log)


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        (long(tmep="0=1", heater="0=1"), TAGS, 'no tag "temp". Did you mean "tmep"'),
        (long(temp="0=1 1=warm", heater="0=1"), TAGS, 'row 3, column "value": cannot read "warm"'),
        (long(temp="0=1") + ",1,2\n", TAGS, 'row 3, column "tag": no tag is named'),
        (wide("temp", "0=1 1=2"), {"time": "t", "join": "time"}, 'has a column "heater"'),
        (long(temp="0=1"), {"time": "t", "tag": "tag"}, "`tag:` needs `value:`"),
    ],
)
def test_bad_tags_are_named(raw, table, keys, message):
    with pytest.raises(UserError, match=message):
        raw(table, **keys)


def qualified(name, good, bad):
    rows = (f"{i},{bad if i == 2 else good},5\n" for i in range(5))
    return f"temp,{name},heater\n" + "".join(rows)


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        (qualified("Temp Quality", "Good", "Bad"), {}),
        (qualified("temp.status", "OK", "Sensor failure"), {"hold": "temp"}),
        (qualified("temp (Q)", 192, 24), {}),
        (qualified("temp_quality", "", "Uncertain_LastUsableValue"), {}),
        (qualified("code", 0, 2147483648), {"quality": "{temp: code}", "good": 0}),
        (qualified("quality", "GOOD", "BAD"), {"quality": "quality"}),
    ],
)
def test_a_value_of_bad_quality_is_missing(raw, steps, table, keys):
    assert steps(raw(table, **keys)) == [(0, 1), (3, 4)]


def test_a_quality_that_has_two_readings_names_its_key(raw):
    with pytest.raises(UserError, match=r"row 4.*`quality: quality`"):
        raw(qualified("quality", "Good", "Bad"))
    assert len(raw(quality="{}")) == 4
    with pytest.raises(UserError, match=r'row 2.*"0" may mean a good value or a bad.*`good:'):
        raw(qualified("code", 0, 1), quality="code")
    with pytest.raises(UserError, match=r'row 4.*"OFF" may mean'):
        raw(qualified("heater status", "OK", "OFF"))


@pytest.mark.parametrize("dtype", [pl.List(pl.Float64), pl.Array(pl.Int32, 2)])
def test_a_list_column_stands_for_its_elements(tmp_path, raw, dtype):
    states = pl.Series([[1, 2], [3, 4], [5, 6]], dtype=dtype)
    table = pl.DataFrame({"obs": states, "action": [[7], [8], [9]], "episode": 0})
    table.with_columns(unused=pl.Series([[1], [], [1, 2]])).write_parquet(tmp_path / "a.parquet")
    keys = {"observations": "Obs", "actions": "{action: [0, 9]}", "reward": "obs_1"}
    log = raw(files="a.parquet", **keys)
    assert (log.observation_names, log.rewards.tolist()) == (["obs_0", "obs_1"], [2, 4])
    expected = [(1, 2, 7, 3, 4), (3, 4, 8, 5, 6)]
    assert triples(log) == triples(read_log(tmp_path / "a.parquet")) == expected
    with pytest.raises(UserError, match='row 1, column "unused": a list of 1, where others have 2'):
        raw(files="a.parquet", **keys | {"observations": "unused", "reward": 0})


def proposed(path, save):
    with pytest.raises(UserError, match="needs a spec") as refusal:
        read_log(path)
    return read_log(save(str(refusal.value).split("\n\n")[1], "proposed.yaml"))


@pytest.mark.parametrize(
    "table",
    [
        "Tag,Time,Value\nTT1,0,1\nTT1,1,2\nTT1,2,3\nFV1,0,7\n",
        "ts;id;val;Quality\n0;1;1;Good\n0;2;7;Good\n1;1;2;Good\n2;1;3;Good\n3;1;0;Bad\n",
        "time,temp,temp quality,valve\n0,1,Good,7\n1,2,Good,7\n2,3,Good,7\n3,0,Bad,7\n",
        "Day,Clock,valve,temp\n2026-01-01,08:00,7,1\n2026-01-01,08:01,7,2\n2026-01-01,08:02,7,3\n",
        "Batch,valve,temp\n1,7,1\n1,7,2\n1,7,3\n2,7,4\n",
        "start,seconds,valve,temp\n2026-01-01,0,7,1\n2026-01-01,1,,2\n" + "2026-01-01,2,,3\n" * 2,
    ],
)
def test_the_spec_proposed_for_a_table_reads_it(save, table):
    assert triples(proposed(save(table), save)) == [(1, 7, 2), (2, 7, 3)]


@pytest.mark.parametrize("names", [("temp", "valve"), ("value", "value")])
def test_the_spec_proposed_for_a_folder_reads_it(tmp_path, save, names):
    (tmp_path / "plant").mkdir()
    save(wide(names[0], "0=1 10=2 20=3"), "plant/temp.csv")
    save(wide(names[1], "1=7 11=8 21=9"), "plant/valve.csv")
    assert triples(proposed(tmp_path / "plant", save)) == [(1, 7, 2), (2, 8, 3)]


def test_the_spec_proposed_for_list_columns_reads_them(tmp_path, save):
    table = {"episode_index": [0, 0, 1], "action": [[7], [8], [9]], "x.y": [[1, 2], [3, 4], [5, 6]]}
    pl.DataFrame(table).write_parquet(tmp_path / "a.parquet")
    assert triples(proposed(tmp_path / "a.parquet", save)) == [(1, 2, 7, 3, 4)]
