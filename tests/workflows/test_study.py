import json
import os
import signal
import time
from pathlib import Path

import pytest

from lit_rl.errors import UserError
from lit_rl.workflows.config_files import CONFIGS
from lit_rl.workflows.settings import Settings
from lit_rl.workflows.studies import processes
from lit_rl.workflows.studies.jobs import make_job
from lit_rl.workflows.studies.plan import read_plan
from lit_rl.workflows.study import study
from tests.driving import ROOT, finish, start

STUDY = """
first:
  operator: {fit: {model: NAF, env.id: tests.toys:Machine-v0, stop.steps: 1}}
  log: {collect: {run: $operator, records: 100}}
base: naf_pendulum
set:
  env.id: tests.toys:Machine-v0
  pretrain: {log: $log, updates: 5}
  stop.steps: 50
grid: {model.lr: [0.001, RATE]}
seeds: [7]
"""


def test_a_study_goes_past_a_failure_and_redoes_only_what_changed(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("s.yaml").write_text(STUDY.replace("RATE", "-1"))
    result = study("s.yaml", "out")
    assert list(result.failed.values()) == ["model.lr is -1.0, but must be above 0."]
    assert "1 failed" in Path(result.report).read_text()
    Path("s.yaml").write_text(STUDY.replace("RATE", "0.01"))
    result = study("s.yaml", "out")
    assert (result.runs, result.skipped, result.failed) == (2, 1, {})
    assert "lr=-1" not in Path("out/results.csv").read_text()


def test_a_killed_study_keeps_its_finished_runs():
    brief = "{stop.steps: 1500, evaluation.every: 0}"
    Path("s.yaml").write_text(f"{{base: dqn_weighted_cartpole, set: {brief}, seeds: 2}}")
    process = start("study --config s.yaml --out out --workers 1", start_new_session=True)
    for _ in range(1200):
        if len(list(Path("out").rglob("last.ckpt"))) == 2:
            break
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, -9)
    result = json.loads(finish(start("study --config s.yaml --out out --json"))[0])
    assert (result["runs"], result["skipped"], result["failed"]) == (2, 1, {})


def test_a_changed_config_or_log_is_another_run(half_log):
    def folder(config, log):
        Path("base.yaml").write_text(config)
        options = {"config": "base.yaml", "pretrain.log": str(log)}
        return make_job("fit", options, "x", Path("runs"), {}, Path()).folder

    Path("other.csv").write_text(half_log.read_text().rsplit("\n", 2)[0])
    same = folder("stop: {steps: 1}", half_log)
    assert folder("stop:\n  steps: 1  # a comment", half_log) == same
    assert folder("stop: {steps: 2}", half_log) != same
    assert folder("stop: {steps: 1}", "other.csv") != same


def test_a_study_runs_again_when_the_users_code_has_changed():
    Path("s.yaml").write_text(
        "{set: {model: mine.Mine, env.id: CartPole-v1, stop.steps: 30}, seeds: 1}"
    )
    Path("mine.py").write_text("import lit_rl, helper\nclass Mine(lit_rl.DQN): pass")
    skipped = []
    for helper in ("RATE = 1", "RATE = 1", "RATE = 20"):
        Path("helper.py").write_text(helper)
        result = json.loads(finish(start("study --config s.yaml --out out --json"))[0])
        skipped.append(result["skipped"])
    assert skipped == [0, 1, 0]


def test_each_worker_has_another_gpu_first(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5,7")
    processes.take_turn_on_gpus(place=4, gpus=3)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "5,7,2"


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("tutorial", 8),
        ("pong_samplers", 15),
        ("pretraining", 320),
        ("breakout_samplers", 15),
        ("mountain_car_samplers", 30),
    ],
)
def test_shipped_studies_hold_valid_settings(name, runs):
    plan = read_plan(CONFIGS / "studies" / f"{name}.yaml")
    settings, made = plan.settings(), {step: Path("first", step) for step in plan.first}
    assert len(settings) * len(plan.seeds) == runs
    for label, options in (*settings[:3], settings[-1]):
        Settings(make_job("fit", options, label, Path("runs"), made, Path()).arguments)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("base: naf_pendulum", "needs `seeds`"),
        ("{seeds: 1, grids: {}}", "unknown key 'grids'"),
        ("seeds: [1, 1]", "distinct"),
        ("{seeds: 1, base: nothing}", "nothing is neither"),
        ("{seeds: 1, grid: {model.lr: []}}", "number of runs is 0"),
        ("{seeds: 1, set: {pretrain.log: $log}}", "no earlier step"),
        ("{seeds: 1, first: {log: rm}}", "first.log"),
    ],
)
def test_a_bad_study_is_refused_before_anything_runs(text, cause):
    Path("s.yaml").write_text(text)
    with pytest.raises(UserError, match=cause):
        study("s.yaml", "out")
    assert not Path("out").exists()
