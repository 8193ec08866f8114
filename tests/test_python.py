"""Using it from Python, and under a Trainer of the user's own."""

from pathlib import Path

import gymnasium as gym
import pytest
from lightning.pytorch.callbacks import EarlyStopping

import lit_rl
from lit_rl import DQN, NAF, EnvConfig, load_policy
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.pretraining import Pretraining
from lit_rl.callbacks.records import Records
from lit_rl.callbacks.saving import Saver
from lit_rl.errors import UserError
from lit_rl.workflows.evaluate import evaluate
from tests.driving import finish, fit, moved, rows, saved, start, train
from tests.toys import Counter


def test_one_call_runs_a_config_and_gives_its_scores():
    settings = {"env.id": "tests.toys:Counter-v0", "env.simulated": True, "model.hidden": [4]}
    settings |= {"stop.steps": 24, "evaluation.every": 12}
    run = lit_rl.train("dqn_weighted_cartpole", settings)
    assert (run.returns, run.evaluations, run.best_score) == ([3] * 8, {12: 3, 24: 3}, 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Counter(4),
        lambda: lambda: Counter(4),
        lambda: EnvConfig(Counter, {"terminal_at": 4}),
    ],
    ids=["environment", "function", "class"],
)
def test_an_agent_takes_an_environment_or_a_factory(make):
    agent = train(DQN(make(), learning_starts=5), 12)
    assert (agent.statistics.recent, agent.updates) == ([4, 4, 4], 7)
    agent.trainer.save_checkpoint("own.ckpt")
    assert load_policy("own.ckpt")([1]) in (0, 1)
    with pytest.raises(UserError, match="given its environment from Python"):
        evaluate("own.ckpt")


def test_a_factory_of_simulators_is_copied_and_one_environment_is_not():
    agent = train(DQN(EnvConfig(lambda: Counter(4), num_envs=2, simulated=True)), 8, Evaluation(8))
    assert agent.trainer.callback_metrics["evaluation/mean_return"] == 4
    with pytest.raises(UserError, match="a function that makes one"):
        EnvConfig(Counter(), num_envs=2)


def test_an_environment_that_normalizes_itself_is_refused():
    with pytest.raises(UserError, match="NormalizeObservation keeps state"):
        train(DQN(gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))), 1)


def test_callbacks_work_in_any_order(half_log):
    for name, order in (("forwards", 1), ("backwards", -1)):
        callbacks = [Pretraining("E", half_log, updates=5), Evaluation(20, 1), Records(), Saver()]
        agent = NAF(EnvConfig("tests.toys:Machine-v0", simulated=True), learning_starts=5)
        train(agent, 40, *callbacks[::order], default_root_dir=name)
    first, second = Path("forwards"), Path("backwards")
    assert [row["steps"] for row in rows(second, "evaluations")] == [0, 20, 40]
    assert rows(first, "evaluations") == rows(second, "evaluations")
    assert not moved(saved(first, "best")["state_dict"], saved(second, "best")["state_dict"])


def test_early_stopping_on_training_returns_and_on_a_name_that_is_unknown():
    def stopped_at(monitor):
        agent = DQN("tests.toys:Counter-v0", learning_starts=990, updates_per_step=0.1)
        return train(agent, 9000, EarlyStopping(monitor, mode="max", patience=2)).steps

    assert stopped_at("episode/mean_return") == 3000
    with pytest.raises(UserError, match=r"monitor is 'val_loss', but must be one of .*loss/td"):
        stopped_at("val_loss")


def test_a_policy_is_loaded_played_and_exported_without_lightning():
    run = fit("--model WeightedDQN --env.id CartPole-v1 --stop.steps 1")
    script = f"""import sys, lit_rl.cli
print(lit_rl.load_policy('{run}')([0, 0, 0, 0]))
assert not lit_rl.cli.main(['evaluate', '{run}'])
assert not lit_rl.cli.main(['export', '{run}', '--out', 'p.onnx'])
assert 'lightning' not in sys.modules"""
    assert finish(start("", python=("-c", script)))[0].startswith("0\n")


def test_an_optimizer_is_named_by_its_path():
    plugin = "{class_path: torch.optim.SGD, init_args: {momentum: 0.5}}"
    run = fit(f"--model DQN --env.id CartPole-v1 --model.optimizer '{plugin}' --stop.steps 1")
    assert saved(run)["optimizer_states"][0]["param_groups"][0]["momentum"] == 0.5
