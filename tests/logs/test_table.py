"""Files as people save them give the same log as a clean one, or a message with the cause."""

import tempfile
import zipfile
from compression import bz2, gzip, lzma, zstd
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_rl.errors import UserError
from lit_rl.logs import inspect_log, read_log
from lit_rl.logs.tables import text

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
        "# temp heater\n# Exported on: 2019-10-14\n-1.5 10\n1234.5 20\n3 30\n",
        CLEAN.replace("-1.5", "(1.5)"),
        CLEAN.replace("-1.5", "1.5-"),
        CLEAN.replace("1.5", "１．５"),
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
        "# n temp heater flow\n0 -1.5 10 7\n1 1234.5 20 8 \n2 3 30 9\n",
        "#\ttemp\theater\n1\t-1.5\t10\n2\t1234.5\t20\n3\t3\t30\n",
        "temp,heater\n-1.5 m3/h,10%\n1234.5m3/h,20 %\n3 m3/h,30%\n",
        "temp;heater\n-1,5 °C;10\n1.234,5 °C;20\n3 °C;30\n",
        "temp,heater\n°C,%\n-1.5,10\n\ufeffTEMP, HEATER\n°C,%\n1234.5,20\n3,30\n",
        "temp,heater\n-1.5,10\n# door opened\n1234.5,20\n3,30\nEnd of report\n",
        CLEAN + "4",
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
        ("temp heater flow\n1 1 1\n  2 2\n3 3 3\n", "row 3: 2 cells for 3 columns"),
        ("n,temp,heater\n1,1,1\n2,2\n3,3,3\n", "row 3: 2 cells.*`short_rows: pad`"),
        ('a,temp,heater\n"x\ny",1,\n"1,5",2\n,3,3\n', "row 3: 2 cells"),
        ("Time (s) temp heater note\n0 1 2 3\n1 2 3 4\n", "row 2: 4 cells for 5.*`columns:`"),
        ("Flow, l/s,temp,heater,fan\n0,1,2,3\n1,2,3,4\n", "row 2: 4 cells for 5"),
        ("temp,heater\n1 °C,1\n2 °F,2\n", 'row 3.* the unit "°F", and .*row 2.* the unit "°C"'),
        ("temp,heater\n1,1\n503 Error,2\n", 'the unit "Error", and .*row 2.* has no unit'),
        ("temp\theater\n999\t1\n1.000\t2\n", 'whether "1.000".*`decimal:'),
        ("temp,heater\n" + "999,1\n" * 300 + "1.012,2\n", 'whether "1.012"'),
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


def test_short_rows_are_padded_where_that_is_safe_or_asked_for(raw):
    table = "temp,heater\n1,5\n2\n3,6\n4,7\n"
    assert raw(table, hold="heater").actions[:, 0].tolist() == [5, 5, 6]
    assert raw(table, short_rows="pad").actions[:, 0].tolist() == [5, 6]


@pytest.mark.parametrize(
    ("late", "values"),
    [("1.012;2,5", [1012, 2.5]), ("1,012;2.5", [1012, 2.5]), ("1,012;0,5", [1.012, 0.5])],
)
def test_the_decimal_mark_may_show_late(raw, late, values):
    log = raw("temp;heater\n" + "999;1\n" * 300 + f"{late}\n1;1\n")
    assert [log.observations[-1, 0], log.actions[-1, 0]] == pytest.approx(values)


@pytest.mark.parametrize("separator", [",", "\t"])
def test_three_decimals_throughout_are_decimals(raw, separator):
    log = raw("temp,heater\n1.250,10\n2.500,20\n".replace(",", separator))
    assert log.observations.tolist() == [[1.25]]


def test_two_files_with_two_units_are_refused(save, raw):
    save("temp,heater\n1 bar,1\n2 bar,2\n", "a.csv")
    save("temp,heater\n15 psi,1\n30 psi,2\n", "b.csv")
    with pytest.raises(UserError, match=r'b.csv.*"psi".*a.csv.*"bar"'):
        raw(files="[a.csv, b.csv]")


@pytest.mark.parametrize(
    ("suffix", "packer"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)]
)
def test_compressed_table(tmp_path, raw, monkeypatch, suffix, packer):
    path = tmp_path / f"log.csv.{suffix}"
    path.write_bytes(packer.compress(CLEAN.encode("utf-16")))
    assert_clean(raw(files=path.name))
    with monkeypatch.context() as patch:
        patch.setattr(text, "MAX_FILE_BYTES", 20)
        with pytest.raises(UserError, match="unpacked, and the limit is 20"):
            raw(files=path.name)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match="is damaged"):
        raw(files=path.name)


def test_zip_must_hold_one_table(tmp_path, raw):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("export/a.csv", CLEAN)
    assert_clean(raw(files="a.zip"))
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(UserError, match="holds 2 files"):
        raw(files="a.zip")


def test_columns_must_name_every_column(raw):
    with pytest.raises(UserError, match="has 3 columns, and `columns:` names 2"):
        raw("0,1,2\n1,2,3\n", columns="[temp, heater]")


def test_blocks_join_up_and_keep_row_numbers(raw, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CELLS", 12)
    table = "temp,heater,note\n" + "".join(f'{i},1,"a\nb\nc"\n' for i in range(20))
    assert raw(table).observations[:, 0].tolist() == list(range(19))
    with pytest.raises(UserError, match="row 22,"):
        raw(table + "x,1,\n")


def test_a_late_word_loses_no_row_and_repeats_none(raw, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CELLS", 3000)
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


def test_words_in_a_workbooks_column_leave_its_numbers_whole(tmp_path, raw):
    cells = [3.25e-12, 1.012, "1.012", "2,5", "Bad"]
    write_book(tmp_path / "a.xlsx", Data=[["temp", "heater"], *([cell, 1] for cell in cells)])
    log = raw(files="a.xlsx", missing="Bad")
    np.testing.assert_array_equal(log.observations[:, 0], np.float32([3.25e-12, 1.012, 1012]))


def test_a_column_of_durations_and_words_does_not_stop_a_workbook(tmp_path, raw):
    rows = [[-1.5, 10, timedelta(1)], [1234.5, 20, "late"], [3, 30]]
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "[h]:mm"}) as book:
        sheet = book.add_worksheet()
        for i, row in enumerate([["temp", "heater", "run time"], *rows]):
            sheet.write_row(i, 0, row)
    assert_clean(raw(files="a.xlsx"))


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
    table = newline.join(separator.join(quote + cell + quote for cell in row) for row in rows)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "log.csv")).write_bytes((title + table).encode())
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
