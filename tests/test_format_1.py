"""What version 0.1 saved must open in every later release. Never write these files again."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from lit_rl import load_policy
from lit_rl.workflows.evaluate import evaluate
from lit_rl.workflows.export import export
from tests.driving import fit, saved

FILES = Path(__file__).parent / "format_1"


def test_the_files_are_as_they_were_written():
    digests = {
        file.name: hashlib.sha256(file.read_bytes()).hexdigest()[:12] for file in FILES.iterdir()
    }
    assert digests == {
        "actions.json": "7bea7e64b123",
        "dqn.ckpt": "4fb125ad43b3",
        "first_dqn.ckpt": "fdc289b06bd3",  # from before random actions could be held
        "log.csv": "c56f622796fc",
        "naf.ckpt": "923b6bd39b29",
        "naf_best.ckpt": "7ece9fbe60cc",
        "weighted_dqn.ckpt": "7d51ee325023",
    }


@pytest.mark.parametrize("name", ["dqn", "weighted_dqn", "naf", "naf_best"])
def test_a_saved_policy_acts_as_it_did(name):
    then = json.loads((FILES / "actions.json").read_text())[name.removesuffix("_best")]
    actions = load_policy(FILES / f"{name}.ckpt")(then["observations"])
    assert actions == pytest.approx(np.array(then["actions"]), abs=1e-5)
    export(FILES / f"{name}.ckpt", "policy.onnx")
    given = {"observation": np.float32(then["observations"])}
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(["action"], given)
    assert exported == pytest.approx(np.array(then["actions"]), abs=1e-5)
    assert np.isfinite(evaluate(FILES / f"{name}.ckpt", episodes=2).returns).all()


@pytest.mark.parametrize(
    ("name", "updates"), [("dqn", 90), ("first_dqn", 90), ("weighted_dqn", 90), ("naf", 130)]
)
def test_a_saved_run_resumes(name, updates):
    shutil.copy(FILES / "log.csv", "moved.csv")
    log = "--pretrain.log moved.csv" * (name == "naf")
    state = saved(fit(f"--ckpt_path {FILES / name}.ckpt --stop.steps 110 {log}"))
    assert (state["steps"], state["training"]["updates"]) == (110, updates)
    assert state["hyper_parameters"].get("td_share", 0) == 0
