import json
import math
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from lit_rl import NAF, TD3, EnvConfig, WeightedDQN, load_policy
from lit_rl.errors import UserError
from lit_rl.workflows.export import export
from tests.driving import train

PONG = EnvConfig("ALE/Pong-v5", {"img_height": 52, "img_width": 40}, actions=[0, 2, 3])
AGENTS = {
    "naf": lambda: NAF("Pendulum-v1", learning_starts=50, policy_tau=0.5, lr=0.02),
    "td3": lambda: TD3("Pendulum-v1", learning_starts=50, policy_tau=0.5, lr=0.02),
    "vector": lambda: WeightedDQN("CartPole-v1", learning_starts=50, dueling=True, atoms=11),
    "image": lambda: WeightedDQN(PONG, learning_starts=95, subtract_background=True, hidden=[1024]),
}


def trained(kind):
    agent = train(AGENTS[kind](), 100)
    agent.trainer.save_checkpoint("agent.ckpt")
    return agent


@pytest.mark.parametrize("kind", AGENTS)
def test_the_live_the_reloaded_and_the_exported_policy_agree(kind):
    agent = trained(kind)
    obs = agent.storage.observations(np.arange(100)).numpy()
    if kind == "naf":
        obs[-1] = 1e6  # far outside anything it has seen
    live = agent(torch.from_numpy(obs)).detach().numpy()
    export("agent.ckpt", "policy.onnx")
    session, policy = onnxruntime.InferenceSession("policy.onnx"), load_policy("agent.ckpt")
    for batch in (1, 100):
        (exported,) = session.run(["action"], {"observation": obs[:batch]})
        assert exported == pytest.approx(live[:batch], abs=4e-5)
        assert policy(obs[:batch]) == pytest.approx(live[:batch], abs=4e-5)
    assert policy(obs[7]) == pytest.approx(live[7], abs=4e-5)
    assert b"lit_rl/" not in Path("policy.onnx").read_bytes()  # no paths of this machine
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    if kind == "naf":
        assert abs(live).max() <= 2
        assert metadata["observation_names"] == ["obs_0", "obs_1", "obs_2"]
        seen = agent.storage.observations(np.arange(100), "next_obs")
        assert metadata["observation_high"] == seen.amax(0).tolist()
    if kind == "image":
        assert set(live) <= set(metadata["actions"]) == {0, 2, 3}


@pytest.mark.parametrize(("kind", "readings"), [("naf", 3), ("vector", 4)])
def test_an_exported_policy_says_which_readings_are_not_valid(kind, readings):
    trained(kind)
    export("agent.ckpt", "policy.onnx")
    obs = np.zeros((5, readings), np.float32)
    obs[:, 1] = 0.1, np.nan, np.inf, -np.inf, 3e38
    session = onnxruntime.InferenceSession("policy.onnx")
    action, valid = session.run(["action", "valid"], {"observation": obs})
    assert valid.tolist() == [True, False, False, False, False]
    assert (abs(action) <= 2).all()


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"obs_0": 1, "obs_2": 0}, "no reading named 'obs_1'"),
        ({"obs_0": 1, "obs_1": math.nan, "obs_2": 0}, "'obs_1' is nan"),
        ({"obs_0": 1, "obs_1": None, "obs_2": 0}, "'obs_1' is nan"),
        ({"obs_0": 1, "obs_1": "off", "obs_2": 0}, "'obs_1' is 'off'"),
        ([[0, 0, 0], [0, 0, math.inf]], "'obs_2' is inf"),
        ([0, 0], r"shape \(2,\); this policy takes \(3,\)"),
    ],
)
def test_a_bad_reading_is_refused_by_name(observation, message):
    trained("naf")
    with pytest.raises(UserError, match=message):
        load_policy("agent.ckpt")(observation)


def test_named_readings_may_come_in_any_order_and_with_others():
    trained("naf")
    policy = load_policy("agent.ckpt")
    assert policy({"obs_2": 3, "clock": "noon", "obs_0": 1, "obs_1": 0}) == policy([1, 0, 3])


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("damage", ["cut", "foreign", "pickle", "zipped pickle", "newer"])
def test_a_bad_checkpoint_is_refused_by_name(damage):
    trained("naf")
    whole, bad = Path("agent.ckpt"), Path("bad.ckpt")
    {
        "cut": lambda: bad.write_bytes(whole.read_bytes()[:5000]),
        "foreign": lambda: torch.save({"state_dict": {}}, bad),
        "pickle": lambda: bad.write_bytes(pickle.dumps(Trap())),
        "zipped pickle": lambda: torch.save({"lit_rl_format": 1, "agent": Trap()}, bad),
        "newer": lambda: torch.save(torch.load(whole) | {"lit_rl_format": 99}, bad),
    }[damage]()
    with pytest.raises(UserError, match=r"bad\.ckpt (is|has format version 99)"):
        load_policy(bad)
    assert not Path("sprung").exists()
