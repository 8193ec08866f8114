"""No agent's result depends on the units of rewards or readings."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import TransformObservation, TransformReward

from lit_rl import DQN, NAF, EnvConfig, WeightedDQN
from lit_rl.policy.loading import Policy
from tests.driving import train
from tests.toys import Machine


def in_units(task, reward=1.0, reading=1.0):
    env = TransformReward(gym.make(task), lambda r: r * reward)
    return TransformObservation(env, lambda obs: obs * np.float32(reading), env.observation_space)


class Late(Machine):
    """A second reading that stands still through the warm-up, and then is all that matters."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, unit):
        super().__init__()
        self.unit = unit

    def reset(self, **options):
        return self._show(super().reset(**options)[0]), {}

    def step(self, action):
        obs, *rest = super().step(action)
        return self._show(obs), *rest

    def _show(self, obs):
        return np.float32([self.steps % 2, obs[0] * self.unit * (self.steps > 150)])


gym.register("InUnits-v0", in_units)
gym.register("Late-v0", Late, max_episode_steps=10)


def converted(id, reward=1.0, reading=1.0):
    settings = {"task": id, "reward": reward, "reading": reading}
    return EnvConfig("InUnits-v0", settings, simulated=True)


@pytest.mark.parametrize(
    ("kind", "id", "settings"),
    [
        (DQN, "CartPole-v1", {}),
        (DQN, "Acrobot-v1", {"sampler": "td_error", "dueling": True}),
        (WeightedDQN, "CartPole-v1", {"td_share": 0.5}),
        (NAF, "Pendulum-v1", {}),
    ],
)
@pytest.mark.parametrize(("reward", "reading"), [(2.0**20, 2.0**-30), (2.0**-20, 2.0**30)])
def test_other_units_give_the_same_weights(kind, id, settings, reward, reading):
    """Powers of two round alike, so the runs stay together."""
    plain, other = (
        train(kind(converted(id, *units), learning_starts=100, **settings), 200)
        for units in ((1, 1), (reward, reading))
    )
    torch.testing.assert_close(other.trained, plain.trained, atol=1e-5, rtol=0)


@pytest.mark.parametrize("reward", [1e3, 1e7, 1e-7])
def test_dqn_learns_whatever_the_size_of_the_rewards(reward):
    env = converted("tests.toys:Match-v0", reward)
    agent = train(DQN(env, learning_starts=100, gamma=0.9, target_sync=50), 600)
    assert Policy(agent, agent.interface)(255 * np.eye(3)).tolist() == [5, 6, 7]
    _, best = agent.explore(np.float32([[255, 0, 0]]))
    assert reward < best.item() < 10 * reward  # shown in the user's units


@pytest.mark.parametrize("unit", [1e-5, 1e5])
def test_so_does_naf_from_a_reading_that_moves_only_after_the_warm_up(unit):
    env = EnvConfig("Late-v0", {"unit": unit}, simulated=True)
    agent = train(NAF(env, learning_starts=100, gamma=0, policy_tau=0.05), 1200)
    states = np.array([[0, -0.8], [0, 0.1], [0, 0.8]])
    assert Policy(agent, agent.interface)(states * unit).ravel() == pytest.approx(
        [-0.4, 0.05, 0.4], abs=0.1
    )


def test_nafs_value_does_not_drift_above_the_truth():
    """No reward on Pendulum is above 0, so no true value is."""
    settings = {"gamma": 0.95, "tau": 0.1, "noise_scale": 0.5, "average_policy": False}
    agent = train(NAF("Pendulum-v1", learning_starts=400, **settings), 4000)
    values = agent.critic.value(agent.scaler(agent.storage.observations(np.arange(4000))))
    assert values.max() < 0.15 * values.abs().mean()
