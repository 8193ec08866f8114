"""Environments that may be machines, and that misbehave."""

import json
import signal
import sys
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest

from lit_rl import DQN, NAF
from lit_rl.errors import UserError
from lit_rl.workflows.evaluate import evaluate
from tests.driving import MACHINE, finish, fit, refusal, rows, saved, train
from tests.forking import Forked
from tests.toys import Machine


class Faulty(Machine):
    """Does one wrong thing, at step `at`."""

    def __init__(self, does, at=255):
        super().__init__()
        self.does, self.at = does, at

    def step(self, action):
        obs, reward, *rest = super().step(action)
        match self.does if self.steps == self.at else None:
            case "spike":
                obs = np.float32([3e38])
            case "reward":
                reward = 1e30
            case "large reward":
                reward = 1e20
            case "wide":
                obs = np.zeros(2, np.float32)
            case "two rewards":
                reward = np.zeros(2)
            case "boxed reward":
                reward = np.array([-100.0])
            case "exit":
                sys.exit(0)
            case "hang":
                Path("hanging").touch()
                time.sleep(600)
        return obs, reward, *rest

    def close(self):
        Path("closed").touch()


class Slow(Machine):
    """Waits for its next reading, and notes how many updates came between that and the action."""

    agent = None
    delays: ClassVar[list] = []

    def step(self, action):
        if self.steps % 10:
            Slow.delays.append(Slow.agent.updates - self.updates_at_reading)
        time.sleep(0.05)
        self.updates_at_reading = Slow.agent.updates
        return super().step(action)


gym.register("Faulty-v0", Faulty, max_episode_steps=10)
gym.register("Slow-v0", Slow, max_episode_steps=10)
FAULTY = f"{MACHINE} --env.id {__name__}:Faulty-v0 --folder run --stop.steps 300 --env.kwargs.does"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("spike", "gave 3e+38 in observation [0]"),
        ("reward", "gave the reward 1e+30"),
        ("wide", "its shape is (2,), not (1,)"),
        ("'two rewards'", "a reward of shape (2,), not ()"),
        ("exit", "The environment called sys.exit(0)"),
    ],
)
def test_a_fault_is_named_and_the_run_resumes(fault, message, capsys):
    assert message in refusal(capsys, f"fit {FAULTY} {fault}")
    assert Path("closed").exists()
    assert saved(Path("run"))["training"]["updates"] >= 54
    assert saved(fit("--ckpt_path run"))["steps"] == 300


def test_a_huge_reward_is_survived_and_named(caplog):
    state = saved(fit(f"{FAULTY} 'large reward' --stop.steps 400"))
    moments = state["optimizer_states"][0]["state"].values()
    assert all(own["exp_avg_sq"].isfinite().all() for own in moments)
    assert "the reward 1e+20 dwarfs" in caplog.text


def test_a_reward_in_an_array_is_taken_as_gymnasium_takes_it():
    run = fit(f"{FAULTY} 'boxed reward' --env.kwargs.at 3 --stop.steps 10")
    assert -120 < rows(run)[0]["return"] < -100


@pytest.mark.parametrize("simulated", ["false", "true"])
def test_sigterm_ends_an_environment_that_hangs(simulated):
    process = Forked(f"fit {FAULTY} hang --env.simulated {simulated}")
    while not Path("hanging").exists() and process.returncode is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGTERM)
    _, said = finish(process, 1, timeout=30)
    assert "still busy 5 s after SIGTERM" in said
    assert Path("closed").exists()
    assert saved(Path("run"))["training"]["updates"] >= 54


@pytest.mark.parametrize("asks", ["--evaluation.every 10", "--stop.confirm true"])
def test_a_machine_gets_no_second_copy(asks, caplog):
    Machine.opened = 0
    run = fit(f"{MACHINE} {asks} --stop.mean_return -100 --stop.steps 300")
    assert (Machine.opened, rows(run, "evaluations"), saved(run)["steps"]) == (1, [], 200)
    assert "set --env.simulated true" in caplog.text


def test_a_machine_gets_its_action_before_any_update():
    Slow.agent = NAF(f"{__name__}:Slow-v0", learning_starts=5, batch_size=4, hidden=[4])
    train(Slow.agent, 18)  # too few updates for a trace, whose making takes longer than a step
    assert Slow.agent.updates == 13
    assert np.median(Slow.delays[5:]) == 0


def test_a_failed_evaluation_loses_neither_rows_nor_the_run(monkeypatch, capsys):
    monkeypatch.setattr(Machine, "opened", 0)
    monkeypatch.setattr(Machine, "reset", _only_the_first(Machine.reset))
    command = f"{MACHINE} --env.simulated true --evaluation.every 30 --stop.steps 50 --folder run"
    assert "the licence is in use" in refusal(capsys, f"fit {command}")
    assert [row["steps"] for row in rows(Path("run"))] == [10, 20, 30]
    assert saved(Path("run"))["steps"] == 30


def _only_the_first(reset):
    def limited(self, **options):
        if Machine.opened > 1:
            raise RuntimeError("the licence is in use")
        return reset(self, **options)

    return limited


def test_a_bug_in_the_agent_is_not_blamed_on_the_environment():
    class Buggy(DQN):
        def explore(self, obs):
            return obs[5], 0

    with pytest.raises(UserError, match="The agent Buggy failed with IndexError"):
        train(Buggy("CartPole-v1"), 5)


def test_a_task_that_never_ends_is_scored_over_windows():
    endless = "--model DQN --env.id tests.toys:Endless-v0 --env.simulated true"
    run = fit(f"{endless} --env.window 40 --evaluation.every 100 --stop.steps 100")
    assert [(row["steps"], row["return"]) for row in rows(run)] == [(40, 40), (80, 40)]
    assert rows(run, "evaluations") == [{"steps": 100, "mean_return": 40}]
    stored = saved(run)["training"]["first_rank"]["collector"]
    assert stored["obs"].tolist() == [[100]]  # a window does not restart the environment


def test_it_needs_no_setting_for_that():
    run = fit(
        "--model DQN --env.id tests.toys:Endless-v0 --env.simulated true --stop.steps 1000 "
        "--evaluation.every 1000 --evaluation.episodes 1"
    )
    assert rows(run, "evaluations") == [{"steps": 1000, "mean_return": 10_000}]
    assert json.loads((run / "summary.json").read_text())["mean_return"] == 1000


def test_a_policy_that_never_serves_ends_its_game_of_breakout(monkeypatch):
    run = fit("--config dqn_weighted_atari --env.num_envs 1 --stop.steps 1")
    ticks = []

    def idle(self, obs):
        ticks.append(1)
        assert len(ticks) < 3000  # a game's limit is 27,000
        return np.zeros(len(obs), int)

    monkeypatch.setattr("lit_rl.policy.loading.Policy.act", idle)
    assert evaluate(run, episodes=1).returns[0] < 10
