import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from lit_rl.errors import UserError
from lit_rl.logs import inspect_log, read_log

HEADER = "episode,obs_0,action_0,reward"


def test_no_transition_joins_two_runs(save, steps):
    log = read_log(save(f"{HEADER}\n0,0,1,1\n0,1,1,2\n0,2,1,3\n1,100,1,4\n1,101,1,5\n"))
    assert steps(log) == [(0, 1), (1, 2), (100, 101)]
    assert log.episode.tolist() == [0, 0, 1]
    assert log.rewards.tolist() == [1, 2, 4]
    assert log.episode_returns().tolist() == [6, 9]
    assert not log.terminated.any()


@pytest.mark.parametrize("blank", ["", "NaN", "n/a", "#DIV/0!", "inf", "1e99", " "])
def test_blank_observation_loses_both_its_transitions(save, steps, blank):
    path = save(f"{HEADER}\n0,1,1,0\n0,2,1,0\n0,{blank},1,0\n0,4,1,0\n0,5,1,0\n")
    assert steps(read_log(path)) == [(1, 2), (4, 5)]
    assert inspect_log(path).dropped == {"no value for obs_0": 1}


def test_blank_action_loses_one_transition_and_none_on_a_last_row(save, steps):
    path = save(f"{HEADER}\n0,1,1,0\n0,2,,0\n0,3,1,0\n0,4,,\n")
    assert steps(read_log(path)) == [(1, 2), (3, 4)]
    assert inspect_log(path).dropped == {"no value for action_0": 1}


def test_last_row_is_a_transition_only_if_terminated(save, steps):
    rows = "0,1,0,0,0,0\n0,2,0,0,TRUE,0\n0,3,0,0,0,0\n0,4,0,0,0,1\n0,5,0,0,0,0\n0,6,0,0,0,0\n"
    log = read_log(save(f"{HEADER},terminated,truncated\n{rows}"))
    assert steps(log) == [(1, 2), (2, 2), (3, 4), (5, 6)]
    assert log.terminated.tolist() == [False, True, False, False]
    assert log.episode.tolist() == [0, 0, 1, 2]


def test_next_obs_makes_every_row_a_transition(save, steps):
    log = read_log(save("episode,obs_0,action_0,next_obs_0\na,1,0,7\na,2,0,8\n"))
    assert steps(log) == [(1, 7), (2, 8)]
    assert log.rewards is None


def test_interleaved_episodes_are_parted_with_a_warning(save, steps):
    path = save(f"{HEADER}\nb,1,0,0\na,10,1,0\nb,2,0,0\na,11,1,0\n")
    assert steps(read_log(path)) == [(1, 2), (10, 11)]
    assert "row 4" in inspect_log(path).problems[0]


def test_columns_are_ordered_by_number(save):
    names = sorted(f"obs_{i}" for i in range(11))
    row = "0,0," + ",".join(name[4:] for name in names)
    log = read_log(save(f"episode,action_0,{','.join(names)}\n{row}\n{row}\n"))
    np.testing.assert_array_equal(log.observations, [range(11)])


def test_column_names_as_words(save):
    assert len(read_log(save("Episode,Obs 0,Action 0\n0,1,2\n0,2,3\n"))) == 1


@pytest.mark.parametrize("name", ["done", "Terminal", "dones"])
def test_other_names_of_flags_and_rewards_are_read(save, steps, name):
    log = read_log(save(f"{HEADER}s,{name}\n0,1,0,5,0\n0,2,1,6,1\n0,3,0,7,0\n0,4,0,8,0\n"))
    assert steps(log) == [(1, 2), (2, 2), (3, 4)]
    assert (log.terminated.tolist(), log.rewards.tolist()) == ([False, True, False], [5, 6, 7])


def test_next_states_part_an_episode_that_they_contradict(save):
    log = read_log(save("episode,obs_0,action_0,next_obs_0\n0,1,0,2\n0,2,0,3\n0,9,0,8\n"))
    assert log.episode.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("episode,obs_0,obs_2,action_0\n0,1,2,3\n", 'no column "obs_1"'),
        ("episode,obs_0,obs_1,action_0,next_obs_0\n0,1,2,3,4\n", "2 obs columns and 1 next_obs"),
        ("episode,obs_0,OBS_0,action_0\n0,1,2,3\n", '2 columns named "obs_0"'),
        ("episode,obs_0,action_0,terminated\n0,1,2,2\n", 'row 2, column "terminated": 2'),
        ("episode,obs_0,action_0\n0,1,2\n,1,2\n", 'row 3, column "episode"'),
        ("episode,obs_0,action_0\n0,1,2\n1,1,2\n", "no complete row beside it: 2"),
        ("episode,obs_0,action_0\n", "no rows below its header"),
        ("\n", "is empty"),
    ],
)
def test_bad_table_is_refused_by_cause(save, table, message):
    with pytest.raises(UserError, match=message):
        read_log(save(table))


@pytest.mark.parametrize("header", ["time,Temp: inlet,heater\n", ""])
def test_raw_table_is_shown_a_spec_that_reads_it(save, header):
    with pytest.raises(UserError, match="needs a spec") as refusal:
        read_log(save(f"{header}0,20,5\n1,21,6\n2,22,7\n"))
    suggestion = str(refusal.value).split("\n\n")[1]
    assert read_log(save(suggestion, "log.yaml")).actions.tolist() == [[5], [6]]


def test_what_is_not_a_log_is_named(tmp_path, save):
    (tmp_path / "empty").mkdir()
    for path, message in [
        (tmp_path / "absent.csv", "There is no file"),
        (tmp_path / "empty", "is a folder"),
        (save("text", "old.xls"), "Save it as CSV"),
        (save("text", "a.xlsx"), "not an xlsx"),
        (save("text", "a.parquet"), "Cannot read"),
        (save("text", "a.npz"), "not an .npz"),
    ]:
        with pytest.raises(UserError, match=message):
            read_log(path)


def test_reading_logs_imports_no_training_library():
    code = "import sys, lit_rl.logs; assert not {'torch', 'gymnasium'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
