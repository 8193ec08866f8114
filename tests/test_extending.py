"""The code of docs/extending, in files of a user's own."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from lit_rl import load_policy
from lit_rl.experience.rollouts import Played
from lit_rl.workflows.evaluate import evaluate
from lit_rl.workflows.export import export
from tests.callbacks.test_saving import assert_same_run
from tests.driving import ROOT, curves, finish, fit, moved, saved, start
from tests.forking import on_two_ranks
from tests.workflows.test_ranks import DDP, DUMP, assert_equal_weights_from_different_experience

SHORT = "--model.learning_starts 100 --trainer.enable_progress_bar false"
TOY = "--env.id tests.toys:Machine-v0 --env.simulated true"
MATCH = "--env.id tests.toys:Match-v0 --model.gamma 0.5 --model.epsilon_steps 300 --stop.steps 500"


@pytest.fixture(autouse=True)
def _with_the_pages_files(_in_an_empty_folder, monkeypatch):
    for page in (ROOT / "docs/extending").iterdir():
        for text, name in re.findall(r"```\w+\n(# (\w+\.\w+).*?)```", page.read_text(), re.DOTALL):
            Path(name).write_text(text)
    monkeypatch.syspath_prepend(".")


def test_the_examples_are_short():
    limits = {"ddpg.py": 80, "fourier.py": 20, "fresh.py": 30, "steady.py": 25}
    assert all(Path(name).read_text().count("\n") < most for name, most in limits.items())


def test_a_subclass_adds_to_the_loss():
    run = fit(f"--model cautious.CautiousDQN --model.penalty 0.1 {SHORT} {MATCH}")
    assert saved(run)["hyper_parameters"]["penalty"] == 0.1
    assert evaluate(run, episodes=3).returns == [10] * 3


def test_the_agent_with_two_optimizers_learns_is_traced_and_exports():
    run = fit(
        f"--config ddpg.yaml {SHORT} {TOY} --model.gamma 0 --model.n_step 1 --stop.steps 1100 "
        f"--trainer.callbacks+=tests.driving.AllTraced"
    )
    counts = [own["state"][0]["step"].item() for own in saved(run)["optimizer_states"]]
    assert counts == [1000, 500]
    assert {"loss/critic", "loss/actor"} < set(curves(run))
    assert load_policy(run)([[-0.8], [0.6]]) == pytest.approx(np.array([[-0.4], [0.3]]), abs=0.1)
    assert export(run, "policy.onnx").metadata["action_high"] == [1]


@pytest.mark.parametrize(
    "plugin",
    [
        "--config fourier.yaml",
        "--config fresh.yaml",
        "--model DQN --model.exploration boltzmann.Boltzmann",
    ],
)
def test_a_dqn_learns_with_each_plugin(plugin):
    run = fit(f"{plugin} {SHORT} {MATCH} --trainer.callbacks+=tests.driving.AllTraced")
    assert evaluate(run, episodes=3).returns == [10] * 3
    without = fit(f"--model {saved(run)['agent']} {SHORT} {MATCH}")
    assert not torch.equal(*(saved(own)["state_dict"]["q.last.bias"] for own in (run, without)))


ALL_THREE = (
    "--config steady.yaml --pretrain.log LOG --pretrain.updates 30 "
    "--pretrain.phases '[{class_path: steady.SteadyClone}, {class_path: OfflineQ}]' "
    "--model.encoder fourier.Fourier --model.sampler fresh.LeastReplayed"
)


@pytest.mark.parametrize(
    "config",
    [
        "--config steady.yaml --pretrain.log LOG --pretrain.updates 30",
        "--config ddpg.yaml",
        ALL_THREE,
    ],
    ids=["phase", "agent", "all three"],
)
def test_each_resumes_exactly(config, half_log):
    command = f"{config.replace('LOG', str(half_log))} {SHORT} {TOY}"
    whole, halves = fit(f"{command} --stop.steps 200"), fit(f"{command} --stop.steps 151")
    halfway = saved(halves)["state_dict"]
    assert_same_run(whole, fit(f"--ckpt_path {halves} --stop.steps 200"))
    assert "critic" in moved(halfway, saved(whole)["state_dict"])


@pytest.mark.parametrize("config", ["--config ddpg.yaml", ALL_THREE], ids=["agent", "all three"])
def test_each_resumes_exactly_on_two_ranks(config, half_log):
    command = f"fit {config.replace('LOG', str(half_log))} {SHORT} {TOY} {DDP}"
    on_two_ranks(f"{command} {DUMP} --stop.steps 160 --folder whole")
    assert_equal_weights_from_different_experience()
    on_two_ranks(f"{command} --stop.steps 128 --folder halves")
    on_two_ranks("fit --ckpt_path halves --stop.steps 160")
    assert_same_run(Path("whole"), Path("halves"))


def test_a_received_encoder_is_not_imported():
    run = fit(f"--config fourier.yaml {SHORT} --stop.steps 1")
    Path("elsewhere").mkdir()
    Path("elsewhere/fourier.py").write_text("open('sprung', 'w')")
    _, said = finish(start(f"evaluate ../{run}", cwd="elsewhere"), 1)
    assert "--allow fourier" in said
    assert not Path("elsewhere/sprung").exists()


def test_early_stopping_and_checkpoints_go_by_evaluations(monkeypatch):
    scores = iter([1, 9, 2, 8, 3, 99])
    monkeypatch.setattr("lit_rl.callbacks.evaluation.play", lambda *_: [Played(next(scores), [])])
    run = fit(f"--config fourier.yaml --config patient.yaml {SHORT} --evaluation.every 110")
    assert saved(run)["steps"] == 550
    kept = [saved(run, path.stem)["steps"] for path in run.glob("checkpoints/epoch*")]
    assert sorted(kept) == [220, 440]
    (logged,) = Path("csv_logs").glob("*/version_0")
    assert "learning_starts: 100" in (logged / "hparams.yaml").read_text()
    assert "evaluation/mean_return" in (logged / "metrics.csv").read_text()
    assert (logged / "weights_550.png").exists()


def test_the_search_prunes():
    out, _ = finish(start("", python=["search.py"]))
    assert "PRUNED" in out
    assert "FAIL" not in out
