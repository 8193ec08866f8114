"""Files as people save them give the same log as a clean one, or a message with the cause."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_rl.errors import UserError
from lit_rl.logs import inspect_log, read_log
from lit_rl.logs.tables import sheets

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
CLEAN = "temp,heater\n-1.5,10\n1234.5,20\n3,30\n"


def assert_clean(log):
    assert log.observations.tolist() == [[-1.5], [1234.5]]
    assert log.next_observations.tolist() == [[1234.5], [3]]
    assert log.actions.tolist() == [[10], [20]]


@pytest.mark.parametrize(
    "table",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("-", "−"),
        CLEAN.upper(),
        "# " + CLEAN,
        "Oven 7, 2024\nSerial,1234\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "temp,heater\n°C,%\n-1.5,10\n\n1234.5,20\n  \n,\n3,30\n\n",
        'temp,heater\n"-1,5",10\n"1.234,5",20\n3,30\n',
        'temp,heater\n-1.5,10\n"1,234.5",20\n3,30\n',
        "temp;heater\n-1,5;10\n1\xa0234,5;20\n3;30\n",
        "    temp  heater\n    -1.5      10\n  1234.5      20\n       3      30\n",
        'note,temp,heater\n"two\nlines, here",-1.5,10\n,1234.5,20\n"a ""b""",3,30\n',
        "temp,heater,note\n-1.5,10\n1234.5,20,it's 'hot' now\n3,30\n",
        "n,temp,heater\n1,-1.5,10\n2,1234.5,20\n3,3,30\nTotal,1236,60\n",
    ],
)
def test_spelling_does_not_change_the_log(raw, table):
    assert_clean(raw(table))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encoding_of_table_and_spec(save, encoding):
    save(CLEAN.replace("temp", "T °C"), encoding=encoding)
    spec = "files: log.csv\nobservations: [t °c]\nactions: {heater: [0, 100]}\n"
    assert_clean(read_log(save(spec, "s.yaml", encoding)))


def test_spec_settles_what_cannot_be_told(save, raw):
    save("温度!heater\n1.234!1\n2.500!2\n", encoding="shift_jis")
    log = raw(observations="[温度]", encoding="shift_jis", separator='"!"', decimal='","')
    assert log.observations.tolist() == [[1234]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("temp;heater\n1,234;1\n2,500;2\n", 'cannot tell whether "1,234"'),
        ("temp;heater\n1.234;1\n2.500;2\n", 'cannot tell whether "1.234"'),
        ('temp,heater\n"1,234",1\n"2,500",2\n', "row 2.*decimal"),
        ('temp,heater\n1.5,1\n"2,5",2\n', "row 3.*decimal"),
        ("temp,heater\n1,1\n2,5,2\n3,3\n", "row 3: more cells"),
        ("Title\n\ntemp,heater\n1,1\n\nwarm,2\n", 'row 6, column "temp": cannot read "warm"'),
        ('temp,heater,note\n1,1,a\n2,2,5" pipe\n3,3,b\n', "row 3.*quotation mark"),
        ("tmep,heater\n1,1\n2,2\n", 'Did you mean "tmep"'),
        ("1,1\n2,2\n", "no header.*`columns:"),
    ],
)
def test_ambiguous_or_broken_table_is_refused(raw, table, message):
    with pytest.raises(UserError, match=message):
        raw(table)


@pytest.mark.parametrize("top", ["", "\N{BYTE ORDER MARK}", "Step test\nSerial,1234\n", "T,Q\n"])
def test_columns_by_position(raw, top):
    assert_clean(raw(top + CLEAN.split("\n", 1)[1], columns="[temp, heater]"))


def test_a_first_row_with_few_numbers_is_not_taken_for_a_title(raw):
    log = raw("10:00:00,,5\n10:00:01,1,\n10:00:02,2,\n", columns="[t, temp, heater]", hold="heater")
    assert log.actions.tolist() == [[5]]


def test_columns_must_name_every_column(raw):
    with pytest.raises(UserError, match="has 3 columns, and `columns:` names 2"):
        raw("0,1,2\n1,2,3\n", columns="[temp, heater]")


def test_blocks_join_up_and_keep_row_numbers(raw, monkeypatch):
    monkeypatch.setattr(sheets, "BLOCK_CELLS", 12)
    table = "temp,heater,note\n" + "".join(f'{i},1,"a\nb\nc"\n' for i in range(20))
    assert raw(table).observations[:, 0].tolist() == list(range(19))
    with pytest.raises(UserError, match="row 22,"):
        raw(table + "x,1,\n")


def test_a_late_word_loses_no_row_and_repeats_none(raw, monkeypatch):
    monkeypatch.setattr(sheets, "BLOCK_CELLS", 3000)
    rows = "".join(f"{i},1\n\n" for i in range(200_000))
    log = raw(f"Title\ntemp,heater\n{rows}200000,n/a\n200001,1\n200002,1\n", time="temp")
    np.testing.assert_array_equal(log.observations[:, 0], [*range(200_000), 200_001])


def write_book(path, **tables):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in tables.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i + 2, 1, row)


def test_xlsx_table_is_found_on_any_sheet_below_a_title(tmp_path, raw):
    rows = [["Oven"], [], ["Temp", "Heater"], [-1.5, "10"], [], [1234.5, 20], [3, 30]]
    write_book(tmp_path / "a.xlsx", Empty=[], Notes=[["see next sheet"]], Data=rows)
    assert_clean(raw(files="a.xlsx"))
    write_book(tmp_path / "a.xlsx", One=rows, Two=[*rows, ["hot", 1]])
    with pytest.raises(UserError, match='"One", "Two" all fit'):
        raw(files="a.xlsx")
    assert_clean(raw(files="a.xlsx", sheet="One"))
    with pytest.raises(UserError, match='row 10, column "temp"'):
        raw(files="a.xlsx", sheet="Two")


def test_parquet_with_a_spec(tmp_path, raw):
    pl.read_csv(CLEAN.encode()).write_parquet(tmp_path / "a[1].parquet")
    assert_clean(raw(files="a[1].parquet"))


def test_oversized_file_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2**34 + 1)  # sparse: it takes no room
    with pytest.raises(UserError, match="the limit is 17,179,869,184"):
        read_log(tmp_path / "huge.csv")


@quick
@given(
    st.lists(st.floats(-1e6, 1e6).map(lambda x: round(x, 2)), min_size=3, max_size=8),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", "."), (" ", ".")]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["", "Line 4\n", "Exported 2024-01-02; by: ops, day shift\n\n"]),
    st.sampled_from(["", '"']),
)
def test_any_dialect_gives_the_numbers_written(values, marks, newline, title, quote):
    separator, decimal = marks
    rows = [["Episode", "obs_0", "action_0"]]
    rows += [["1", *[f"{value:.2f}".replace(".", decimal)] * 2] for value in values]
    text = newline.join(separator.join(quote + cell + quote for cell in row) for row in rows)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "log.csv")).write_bytes((title + text).encode())
        np.testing.assert_array_equal(read_log(path).actions[:, 0], np.float32(values[:-1]))


@quick
@given(
    st.lists(
        st.tuples(st.integers(0, 60), st.sampled_from(list(b',;"\n\r\0\xff -.e9'))),
        min_size=1,
        max_size=6,
    )
)
def test_damaged_table_is_read_or_refused_but_never_crashes(damage):
    content = bytearray(b"episode,obs_0,action_0,reward\n0,1,2,3\n0,4,5,6\n0,7,8,9\n0,1,1,1\n")
    for position, byte in damage:
        content[position] = byte
    with tempfile.TemporaryDirectory() as folder, suppress(UserError):
        (path := Path(folder, "log.csv")).write_bytes(content)
        assert inspect_log(path).transitions <= 3
