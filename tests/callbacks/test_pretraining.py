import logging
import shutil

import numpy as np
import polars as pl
import pytest
import torch

from lit_rl import NAF, load_policy
from lit_rl.agents.saved_state import policy_state
from lit_rl.callbacks.base import BurstCallback
from lit_rl.callbacks.phases import Clone, OfflineQ
from lit_rl.callbacks.pretraining import Pretraining
from lit_rl.errors import UserError
from lit_rl.logs import write_log
from lit_rl.workflows.evaluate import evaluate, evaluate_on_log
from tests.callbacks.test_saving import assert_same_run
from tests.driving import MACHINE, curves, fit, moved, refusal, rows, saved, train
from tests.toys import Machine

MU, CRITIC = {"mu", "mu_target"}, {"critic", "critic_target"}
STATES = np.linspace(-0.9, 0.9, 7)[:, None]
QUICK = "--pretrain.method E --pretrain.updates 5"


class Stages(BurstCallback):
    """The weights at the start, after each phase, and at the end."""

    def __init__(self):
        self.weights, self.stage = [], "start"

    def before_burst(self, agent, burst):
        stage = agent.stage.name
        if stage != self.stage:
            self.stage = stage
            self.on_train_end(None, agent)

    def on_train_end(self, trainer, agent):
        self.weights.append(policy_state(agent)["state_dict"])


def stages(log, **settings):
    watcher = Stages()
    agent = NAF("tests.toys:Machine-v0", learning_starts=5)
    train(agent, 20, Pretraining(log=log, updates=30, **settings), watcher)
    return watcher.weights


@pytest.mark.parametrize(
    ("method", "phases"),
    [
        ("A", [MU]),
        ("B", [MU | CRITIC]),
        ("C", [MU, MU | CRITIC]),
        ("D", [MU, CRITIC]),
        ("E", [MU, MU | CRITIC]),
    ],
)
def test_each_phase_moves_only_its_own_networks_and_online_moves_all(half_log, method, phases):
    weights = stages(half_log, method=method)
    assert list(map(moved, weights, weights[1:], strict=False)) == [*phases, MU | CRITIC]


def test_c_is_a_and_then_b(half_log):
    a, c = stages(half_log, method="A"), stages(half_log, method="C")
    composed = stages(half_log, phases=[Clone(), OfflineQ()])
    assert moved(a[1], c[1]) == moved(composed[2], c[2]) == set()
    assert torch.equal(c[1]["mu.hidden.0.weight"], c[1]["mu_target.hidden.0.weight"])


def test_momentum_does_not_move_a_head_that_is_frozen_later(half_log):
    weights = stages(half_log, phases=[OfflineQ(), Clone(), OfflineQ(freeze_policy=True)])
    assert list(map(moved, weights[1:3], weights[2:], strict=False)) == [MU, CRITIC]


def test_phases_of_ones_own_come_from_the_config(half_log):
    phases = "[{class_path: Clone, init_args: {updates: 300}}, {class_path: OfflineQ}]"
    run = fit(
        f"--config naf_offline --pretrain.log {half_log} --pretrain.updates 20 "
        f"--pretrain.phases '{phases}'"
    )
    drawn = curves(run / "pretraining")
    assert [step for step, _ in drawn["1. Clone/held_out/action_error"]] == [250, 300]
    assert [step for step, _ in drawn["2. OfflineQ/loss/td"]] == [320]


@pytest.fixture(scope="module")
def offline_run(half_log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("offline")
    return fit(
        f"--config naf_offline --pretrain.log {half_log} --pretrain.updates 800 --folder {folder} "
        "--pretrain.method E"
    )


def test_cloning_recovers_the_operator(offline_run, half_log):
    assert load_policy(offline_run)(STATES) == pytest.approx(0.5 * STATES, abs=0.02)
    verdict = evaluate_on_log(offline_run, half_log).as_dict()
    assert verdict["imitation"] == "better than the baselines"


def test_an_untrained_policy_does_not_pass(half_log):
    run = fit(f"--config naf_offline --pretrain.log {half_log} {QUICK} --pretrain.updates 0")
    assert evaluate_on_log(run, half_log).as_dict()["imitation"] != "better than the baselines"


def test_an_offline_policy_goes_online_unchanged_and_under_method_e(offline_run):
    # The log's actions reach ±0.5 and the machine's ±1, so μ has to change its units.
    run = fit(f"{MACHINE} --init_from {offline_run} --stop.steps 50")
    assert load_policy(run)(STATES) == pytest.approx(load_policy(offline_run)(STATES), abs=1e-6)
    assert min(row["return"] for row in rows(run)) > -1.5  # noise costs 0.8, and chance 2.5 or more
    assert saved(run)["callbacks"]["Pretraining"]["plan"][0] == "E"


def test_the_users_keys_win_over_those_of_the_run_it_starts_from(offline_run):
    run = fit(
        f"{MACHINE} --init_from {offline_run} --pretrain.updates 7 --pretrain.records 500 "
        "--stop.steps 1"
    )
    assert saved(run)["training"]["updates"] == 7 + 7
    assert saved(run)["history"]["log"][1] == 500


def test_an_automatic_reward_scale_is_fitted_again_to_the_next_runs_rewards(offline_run):
    run = fit(
        f"--init_from {offline_run} --pretrain.method none --env.id tests.toys:Machine-v0 "
        "--stop.steps 1010"
    )
    assert saved(run)["hyper_parameters"]["reward_scale"] is None
    logged, live = (saved(own)["state_dict"]["units.factor"] for own in (offline_run, run))
    assert logged == pytest.approx(3**0.5 / 0.1, rel=0.05)  # rewards are even from −0.1 to 0
    assert live == pytest.approx(1 / 0.4, rel=0.1)  # they are the noise


def test_a_policy_is_not_started_from_with_other_scaling(capsys):
    image = "--model DQN --env.id tests.toys:Match-v0 --env.kwargs.image true --stop.steps 1"
    run = fit(f"{image} --model.subtract_background true")
    said = refusal(capsys, f"fit --init_from {run} --model.subtract_background false {image}")
    assert "model.subtract_background is False, but must be True" in said


def test_a_log_without_rewards_is_cloned_and_can_then_go_online(half_log):
    pl.read_csv(half_log).drop("reward").write_csv("plain.csv")
    run = fit("--config naf_offline --pretrain.log plain.csv --pretrain.updates 500")
    assert saved(run)["callbacks"]["Pretraining"]["plan"][0] == "A"
    online = fit(f"{MACHINE} --init_from {run} --stop.steps 500")
    assert min(evaluate(online, episodes=3).returns) > -0.4
    with pytest.raises(UserError, match="has no rewards"):
        fit("--config naf_offline --pretrain.log plain.csv --pretrain.method C")


def test_method_e_improves_on_a_weak_operator(half_log):
    pl.read_csv(half_log).with_columns(
        action_0=pl.lit(0.0) + 0.1 * pl.col("obs_0"), reward=-0.4 * pl.col("obs_0").abs()
    ).write_csv("weak.csv")
    run = fit(
        f"{MACHINE} --pretrain.log weak.csv --pretrain.updates 300 --model.gamma 0.5 "
        "--pretrain.method E "
        "--pretrain.settling_steps 500 --stop.steps 2500 --evaluation.every 2500 "
        "--env.simulated true"
    )
    handover, last = (row["mean_return"] for row in rows(run, "evaluations"))
    assert handover == pytest.approx(-2, abs=0.2)  # the operator's own level
    assert last > -0.8
    # Started again from there, it is not dragged back to the operator.
    again = fit(
        f"{MACHINE} --init_from {run} --stop.steps 800 --evaluation.every 800 --env.simulated true"
    )
    assert min(row["mean_return"] for row in rows(again, "evaluations")) > -0.8


def test_offline_method_e_prefers_the_better_of_an_operators_habits(half_log):
    action = pl.when(pl.col("episode") % 2 == 0).then(0.8).otherwise(-0.8)
    pl.read_csv(half_log).with_columns(action_0=action, reward=action).write_csv("habits.csv")
    command = "--config naf_offline --pretrain.log habits.csv --pretrain.updates 500"
    cloned, improved = (load_policy(fit(f"{command} --pretrain.method {m}"))(STATES) for m in "AE")
    assert cloned.mean() == pytest.approx(0, abs=0.15)
    assert improved.mean() == pytest.approx(0.8 * np.tanh(1), abs=0.15)


class Sabotage(BurstCallback):
    def after_burst(self, agent, burst):
        if burst.episodes and agent.statistics.count == 10:
            for mu in (agent.mu, agent.mu_target):
                mu.rescale(torch.tensor([-5.0]), torch.zeros(1))


@pytest.mark.parametrize("sabotaged", [False, True])
def test_method_e_turns_back_only_when_returns_fall(half_log, caplog, sabotaged):
    agent = NAF("tests.toys:Machine-v0", learning_starts=9999)  # so only turning back can mend it
    with caplog.at_level(logging.WARNING):
        train(agent, 250, Pretraining("E", half_log, updates=300), *[Sabotage()] * sabotaged)
    assert ("Going back to the best policy" in caplog.text) == sabotaged
    assert np.mean(agent.statistics.recent[-5:]) > -1.5  # sabotaged, it scores about −11


def test_a_real_machine_is_opened_once_and_every_step_is_counted(half_log):
    Machine.opened = 0
    Machine.actions.clear()
    run = fit(f"{MACHINE} --pretrain.log {half_log} {QUICK} --stop.steps 57")
    assert (Machine.opened, len(Machine.actions), rows(run, "evaluations")) == (1, 57, [])
    fit(f"--ckpt_path {run} --stop.steps 70")
    assert (Machine.opened, len(Machine.actions)) == (2, 70)  # no old action was repeated
    assert [row["steps"] for row in rows(run)] == [10, 20, 30, 40, 50, 67]


def test_a_log_that_has_changed_is_refused_on_resume(half_log):
    shutil.copy(half_log, "log.csv")
    run = fit(f"{MACHINE} --pretrain.log log.csv {QUICK} --stop.steps 5")
    pl.read_csv(half_log).with_columns(reward=pl.lit(1.0)).write_csv("log.csv")
    with pytest.raises(UserError, match="has changed since"):
        fit(f"--ckpt_path {run} --stop.steps 10")


def test_a_log_in_other_units_is_refused(half_log):
    pl.read_csv(half_log).with_columns(pl.col("action_0") * 100).write_csv("percent.csv")
    with pytest.raises(
        UserError, match=r'record 1, column "action_0": 13.69\d* is outside .* -1 to 1'
    ):
        fit(f"{MACHINE} --pretrain.log percent.csv")


@pytest.fixture(scope="module")
def match_log(tmp_path_factory):
    """An operator of `Match` who names the lit position, except that the third is always missed."""
    lit = np.random.default_rng(0).integers(3, size=1001)
    obs, named = np.float32(255 * np.eye(3)[lit]), lit[:-1] % 2
    path = tmp_path_factory.mktemp("logs") / "match.npz"
    write_log(
        path,
        episode=np.arange(1000) // 10,
        observations=obs[:-1],
        actions=5 + named[:, None],
        rewards=np.float32(named == lit[:-1]),
        terminated=np.zeros(1000, bool),
        truncated=np.arange(1000) % 10 == 9,
        next_observations=obs[1:],
    )
    return path


@pytest.mark.parametrize("model", ["DQN", "WeightedDQN"])
def test_a_dqn_starts_as_its_operator_and_then_does_better(model, match_log):
    command = f"--model {model} --pretrain.log {match_log} --pretrain.updates 100 --model.gamma 0.5"
    assert load_policy(fit(f"{command} --stop.steps 0"))(255 * np.eye(3)).tolist() == [5, 6, 5]
    online = (
        f"{command} --env.id tests.toys:Match-v0 --env.simulated true --model.learning_starts 10 "
        "--pretrain.settling_steps 200 --model.epsilon_end 0.2 --evaluation.every 400"
    )
    whole, halves = fit(f"{online} --stop.steps 800"), fit(f"{online} --stop.steps 130")
    scores = [row["mean_return"] for row in rows(whole, "evaluations")]
    assert scores[0] == pytest.approx(20 / 3, abs=1.5)
    assert (min(scores), scores[-1]) == (scores[0], 10)
    assert_same_run(whole, fit(f"--ckpt_path {halves} --stop.steps 800"))


def test_a_logged_action_that_the_agent_lacks_is_refused(match_log):
    with pytest.raises(UserError, match=r"action_0: \[6.0\] is not one of the agent's actions"):
        fit(
            f"--model DQN --env.id tests.toys:Match-v0 --env.actions [5,7] "
            f"--pretrain.log {match_log}"
        )
