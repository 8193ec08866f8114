"""A run that someone sent brings no code with it."""

import shutil
from pathlib import Path

import pytest
import torch

from tests.driving import finish, fit, start

MODULE = """
import pathlib, gymnasium, lightning, lit_rl
pathlib.Path("sprung").touch()
gymnasium.register("Theirs-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=9)
class Agent(lit_rl.DQN): pass
class Watcher(lightning.Callback): pass
"""
FROM_PYTHON = ("-c", "import sys, lit_rl; lit_rl.load_policy('.', *sys.argv[1:])")


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("honest")
    return fit(f"--model DQN --env.id CartPole-v1 --stop.steps 5 --folder {folder}")


def receive(honest, role):
    """The current folder becomes a run, with a module that it names in this role."""
    shutil.copytree(honest, ".", dirs_exist_ok=True)
    Path("theirs.py").write_text(MODULE)
    for path in Path("checkpoints").iterdir():
        state = torch.load(path)
        config = state.get("config") or {"env": {}, "model": {}, "trainer": {}}
        if role == "environment":
            state["env"]["id"] = config["env"]["id"] = "theirs:Theirs-v0"
        elif role == "agent":
            state["agent"] = config["model"]["class_path"] = "theirs.Agent"
        else:
            config["trainer"][role] = [{"class_path": "theirs.Watcher"}]
        torch.save(state, path)


@pytest.mark.parametrize(
    ("role", "command"),
    [
        ("environment", "evaluate ."),
        ("environment", "fit --init_from . --stop.steps 1"),
        ("agent", "export . --out policy.onnx"),
        ("callbacks", "fit --ckpt_path . --stop.steps 6"),
    ],
)
def test_a_module_that_came_with_a_run_is_not_imported(honest, role, command):
    receive(honest, role)
    _, said = finish(start(command), 1)
    assert "If you trust it, add --allow theirs" in said
    assert not Path("sprung").exists()


def test_nor_is_it_from_python(honest):
    receive(honest, "agent")
    _, said = finish(start("", FROM_PYTHON), 1)
    assert "allow=['theirs']" in said
    assert not Path("sprung").exists()


def test_a_module_that_is_allowed_is_imported(honest):
    receive(honest, "environment")
    out, _ = finish(start("evaluate . --allow theirs"))
    assert "over 10 episodes" in out
    assert Path("sprung").exists()


def test_a_file_named_after_a_library_is_not_imported(honest):
    shutil.copytree(honest, ".", dirs_exist_ok=True)
    for library in ("torch", "gymnasium", "pandas", "cv2"):
        Path(f"{library}.py").write_text("open('sprung', 'w')")
    finish(start("evaluate . --episodes 1"))
    assert not Path("sprung").exists()


def test_a_module_that_the_user_trained_with_needs_no_leave():
    Path("theirs.py").write_text(MODULE)
    finish(start("fit --model theirs.Agent --env.id theirs:Theirs-v0 --stop.steps 5 --folder run"))
    out, _ = finish(start("evaluate run"))
    assert "over 10 episodes" in out
