import gymnasium as gym
import numpy as np
import pytest

from lit_rl import load_policy, read_log
from lit_rl.errors import UserError
from lit_rl.workflows.collect import collect
from lit_rl.workflows.evaluate import evaluate
from tests.driving import MACHINE, fit, rows
from tests.toys import Machine


class Tripled(gym.RewardWrapper):
    def reward(self, reward):
        return 3 * reward


class Smoothed(gym.ObservationWrapper):
    """Forgets to forget at a reset."""

    mean = 0.0

    def observation(self, obs):
        self.mean = (self.mean + obs) / 2
        return self.mean


class Noisy(gym.ObservationWrapper):
    def observation(self, obs):
        return obs + np.random.normal()


def test_wrappers_apply_wherever_the_environment_is_opened():
    stack = "{class_path: FrameStackObservation, init_args: {stack_size: 2}}"
    run = fit(
        f"--model DQN --env.id tests.toys:Counter-v0 "
        f"--env.wrappers '[{__name__}.Tripled, {stack}]' "
        "--env.simulated true --evaluation.every 6 --stop.steps 6"
    )
    assert [row["return"] for row in rows(run)] == [9, 9]
    assert rows(run, "evaluations")[0]["mean_return"] == evaluate(run, 1).returns[0] == 9
    assert load_policy(run)([[0], [1]]) in (0, 1)
    collect(run, 3, "log.npz")
    assert read_log("log.npz").rewards.tolist() == [3, 3, 3]


@pytest.mark.parametrize("simulated", ["true", "false"])
def test_a_wrapper_that_remembers_earlier_episodes_is_refused(simulated):
    with pytest.raises(UserError, match="Smoothed keeps state"):
        fit(f"{MACHINE} --env.wrappers [{__name__}.Smoothed] --env.simulated {simulated}")


def test_trying_a_wrapper_does_not_touch_a_machine():
    Machine.actions.clear()
    fit(f"{MACHINE} --env.wrappers [{__name__}.Noisy,{__name__}.Tripled] --stop.steps 5")
    assert len(Machine.actions) == 5
