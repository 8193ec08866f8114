import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_rl.errors import UserError
from lit_rl.logs import OperatorLog, read_log, write_log
from lit_rl.logs.rows import Rows, changes, numbered


def log_of(*episodes):
    """Every row is a transition, whose state and action are the given number."""
    states = np.concatenate(episodes)
    episode = np.repeat(np.arange(len(episodes)), [len(each) for each in episodes])
    columns, never = numbered("x", states), np.zeros(len(states), bool)
    rows = Rows("log", columns, columns, None, changes(episode), never, str, columns)
    return OperatorLog(rows, np.arange(len(states)))


def states(log):
    return log.observations[:, 0].tolist()


def test_head_takes_the_first_records_or_names_both_counts():
    assert states(log_of([0, 1], [2, 3]).head(3)) == [0, 1, 2]
    with pytest.raises(UserError, match="holds 4 records, and 5,000 were asked for"):
        log_of([0, 1], [2, 3]).head(5000)


def test_split_holds_out_whole_episodes():
    train, held_out = log_of(*np.arange(70).reshape(7, 10)).split()
    assert (states(train), states(held_out)) == (list(range(60)), list(range(60, 70)))


def test_split_cuts_by_time_where_episodes_are_too_few():
    train, held_out = log_of(range(50), range(50, 100)).split()
    assert (states(train), states(held_out)) == (list(range(80)), list(range(80, 100)))


def test_split_keeps_a_copy_with_its_original():
    episodes = np.arange(50).reshape(5, 10)
    train, held_out = log_of(*episodes, episodes[0]).split()
    assert (len(train), states(held_out)) == (50, list(range(40, 50)))


def test_previous_action_stays_inside_the_episode():
    previous = log_of([1, 2], [3, 4]).select(slice(1, None)).previous_actions
    np.testing.assert_array_equal(previous[:, 0], [1, np.nan, 3])


def test_unseen_in_a_log_that_has_grown_been_reordered_or_holds_copies():
    first, second = range(100), range(100, 200)
    seen = [log_of(first, second).head(150).fingerprint()]
    later = log_of([-1], range(100, 203), first, first)
    assert states(later.unseen(seen)) == [-1, *range(150, 203)]
    assert len(later.unseen([])) == 304


def test_one_row_that_happens_to_recur_is_not_seen():
    assert len(log_of([500, 7, 501]).unseen([log_of(range(100)).fingerprint()])) == 3


def test_a_copy_in_another_format_is_recognised(tmp_path, raw):
    log = raw("temp,heater\n" + "".join(f"{i / 7},{i % 3}\n" for i in range(51)), reward="temp")
    names = "episode observations actions rewards terminated next_observations"
    arrays = {name: getattr(log, name) for name in names.split()}
    write_log(tmp_path / "copy.npz", **arrays, truncated=log.terminated)
    seen = [log.split()[0].fingerprint()]
    assert len(read_log(tmp_path / "copy.npz").unseen(seen)) == 10
    assert len(raw(history=3).unseen(seen)) == 10


def test_fingerprint_of_a_long_log_is_small():
    assert len(json.dumps(log_of(np.arange(300_000)).fingerprint())) < 120_000


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 150)), max_size=4))
def test_fingerprints_cover_exactly_their_transitions(spans):
    log, left = log_of(range(120), range(120, 300)), np.ones(300, bool)
    for start, length in spans:
        left[start : start + length] = False
    together = [log.select(~left).fingerprint()]
    apart = [log.select(slice(start, start + length)).fingerprint() for start, length in spans]
    for seen in (together, apart):
        assert states(log.unseen(json.loads(json.dumps(seen)))) == np.flatnonzero(left).tolist()
