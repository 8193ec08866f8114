import json

import numpy as np
import pytest
from gymnasium import spaces

from lit_rl.envs.interface import describe_observations
from lit_rl.envs.observations import flatten
from lit_rl.errors import UserError
from lit_rl.logs import read_log

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BOX = spaces.Box(-2, 2, (1,))
MOVES = np.float32([[1], [-1]])


@pytest.fixture
def create(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def create(observation_space, *observations, action_space=BOX, actions=MOVES):
        episodes = [
            minari.data_collector.EpisodeBuffer(
                observations=each,
                actions=actions,
                rewards=[1.0, 2.0],
                terminations=[False, i == 0],
                truncations=[False, i != 0],
            )
            for i, each in enumerate(observations)
        ]
        minari.create_dataset_from_buffers(
            "plant/a-v0", episodes, observation_space=observation_space, action_space=action_space
        )

    return create


def test_by_id_or_by_folder(create, tmp_path, steps):
    create(BOX, np.float32([[0], [1], [2]]), np.float32([[-2], [-1], [0]]))
    for name in ("plant/a-v0", tmp_path / "plant/a-v0"):
        log = read_log(name)
        assert steps(log) == [(0, 1), (1, 2), (-2, -1), (-1, 0)]
        assert log.terminated.tolist() == [False, True, False, False]
        assert log.episode_returns().tolist() == [3, 3]
        assert log.action_low.tolist() == [-2]
    with pytest.raises(UserError, match="no local Minari dataset"):
        read_log("plant/b-v0")


def test_dict_observations_are_flattened(create):
    space = spaces.Dict(level=BOX, mode=spaces.Discrete(2))
    create(space, {"mode": np.array([1, 0, 0]), "level": np.float32([[0.5], [1], [2]])})
    assert read_log("plant/a-v0").observations.tolist() == [[0.5, 0, 1], [1, 1, 0]]


def test_observations_are_flattened_as_the_live_environments_are(create):
    space = spaces.Dict([("valves", spaces.MultiDiscrete([3, 4])), ("level", BOX)])
    levels = np.float32([[0.5], [1], [2]])
    create(space, {"valves": np.array([[2, 3], [1, 0], [0, 0]]), "level": levels})
    live = flatten(describe_observations(space)["layout"], {"level": [0.5], "valves": [2, 3]})
    assert read_log("plant/a-v0").observations[0].tolist() == live.tolist() == [2, 3, 0.5]


def test_the_environment_that_a_dataset_names_is_never_made(create, tmp_path):
    create(BOX, np.float32([[0], [1], [2]]))
    file = tmp_path / "plant/a-v0/data/metadata.json"
    assert file in [path.resolve() for path in read_log("plant/a-v0").files]
    metadata = json.loads(file.read_text())
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(UserError, match="lacks observation_space or action_space"):
        read_log("plant/a-v0")


@pytest.mark.parametrize(
    ("space", "actions", "choices"),
    [
        (spaces.Discrete(3, start=-1), [1, -1], [2, 0]),
        (spaces.MultiDiscrete([2, 3]), [[1, 2], [0, 1]], [5, 1]),
        (spaces.MultiBinary(2), [[1, 0], [0, 1]], [2, 1]),
    ],
)
def test_discrete_actions(create, space, actions, choices):
    create(BOX, np.float32([[0], [1], [2]]), action_space=space, actions=np.array(actions))
    assert read_log("plant/a-v0").choices.tolist() == choices
