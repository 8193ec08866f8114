"""Running the product as the tests need to, and reading what it leaves."""

import csv
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning import Callback, Trainer, seed_everything
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_rl.callbacks.stopping import Stop
from lit_rl.cli import main
from lit_rl.workflows.fit import fit as fit_workflow
from lit_rl.workflows.hardware import QUIET

ROOT = Path(__file__).parents[1]
MACHINE = (
    "--config naf_pendulum --env.id tests.toys:Machine-v0 --evaluation.every 0 "
    "--model.learning_starts 200"
)
CARTPOLE = (
    "--config dqn_weighted_cartpole --model.learning_starts 200 "
    "--evaluation.every 400 --evaluation.episodes 2"
)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def fit(command):
    """`lit-rl fit`, in this process. Returns the run folder."""
    return fit_workflow([*shlex.split(command), "--trainer.enable_progress_bar=false"]).folder


def start(command, python=("-m", "lit_rl"), variables=None, **options):
    return subprocess.Popen(
        [sys.executable, *python, *shlex.split(command)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (variables or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def finish(process, code=0, timeout=240):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == code, err
    return out, err


def train(agent, steps, *callbacks, seed=0, **options):
    """Under a Trainer of the user's own."""
    seed_everything(seed, verbose=False)
    options = QUIET | {"accelerator": "cpu", "max_epochs": -1} | options
    Trainer(callbacks=[*callbacks, Stop(steps)], **options).fit(agent)
    return agent


class Gradients(Callback):
    """Notes which weights ever lacked a gradient."""

    def __init__(self):
        self.missing, self.updates = set(), 0

    def on_before_optimizer_step(self, trainer, agent, optimizer):
        self.updates += 1
        self.missing |= {
            n for n, w in agent.named_parameters() if w.requires_grad and w.grad is None
        }


def saved(run, which="last"):
    return torch.load(run / "checkpoints" / f"{which}.ckpt", weights_only=True)


def moved(before, after):
    """The networks whose weights differ by even a bit."""
    return {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}


def rows(run, name="episodes"):
    with (run / f"{name}.csv").open() as file:
        return [
            {k: float(v) for k, v in row.items() if k != "seconds"} for row in csv.DictReader(file)
        ]


def curves(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {
        tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def refusal(capsys, command):
    """What a command says as it exits with 1."""
    capsys.readouterr()
    assert main(shlex.split(command)) == 1
    return capsys.readouterr().err


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


class AllTraced(Callback):
    def on_train_end(self, trainer, agent):
        shortcuts = agent.learner.accelerator.shortcuts.values()
        assert len(shortcuts) > 1
        assert [own.failure for own in shortcuts if not own.proven] == []
