from datetime import date, time

import polars as pl
import pytest
import xlsxwriter

from lit_rl.errors import UserError


def timed(times, header="t"):
    """A table whose temperature counts its rows."""
    return f"{header};temp;heater\n" + "".join(f"{t};{i};{i}\n" for i, t in enumerate(times))


def assert_one_minute_then_two(raw, table=None, **keys):
    lengths = [len(raw(table, **{"time": "t"} | keys, gap=f"{gap}s")) for gap in (60, 119, 120)]
    assert lengths == [1, 1, 2]


@pytest.mark.parametrize(
    "times",
    [
        *([(1706745540 + s) * 10**digits for s in (0, 60, 180)] for digits in (0, 3, 6, 9)),
        (202401312359, 202402010000, 202402010002),
        (20240131235900, 20240201000000, 20240201000200),
        (202401312359, 202401312400, 202402010002),
        (20240131235900.5, 20240201000000.5, 20240201000200.5),
        (20240131235900000, 20240201000000000, 20240201000200000),
        ("20240131T235900Z", "20240201T000000Z", "20240201T000200Z"),
        [f"Mon Mar  2 08:0{x}:00 CET 2026" for x in (0, 1, 3)],
        [f"2026-03-02T08:0{x}:00+01:00[Europe/Paris]" for x in (0, 1, 3)],
        [f"3/2/2026 8:0{x} AM W. Europe Standard Time" for x in (0, 1, 3)],
        [f"3/2/2026\xa08:0{x}\u202fAM" for x in (0, 1, 3)],
        ("20240131 23:59", "20240201 00:00", "20240201 00:02"),
        ("2024-01-31 23:59", "2024-01-31 24:00", "2024-02-01 00:02"),
        ("23:59:00", "24:00:00", "00:02:00"),
        ("1899-12-30 23:59:00", "1899-12-30 00:00:00", "1899-12-30 00:02:00"),
        ("2026-03-29 01:59:00 CET", "2026-03-29 03:00:00 CEST", "2026-03-29 03:02:00 CEST"),
        ("25.10.2026 02:59 MESZ", "25.10.2026 02:00 MEZ", "25.10.2026 02:02 MEZ"),
        ("11/1/2026 1:59 AM CDT", "11/1/2026 1:00 AM CST", "11/1/2026 1:02 AM CST"),
        ("2026-01-01 08:00 XYZT", "2026-01-01 08:01 XYZT", "2026-01-01 08:03 XYZT"),
        ("2026-01-01 08:00 UTC", "2026-01-01 09:01 GMT+1", "2026-01-01 10:03 UTC+02:00"),
        [f"2026-03-29 {x} Europe/Berlin" for x in ("01:59", "03:00", "03:02")],
        [f"Mon, 02 Mar 2026 08:0{x}:00 GMT" for x in (0, 1, 3)],
        [f" 2026-03-02 08:0{x}:00,250 " for x in (0, 1, 3)],
        ("1 min", "2 min", "4 min"),
    ],
)
def test_spellings(raw, times):
    assert_one_minute_then_two(raw, timed(times))


@pytest.mark.parametrize(
    ("name", "keys"), [("Time (min)", {}), ("minutes", {}), ("t", {"time_unit": "min"})]
)
def test_unit_from_the_header_or_the_spec(raw, name, keys):
    assert_one_minute_then_two(raw, timed([5, 6, 8], name), time=name, **keys)


def test_a_bare_duration_is_in_the_columns_own_unit(raw, steps):
    table = timed(range(1772437200000, 1772437200500, 100))
    for period in (200, "200ms", "0.2s"):
        assert steps(raw(table, time="t", period=period)) == [(0, 2), (2, 4)]


def test_spreadsheet_days_are_asked_about_only_where_it_matters(raw):
    table = timed([46000 + minute / 1440 for minute in (0, 1, 2)])
    assert len(raw(table, time="t")) == 2
    with pytest.raises(UserError, match="`time_unit: d`"):
        raw(time="t", period="2min")
    assert len(raw(time="t", period="2min", time_unit="d")) == 1


@pytest.mark.parametrize(
    "times",
    [
        (75957, 75958, 75959, 80000, 80001),
        (2026030221, 2026030222, 2026030223, 2026030300, 2026030301),
        (20260129, 20260130, 20260131, 20260201, 20260202),
        (2603020757, 2603020758, 2603020759, 2603020800, 2603020801),
        range(75957, 75962),
        ("15:00:00", "18:00:00", "21:00:00", "00:00:00", "03:00:00"),
        ("00:01:00", "00:00:00", "23:59:00", "23:58:00", "23:57:00"),
        [
            f"{day}/02/2026 {x}"
            for day, x in [(1, "23:57"), (1, "23:58"), (1, "23:59"), (2, "0:00"), (2, "0:01")]
        ],
        [
            f"02/{day}/2026 {x}"
            for day, x in [(1, "23:57"), (1, "23:58"), (1, "23:59"), (2, "0:00"), (2, "0:01")]
        ],
    ],
)
def test_even_steps_are_one_episode(raw, times):
    assert len(raw(timed(times), time="t")) == 4


def test_digits_that_may_be_hours_and_minutes_or_a_count(raw):
    with pytest.raises(UserError, match='`time_format: "%H%M"`'):
        raw(timed([757, 758, 759, 800, 801]), time="t")
    assert len(raw(time="t", time_format='"%H%M"')) == 4
    assert len(raw(time="t", time_unit="s")) == 3


def test_zones_that_are_not_known_to_differ_by_anything_are_refused(raw):
    with pytest.raises(UserError, match="as a time"):
        raw(timed(["2026-01-01 08:00 XYZT", "2026-01-01 08:01 XYZST"]), time="t")


@pytest.mark.parametrize("key", ["[day, t]", "t", "day"])
@pytest.mark.parametrize(
    "day", ["2026-03-1{}", "1{}.03.2026", "2026031{}", "{}/3/2026", "4609{}", "March {}, 2026"]
)
def test_an_outage_of_a_day_shows_in_the_date_column(raw, steps, key, day):
    times = [f"{day.format(3 + (i > 2))};08:0{i}" for i in range(5)]
    assert steps(raw(timed(times, "day;t"), time=key)) == [(0, 1), (1, 2), (3, 4)]
    assert len(raw(time="[t]", time_format='"%H:%M"')) == 4
    assert steps(raw(timed(times[::-1], "day;t"), time=key)) == [(4, 3), (3, 2), (1, 0)]


def test_day_and_month_are_asked_for_if_they_decide_an_episode(raw):
    table = timed([f"{day}/3/2026 08:0{minute}" for day in (3, 4) for minute in range(3)])
    assert len(raw(table, time="t")) == 4
    with pytest.raises(UserError, match=r"row 5.*the day from the month"):
        raw(time="t", gap="2d")


def test_a_date_given_only_when_it_changes(raw):
    times = ["2026-03-01;23:59:00", "2026-03-02;00:00:00", ";00:02:00"]
    assert_one_minute_then_two(raw, timed(times, "day;t"), time="[day, t]")


def test_a_code_beside_the_clock_is_not_taken_for_its_date(raw):
    times = [f"2026-A-{i};{clock}" for i, clock in enumerate(("8:00:00", "8:01:00", "8:03:00"))]
    assert_one_minute_then_two(raw, timed(times, "lot;t"))


@pytest.mark.parametrize(
    ("time_format", "cell"),
    [("%-d|%-m|%Y %H.%M%:z", "2|3|2026 08.0{}+01:00"), ("%F %R %Z", "2026-03-02 08:0{} EST")],
)
def test_a_format_of_ones_own(raw, time_format, cell):
    table = timed(map(cell.format, (0, 1, 3)))
    assert_one_minute_then_two(raw, table, time_format=f'"{time_format}"')


def test_a_batchs_date_does_not_turn_the_clock_back_at_midnight(raw):
    times = [f"2026-03-01;{clock}" for clock in ("23:59:00", "00:00:00", "00:02:00")]
    assert_one_minute_then_two(raw, timed(times, "started;t"))


def test_a_workbooks_and_parquets_own_dates_and_times(tmp_path, raw):
    days, clocks = [date(2026, 3, x) for x in (1, 2, 2)], [time(23, 59), time(0), time(0, 2)]
    table = pl.DataFrame({"day": days, "t": clocks, "temp": [0, 1, 2], "heater": 5})
    table.write_parquet(tmp_path / "a.parquet")
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        table.write_excel(book)
    for name in ("a.xlsx", "a.parquet"):
        for key in ("[t]", "[day, t]", "t"):
            assert_one_minute_then_two(raw, files=name, time=key)
