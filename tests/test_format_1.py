"""What version 0.1 saved must open in every later release. Never write these files again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from lit_rl import load_policy
from tests.driving import fit, saved

FILES = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("name", ["dqn", "weighted_dqn", "naf", "naf_best"])
def test_a_saved_policy_acts_as_it_did(name):
    then = json.loads((FILES / "actions.json").read_text())[name.removesuffix("_best")]
    actions = load_policy(FILES / f"{name}.ckpt")(then["observations"])
    assert actions == pytest.approx(np.array(then["actions"]), abs=1e-5)


@pytest.mark.parametrize(("name", "updates"), [("dqn", 90), ("weighted_dqn", 90), ("naf", 130)])
def test_a_saved_run_resumes(name, updates):
    shutil.copy(FILES / "log.csv", "moved.csv")
    log = "--pretrain.log moved.csv" * (name == "naf")
    state = saved(fit(f"--ckpt_path {FILES / name}.ckpt --stop.steps 110 {log}"))
    assert (state["steps"], state["training"]["updates"]) == (110, updates)
