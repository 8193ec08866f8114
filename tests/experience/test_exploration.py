import numpy as np
import pytest

from lit_rl.envs.interface import Interface
from lit_rl.experience.exploration import RandomActions


def choosing(envs, longest):
    """Among four actions, with Q-values whose best is a fifth, so that it can be told apart."""
    random = RandomActions(Interface((1,), choices=[0, 1, 2, 3]), envs, longest)
    random.rng = np.random.default_rng(0)
    return lambda epsilon: random(np.tile(np.arange(5), (envs, 1)), epsilon)


def test_epsilon_is_the_share_of_random_actions():
    choose = choosing(1000, 1)
    actions = np.array([choose(0.2) for _ in range(50)])
    shares = np.bincount(actions.ravel()) / actions.size
    assert shares == pytest.approx([0.05] * 4 + [0.8], abs=0.01)


def test_a_random_action_is_held_for_n_steps_with_a_chance_of_one_over_n_squared():
    choose = choosing(50_000, 3)
    first = choose(1)
    still_held = [(choose(0) == first).mean() for _ in range(3)]
    one = 6 / np.pi**2
    assert still_held == pytest.approx([1 - one, 1 - one - one / 4, 0], abs=0.01)
