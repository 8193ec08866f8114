import numpy as np
import polars as pl
import pytest

from lit_rl.errors import UserError
from lit_rl.logs import check_writable, read_log, write_log

RANDOM = np.random.default_rng(0)
VALUES = np.float32(RANDOM.normal(size=(40, 6)) * 10.0 ** RANDOM.integers(-30, 30, (40, 6)))
ARRAYS = {
    "episode": np.arange(40) // 10,
    "observations": VALUES[:, :2],
    "actions": VALUES[:, 2:3],
    "rewards": VALUES[:, 3],
    "terminated": np.arange(40) == 9,
    "next_observations": VALUES[:, 4:],
}
TRUNCATED = np.arange(40) == 19


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.npz", "a.xlsx", "A.NPZ"])
def test_round_trip_is_exact(tmp_path, name):
    write_log(tmp_path / name, **ARRAYS, truncated=TRUNCATED)
    log = read_log(tmp_path / name)
    for attribute, expected in ARRAYS.items():
        np.testing.assert_array_equal(getattr(log, attribute), expected)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_failed_write_leaves_the_earlier_file_whole(save, monkeypatch):
    def fill_the_disk(table, path):
        path.write_text("half")
        raise OSError("No space left on device")

    path = save("earlier")
    monkeypatch.setattr(pl.DataFrame, "write_csv", fill_the_disk)
    with pytest.raises(UserError, match="No space left"):
        write_log(path, **ARRAYS, truncated=TRUNCATED, overwrite=True)
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


@pytest.mark.parametrize(("name", "message"), [("a.json", ".csv"), ("no/a.csv", "no folder")])
def test_unwritable_path_is_refused(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        check_writable(tmp_path / name)


def test_a_file_is_replaced_only_when_asked(save):
    path = save("earlier")
    with pytest.raises(UserError, match="exists already"):
        write_log(path, **ARRAYS, truncated=TRUNCATED)
    assert path.read_text() == "earlier"
    write_log(path, **ARRAYS, truncated=TRUNCATED, overwrite=True)
    assert len(read_log(path)) == 40
