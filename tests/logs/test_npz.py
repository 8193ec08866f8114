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
