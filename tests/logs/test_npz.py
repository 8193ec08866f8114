import numpy as np
import pytest

from lit_rl.errors import UserError
from lit_rl.logs import read_log

STATES = np.array([[0], [1], [2], [100], [101]])
D4RL = {
    "observations": STATES,
    "actions": np.arange(5),
    "rewards": np.ones(5),
    "terminals": np.array([0, 0, 0, 0, 1]),
    "timeouts": np.array([0, 0, 1, 0, 0]),
}


class FailsIfUnpickled:
    def __reduce__(self):
        return pytest.fail, ("the archive was unpickled",)


@pytest.fixture
def read(tmp_path):
    def read(**arrays):
        np.savez(tmp_path / "log.npz", **arrays)
        return read_log(tmp_path / "log.npz")

    return read


def test_d4rl_names(read, steps):
    log = read(**D4RL)
    assert steps(log) == [(0, 1), (1, 2), (100, 101), (101, 101)]
    assert log.terminated.tolist() == [False, False, False, True]


def test_stable_baselines_names(read, steps):
    log = read(obs=STATES, actions=STATES, rewards=np.ones(5), episode_starts=[1, 0, 0, 1, 0])
    assert steps(log) == [(0, 1), (1, 2), (100, 101)]
    assert log.episode_returns().tolist() == [3, 2]


def test_pickled_member_is_never_loaded(read):
    pickled = np.array([FailsIfUnpickled()] * 5)
    assert len(read(**D4RL, infos=pickled)) == 4
    with pytest.raises(UserError, match=r'"actions".*never loaded'):
        read(**D4RL | {"actions": pickled})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"observations": STATES, "actions": STATES}, "terminals and timeouts"),
        (D4RL | {"rewards": np.ones(4)}, r'"rewards" has shape \(4,\)'),
        (D4RL | {"next_observations": np.ones((5, 2))}, "does not fit"),
        (D4RL | {"actions": np.array(list("abcde"))}, "must hold numbers"),
        (D4RL | {"terminals": np.arange(5)}, "only 0 and 1"),
    ],
)
def test_bad_archive_names_the_array(read, arrays, message):
    with pytest.raises(UserError, match=message):
        read(**arrays)


FOLLOWING = np.array([[1], [2], [3], [101], [102]])


@pytest.mark.parametrize(
    ("bounds", "terminated"),
    [
        ({"dones": [0, 0, 1, 0, 0], "timeouts": [0] * 5}, [2]),
        ({"done": [0, 0, 1, 0, 1], "infos/TimeLimit.truncated": [0, 0, 1, 0, 0]}, [4]),
        ({"Done": [0, 0, 1, 0, 1], "is_terminal": [0, 0, 0, 0, 1]}, [4]),
        ({"not_done": [[1], [1], [0], [1], [1]]}, [2]),
        ({"is_last": [0, 0, 1, 0, 1], "masks": [1, 1, 0, 1, 1]}, []),
        ({"episode_ends": [3, 5]}, []),
        ({"episode_starts": [0, 3]}, []),
        ({"traj_id": [4, 4, 4, 9, 9]}, []),
        ({"terminals": [0] * 5}, []),
        ({}, []),
    ],
)
def test_spellings_of_bounds_and_ends_that_only_next_states_show(read, bounds, terminated):
    log = read(state=STATES, acts=STATES, rew=np.ones(5), next_states=FOLLOWING, **bounds)
    assert log.episode_returns().tolist() == [3, 2]
    assert np.flatnonzero(log.terminated).tolist() == terminated
    if bounds and "terminals" not in bounds:
        assert read(state=STATES, acts=STATES, **bounds).episode[[0, -1]].tolist() == [0, 1]


def test_an_unknown_array_that_looks_like_an_end_is_not_ignored(read):
    with pytest.raises(UserError, match='index 1: "was_reset" seems to mark'):
        read(**D4RL, was_reset=[0, 1, 0, 0, 0])
    assert len(read(**D4RL, end_effector=np.arange(5), start_state=[0, 1])) == 4


def test_flags_one_row_late_are_refused(read):
    states = np.array([0, 1, 10, 11, 20, 21])
    with pytest.raises(UserError, match=r'index 2.*"episode_starts"'):
        read(obs=states, actions=states, next_obs=states + 1, dones=[0, 0, 1, 0, 1, 0])


def test_shuffled_transitions_are_kept_with_a_warning(read):
    states = np.array([5, 1, 9, 3, 7])
    log = read(obs=states, actions=states, next_obs=states + 1)
    assert len(log) == 5
    assert "shuffled" in log.rows.warnings[0]
