import numpy as np
import pytest

from lit_rl.experience.exploration import RandomActions

GREEDY = -1


def test_epsilon_is_the_share_of_random_actions():
    random, rng = RandomActions(1000, 4), np.random.default_rng(0)
    actions = np.array([random.mix(GREEDY, 0.2, 1, rng) for _ in range(50)])
    assert np.bincount(actions.ravel() + 1) / actions.size == pytest.approx(
        [0.8] + [0.05] * 4, abs=0.01
    )


def test_a_random_action_is_held_for_n_steps_with_a_chance_of_one_over_n_squared():
    random, rng = RandomActions(50_000, 4), np.random.default_rng(0)
    first = random.mix(GREEDY, 1, 3, rng)
    still_held = [(random.mix(GREEDY, 0, 3, rng) == first).mean() for _ in range(3)]
    one = 6 / np.pi**2
    assert still_held == pytest.approx([1 - one, 1 - one - one / 4, 0], abs=0.01)
