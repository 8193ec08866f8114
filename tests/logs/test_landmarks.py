"""Rounding, another period or other columns do not make rows new."""

import json

import numpy as np
import polars as pl
import pytest

from lit_rl.logs import read_log

SENSORS = ["a", "b", "c"]


def plant(rows, seed=0, smooth=True):
    random = np.random.default_rng(seed)
    values = random.normal(size=(4, rows + 49))
    values = [np.convolve(x, np.ones(50), "valid") for x in values] if smooth else values[:, :rows]
    return pl.DataFrame({"t": range(rows), **dict(zip([*SENSORS, "u"], values, strict=True))})


@pytest.fixture
def read(tmp_path, raw):
    def read(table, decimals=None, **keys):
        table.write_csv(tmp_path / "log.csv", float_precision=decimals)
        usual = {"time": "t", "observations": SENSORS, "actions": "{u: [-99, 99]}"}
        return raw(**usual | keys)

    return read


def seen_in(log):
    return json.loads(json.dumps([log.split()[0].fingerprint()]))


@pytest.mark.parametrize("rows", [51, 1001, 50_001])
@pytest.mark.parametrize("decimals", [4, 2, 1])
def test_rounding_leaves_the_held_out_fifth_unseen(read, rows, decimals):
    exact, rounded = read(plant(rows)), read(plant(rows), decimals)
    held_out = list(range((rows - 1) * 4 // 5, rows - 1))
    assert rounded.unseen(seen_in(exact)).index.tolist() == held_out
    assert exact.unseen(seen_in(rounded)).index.tolist() == held_out


def test_rounding_to_significant_digits(read):
    table = plant(1001)
    rounded = table.with_columns(pl.exclude("t").round_sig_figs(3))
    assert len(read(rounded).unseen(seen_in(read(table)))) == 200


@pytest.mark.parametrize("rows", [3001, 30_001])
@pytest.mark.parametrize("smooth", [True, False])
@pytest.mark.parametrize(("before", "after"), [(1, 2), (1, 10), (5, 1), (2, 3)])
def test_another_period(read, rows, smooth, before, after):
    table = plant(rows, smooth=smooth)
    log = read(table, 4, period=after)
    unseen = log.unseen(seen_in(read(table, period=before)))
    assert unseen.index[0] == pytest.approx(0.8 * len(log), abs=5)
    assert len(unseen) == len(log) - unseen.index[0]


@pytest.mark.parametrize(
    ("change", "observations"),
    [
        ({}, ["b"]),
        ({}, ["c", "a", "b"]),
        ({"d": pl.col("a") * pl.col("b")}, ["d", *SENSORS]),
        ({"a": pl.col("a") * 1.8 + 32}, SENSORS),
        ({"x": pl.col("c"), "y": pl.col("a"), "u": -pl.col("u")}, ["x", "y"]),
    ],
)
def test_other_columns(read, change, observations):
    log = read(plant(1001).with_columns(**change), 4, observations=observations)
    assert len(log.unseen(seen_in(read(plant(1001))))) == 200


def test_rounded_episodes_in_another_order_among_new_ones(read):
    table = plant(1000).with_columns(run=pl.col("t") // 100)
    new = plant(100, seed=1).with_columns(run=pl.lit(10, pl.Int64))
    mixed = pl.concat([table[500:], new, table[:500]])
    unseen = read(mixed, 3, episode="run").unseen(seen_in(read(table, episode="run")))
    assert (len(unseen), set(unseen.episode)) == (297, {3, 4, 5})


@pytest.mark.parametrize("decimals", [4, 0])
@pytest.mark.parametrize("rows", [101, 30_001])
def test_another_day_with_the_same_programme_of_moves_is_new(read, rows, decimals):
    today = plant(rows, seed=1).with_columns(plant(rows)["u"])
    assert len(read(today, decimals).unseen(seen_in(read(plant(rows), decimals)))) == rows - 1


def test_fingerprint_stored_by_0_3_0_is_recognised(save):
    table = "episode,obs_0,action_0\n" + "".join(f"0,{i},{i % 3}\n" for i in range(51))
    stored = [[32, "B0dYMij7TpYBDHWhxx1Zow=="]]
    assert read_log(save(table)).unseen([stored]).index.tolist() == list(range(40, 50))
