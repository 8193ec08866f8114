import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from lit_rl import DQN, NAF, EnvConfig, load_policy
from lit_rl.errors import UserError
from lit_rl.workflows.evaluate import evaluate
from lit_rl.workflows.export import export
from tests.driving import fit, train
from tests.toys import LEVER

LEARN = "--model.gamma 0 --model.learning_starts 100 --model.epsilon_steps 300"
LEVERS = {
    "MultiDiscrete": spaces.MultiDiscrete([2, 3], start=[4, -1]),
    "MultiBinary": spaces.MultiBinary([1, 2]),
}


class Switches(gym.Env):
    """Shows the setting of each switch that it wants, and pays 1 if all are right."""

    observation_space = spaces.Box(-9, 9, (2,))

    def __init__(self, kind):
        self.action_space = LEVERS[kind]

    def reset(self, *, seed=None, options=None):
        self.action_space.seed(seed)
        return self._show(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float((action == self.wanted).all())
        return self._show(), reward, False, False, {}

    def _show(self):
        self.wanted = self.action_space.sample()
        return np.float32(self.wanted.ravel())


class Camera(gym.Env):
    """The right action takes both the side that is lit and a gauge in awkward units."""

    observation_space = spaces.Dict(
        gauge=spaces.Box(5000, 5001, (1,)), view=spaces.Box(0, 255, (6, 6, 3), np.uint8)
    )
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        reward = float(action == self.wanted)
        return self._show(), reward, False, False, {}

    def _show(self):
        self.wanted = self.np_random.integers(4)
        view = np.zeros((6, 6, 3), np.uint8)
        view[:, 5 * (self.wanted % 2)] = 255
        return {"gauge": np.float32([5000 + self.wanted // 2]), "view": view}


class Given(gym.Env):
    """Has the spaces it is given, and notes its actions."""

    def __init__(self, seen=LEVER, levers=LEVER, shows=None):
        self.observation_space, self.action_space, self.shows = seen, levers, shows
        self.actions = []

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample() if self.shows is None else self.shows, {}

    def step(self, action):
        self.actions.append(action.tolist())
        return self.reset()[0], 1.0, False, False, {}


for env in (Switches, Camera, Given):
    gym.register(f"{env.__name__}-v0", env, max_episode_steps=10)


def given(**settings):
    return EnvConfig("Given-v0", settings, simulated=True)


@pytest.mark.parametrize(
    ("kind", "shown", "wanted"),
    [("MultiDiscrete", [5, -1], [5, -1]), ("MultiBinary", [0, 1], [[0, 1]])],
)
def test_dqn_learns_to_set_several_switches(kind, shown, wanted):
    run = fit(
        f"--model DQN {LEARN} --env.id {__name__}:Switches-v0 --env.kwargs.kind {kind} "
        "--stop.steps 600"
    )
    assert evaluate(run, episodes=3).returns == [10] * 3
    assert load_policy(run)(shown).tolist() == wanted
    export(run, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert session.run(["action"], {"observation": np.float32([shown])})[0].tolist() == [wanted]


@pytest.mark.parametrize("model", ["DQN", "WeightedDQN"])
def test_an_image_and_readings_are_used_together(model):
    run = fit(
        f"--model {model} {LEARN} --model.hidden [32] --env.id {__name__}:Camera-v0 "
        "--stop.steps 600"
    )
    assert evaluate(run, episodes=3).returns == [10] * 3
    assert any(weight.ndim == 4 for weight in load_policy(run).network.parameters())


def test_a_lever_with_equal_bounds_stays_there():
    levers = spaces.Box(np.float32([3, -1]), np.float32([3, 1]))
    agent = train(NAF(given(levers=levers), learning_starts=10), 40)
    held, free = np.transpose(agent.envs.copies[0].unwrapped.actions)
    assert (set(held), len(set(free)), np.isfinite(free).all()) == ({3}, 40, True)


def test_a_whole_number_action_is_clipped_and_then_rounded():
    envs = given(levers=spaces.Box(0, 100, (4,), np.uint8)).open()
    envs.reset(np.zeros(1))
    envs.step(np.float32([[-3, 0.6, 99.4, 300]]))
    assert envs.copies[0].unwrapped.actions == [[0, 1, 99, 100]]


BYTES = spaces.Box(0, 255, (4, 4), np.uint8)
SWITCH = spaces.Discrete(2)


@pytest.mark.parametrize(
    ("agent", "settings", "cause"),
    [
        (DQN, {"seen": BYTES, "levers": SWITCH, "shows": np.full((4, 4), 0.5)}, "space Box.*0.5"),
        (
            DQN,
            {"seen": spaces.Dict(a=BYTES), "levers": SWITCH, "shows": {"a": np.full((4, 4), 0.5)}},
            "space Dict.*0.5",
        ),
        (DQN, {"levers": spaces.MultiBinary(13)}, "8,192 combinations"),
        (DQN, {"seen": spaces.Text(5), "levers": SWITCH}, "Text have no fixed size"),
        (NAF, {"levers": spaces.Box(-3e38, 3e38, (1,))}, "needs its real limits"),
        (NAF, {"levers": spaces.Dict(a=LEVER)}, "not Dict"),
        (NAF, {"seen": spaces.Dict(a=LEVER, b=BYTES)}, "gives images"),
    ],
)
def test_what_cannot_work_is_refused_by_name(agent, settings, cause):
    with pytest.raises(UserError, match=cause):
        train(agent(given(**settings)), 2)
