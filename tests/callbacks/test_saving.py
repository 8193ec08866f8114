import json
import resource
import signal
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing import plugin_event_accumulator
from torch.utils.tensorboard import SummaryWriter

from lit_rl import DQN, load_policy
from lit_rl.callbacks.base import BurstCallback
from lit_rl.errors import UserError
from lit_rl.experience.rollouts import Played
from tests.driving import CARTPOLE, MACHINE, curves, finish, fit, moved, rows, saved
from tests.forking import Forked
from tests.toys import Machine

PONG = (
    "--config dqn_weighted_pong_fast --env.num_envs 2 --model.learning_starts 100 "
    "--model.replay_size 300 --model.target_sync 90 --model.epsilon_steps 200 "
    "--env.kwargs.max_num_frames_per_episode 330 --env.kwargs.repeat_action_probability 0.25"
)
FUTURE = f"{PONG} --model.predict future --model.trunk_gradient 1 --model.atoms 11 --model.shift 1"
TD3 = (
    "--config td3_mujoco --env.id Pendulum-v1 --model.hidden [16] --model.learning_starts 410 "
    "--model.updates_per_step 0.5 --model.replay_size 1000"
)


def assert_same_run(a, b):
    assert moved(saved(a)["state_dict"], saved(b)["state_dict"]) == set()
    assert moved(saved(a, "best")["state_dict"], saved(b, "best")["state_dict"]) == set()
    assert rows(a) == rows(b) != []
    assert rows(a, "evaluations") == rows(b, "evaluations")
    unclocked = [{k: v for k, v in curves(run).items() if "speed" not in k} for run in (a, b)]
    assert unclocked[0] == unclocked[1]


@pytest.mark.parametrize(
    "config", [CARTPOLE, PONG, FUTURE, TD3], ids=["pole", "pong", "future", "td3"]
)
def test_a_resumed_run_equals_an_unbroken_one(config, monkeypatch, caplog):
    monkeypatch.setattr("lit_rl.envs.snapshot.RESEED_AFTER", 100)
    whole, halves = fit(f"{config} --stop.steps 1000"), fit(f"{config} --stop.steps 500")
    assert fit(f"--ckpt_path {halves}/checkpoints/last.ckpt --stop.steps 1000") == halves
    assert_same_run(whole, halves)
    assert "cannot be restored" not in caplog.text


class Interrupt(BurstCallback):
    at, kind = None, signal.SIGINT

    def after_burst(self, agent, burst):
        if Interrupt.at and agent.updates >= Interrupt.at:
            Interrupt.at = None
            signal.raise_signal(self.kind)


@pytest.mark.parametrize("method", ["C", "E"])
def test_ctrl_c_in_each_phase_changes_nothing(method, half_log, heard_signals):
    config = (
        f"{MACHINE} --env.simulated true --model.noise ou --model.learning_starts 10 "
        f"--pretrain.log {half_log} --pretrain.method {method} --pretrain.updates 300 "
        "--evaluation.every 50 --evaluation.episodes 2 --stop.steps 150 "
        f"--trainer.callbacks+={__name__}.Interrupt"
    )
    whole = fit(config)
    Interrupt.at = 250
    broken, stopped_at = fit(config), []
    for Interrupt.at in (550, 600, 680, None):
        summary = json.loads((broken / "summary.json").read_text())
        stopped_at.append((summary["status"], summary["updates"]))
        fit(f"--ckpt_path {broken}")
    assert stopped_at == [("interrupted", updates) for updates in (250, 550, 600, 680)]
    assert_same_run(whole, broken)
    assert curves(whole / "pretraining") == curves(broken / "pretraining")


def test_a_closed_terminal_saves_the_run_unless_it_is_under_nohup(heard_signals, monkeypatch):
    monkeypatch.setattr(Interrupt, "kind", signal.SIGHUP)
    config = f"{MACHINE} --stop.steps 1500 --trainer.callbacks+={__name__}.Interrupt"
    Interrupt.at = 1
    assert 200 < saved(fit(config))["steps"] < 1500
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    Interrupt.at = 1
    assert saved(fit(config))["steps"] == 1500


def wait_for_episodes(run, count):
    for _ in range(1200):
        if (run / "episodes.csv").exists() and (run / "episodes.csv").read_text().count(
            "\n"
        ) > count:
            return
        time.sleep(0.05)
    raise TimeoutError


@pytest.mark.parametrize(("kind", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_killed_run_resumes_with_no_row_repeated_or_missing(kind, code):
    run = Path("run")
    process = Forked(f"fit {CARTPOLE} --stop.steps 2400 --folder run --saving.every_seconds 0.2")
    wait_for_episodes(run, 35)
    with pytest.raises(UserError, match="Another process is still training in run"):
        process.send_signal(signal.SIGSTOP) or fit("--ckpt_path run")
    process.send_signal(kind)
    process.send_signal(signal.SIGCONT)
    finish(process, code)
    assert saved(run)["steps"] < 2400
    assert_same_run(fit("--ckpt_path run"), fit(f"{CARTPOLE} --stop.steps 2400"))


def test_a_finished_run_takes_no_further_step():
    run = fit(f"{CARTPOLE} --stop.steps 100")
    assert saved(fit(f"--ckpt_path {run}"))["steps"] == 100


@pytest.mark.parametrize(
    "change", ["model.lr 0.5", "seed_everything 9", "env.kwargs.sutton_barto_reward true"]
)
def test_a_changed_setting_is_refused_on_resume(change):
    run = fit(f"{CARTPOLE} --stop.steps 8")
    with pytest.raises(UserError, match=f"{change.split()[0]} is .* being resumed has"):
        fit(f"--ckpt_path {run} --{change}")


def test_an_endless_environment_may_be_given_a_time_limit_on_resume_but_not_another():
    run = fit("--model DQN --env.id tests.toys:Endless-v0 --stop.steps 10")
    assert not rows(run)
    fit(f"--ckpt_path {run} --stop.steps 20 --env.kwargs.max_episode_steps 5")
    assert [row["length"] for row in rows(run)] == [5, 5]
    with pytest.raises(UserError, match="max_episode_steps is 6"):
        fit(f"--ckpt_path {run} --env.kwargs.max_episode_steps 6")


def test_a_failed_save_shows_and_spares_the_earlier_checkpoint():
    run = fit(f"{CARTPOLE} --stop.steps 400")
    last = run / "checkpoints" / "last.ckpt"
    before = last.read_bytes()

    fill_the_disk = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (len(before) - 1000,) * 2)
    _, err = finish(Forked(f"fit --ckpt_path {run} --stop.steps 600", fill_the_disk), 1)
    assert "last.ckpt could not be saved: [Errno 27] File too large" in err
    assert "Traceback" not in err
    assert last.read_bytes() == before
    assert sorted(file.name for file in last.parent.iterdir()) == ["best.ckpt", "last.ckpt"]


def test_best_is_the_highest_evaluation_and_holds_no_replay(monkeypatch):
    scores = iter([1, 9, 2])
    monkeypatch.setattr("lit_rl.callbacks.evaluation.play", lambda *_: [Played(next(scores), [])])
    run = fit(f"{MACHINE} --env.simulated true --evaluation.every 10 --stop.steps 30")
    assert [tuple(row.values()) for row in rows(run, "evaluations")] == [(10, 1), (20, 9), (30, 2)]
    assert saved(run, "best")["steps"] == 20
    assert "training" not in saved(run, "best")


def test_best_goes_on_changing_when_evaluations_are_turned_off(monkeypatch):
    monkeypatch.setattr("lit_rl.callbacks.evaluation.play", lambda *_: [Played(9, [])])
    run = fit(f"{MACHINE} --env.simulated true --evaluation.every 10 --stop.steps 10")
    fit(f"--ckpt_path {run} --evaluation.every 0 --stop.steps 300")
    assert saved(run, "best")["steps"] >= 200
    assert saved(run, "best_evaluated_10")["steps"] == 10


def test_tensorboard_drops_what_came_after_the_checkpoint():
    run = fit(f"{MACHINE} --stop.steps 20")
    with SummaryWriter(run) as writer:  # as a run does that goes on, and is then killed
        writer.add_scalar("episode/return", 99, 30)
    fit(f"--ckpt_path {run} --stop.steps 30")
    events = plugin_event_accumulator.EventAccumulator(str(run), {"tensors": 0}).Reload()
    assert [event.step for event in events.Tensors("episode/return")] == [10, 20, 30]


class Scheduled(DQN):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 10, 0.5)]


def test_a_scheduler_is_stepped_and_resumes():
    run = fit(
        f"--model {__name__}.Scheduled --env.id CartPole-v1 --model.learning_starts 10 "
        "--stop.steps 25"
    )
    fit(f"--ckpt_path {run} --stop.steps 42")
    assert saved(run)["optimizer_states"][0]["param_groups"][0]["lr"] == 0.001 / 2**3


def test_without_evaluations_best_goes_by_the_last_twenty_episodes():
    run = fit(f"{MACHINE} --model.learning_starts 9999 --stop.steps 600")
    means = np.convolve([row["return"] for row in rows(run)], np.ones(20) / 20, "valid")
    assert saved(run, "best")["steps"] == 200 + 10 * means.argmax()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("crash", r"ConnectionError: the cable came out \(.*toys.py"),
        ("nan", r"nan in observation \[0\]"),
    ],
)
def test_a_broken_machine_keeps_what_was_learned(fault, message):
    Machine.actions.clear()
    with pytest.raises(UserError, match=message):
        fit(
            f"{MACHINE} --env.kwargs '{{breaks_at: 255, fault: {fault}}}' "
            "--folder run --stop.steps 300"
        )
    assert len(Machine.actions) == 255
    assert np.isfinite(Machine.actions).all()
    assert saved(Path("run"))["training"]["updates"] >= 54
    assert saved(fit("--ckpt_path run"))["steps"] == 300


class Poison(BurstCallback):
    def before_burst(self, agent, burst):
        if agent.steps >= 240:
            for weight in agent.parameters():
                torch.nn.init.constant_(weight, torch.nan)


@pytest.mark.parametrize("config", [MACHINE, CARTPOLE], ids=["naf", "dqn"])
def test_a_nan_from_the_network_stops_the_run_and_is_never_saved(config):
    Machine.actions.clear()
    with pytest.raises(UserError, match="no longer finite"):
        fit(
            f"{config} --folder run --saving.every_seconds 1e-6 "
            f"--trainer.callbacks+={__name__}.Poison"
        )
    assert np.isfinite(Machine.actions).all()
    assert saved(Path("run"))["steps"] >= 240
    assert all(
        w.isfinite().all() for w in load_policy("run/checkpoints/last.ckpt").network.parameters()
    )
