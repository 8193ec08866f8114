"""Whole runs on a GPU. That its graphs give the eager numbers is tested with the other traces."""

import json
import warnings
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from lit_rl import DQN, NAF, EnvConfig, WeightedDQN, load_policy
from lit_rl.callbacks.base import BurstCallback
from lit_rl.callbacks.pretraining import Pretraining
from lit_rl.logs import write_log
from lit_rl.replay.samplers import WeightedSampler
from lit_rl.workflows.evaluate import evaluate
from lit_rl.workflows.hardware import choose_devices
from tests.callbacks.test_saving import PONG, assert_same_run
from tests.driving import (
    CARTPOLE,
    MACHINE,
    AllTraced,
    finish,
    fit,
    moved,
    needs_gpu,
    refusal,
    saved,
    start,
    train,
)
from tests.toys import Machine

GPU = "--trainer.accelerator gpu"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
DROPOUT = f"{CARTPOLE} --model.encoder {__name__}.Dropping"
SMALL_PONG = EnvConfig("ALE/Pong-v5", {"img_height": 36, "img_width": 36}, num_envs=2)


class Dropping(torch.nn.Sequential):
    def __init__(self, shape):
        super().__init__(torch.nn.Linear(shape[0], 32), torch.nn.Dropout(0.1))


def summary(run):
    return json.loads((run / "summary.json").read_text())


@pytest.mark.parametrize(
    ("gpu", "devices", "image", "settings", "chosen"),
    [
        ("cuda", [0], False, {}, "cuda"),
        ("cuda", "0,1", False, {}, "cuda"),
        ("mps", "auto", True, {}, "mps"),
        ("cuda", "auto", True, {"compile": True}, "cpu"),
        ("cuda", "auto", False, {}, "cpu"),
    ],
)
def test_a_gpu_is_chosen_when_it_is_named_or_pays(
    gpu, devices, image, settings, chosen, monkeypatch
):
    agent = DQN(EnvConfig("tests.toys:Match-v0", {"image": image}), **settings)
    agent.connect()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu == "cuda")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: gpu == "mps")
    given = {"accelerator": "auto", "devices": devices}
    assert choose_devices(agent, given)["accelerator"] == chosen


@needs_gpu
@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
def test_both_agents_learn_and_resume(precision, half_log):
    gpu = f"{GPU} --trainer.precision {precision} --model.max_grad_norm 10"
    run = fit(
        f"--model WeightedDQN --env.id tests.toys:Match-v0 --env.kwargs.image true {gpu} "
        "--model.learning_starts 100 --model.gamma 0.5 --stop.steps 300"
    )
    assert evaluate(fit(f"--ckpt_path {run} --stop.steps 600"), episodes=3).returns == [10] * 3
    run = fit(f"{MACHINE} {gpu} --pretrain.log {half_log} --pretrain.updates 500 --stop.steps 300")
    assert min(evaluate(run, episodes=3).returns) > -0.5


@needs_gpu
@pytest.mark.parametrize(
    "config",
    [
        DROPOUT,
        PONG,
        f"{PONG} --trainer.precision bf16-mixed",
        f"{PONG} --trainer.precision 16-mixed",
        f"{PONG} --trainer.strategy ddp",
        "--model NAF --env.id tests.toys:Aim-v0 --env.simulated true --model.learning_starts 400",
    ],
    ids=["dropout", "pong", "bf16", "16", "nccl", "naf"],
)
def test_a_resumed_run_equals_an_unbroken_one(config):
    for folder, steps in (("whole", 700), ("halves", 500)):
        fit(f"{config} {GPU} --stop.steps {steps} --folder {folder}")
    fit("--ckpt_path halves --stop.steps 700")
    assert_same_run(Path("whole"), Path("halves"))


@needs_gpu
def test_a_run_goes_from_a_gpu_to_a_machine_without_one_and_back(half_log):
    onnxruntime = pytest.importorskip("onnxruntime")
    pretrain = f"--pretrain.log {half_log} --pretrain.updates 300"
    run = fit(f"{MACHINE} {GPU} {pretrain} --stop.steps 100")
    assert summary(run)["hardware"]["device"] == torch.cuda.get_device_name()
    places = set()
    torch.load(run / "checkpoints/last.ckpt", lambda data, place: places.add(place) or data)
    assert places == {"cpu"}
    finish(start(f"export {run} --out policy.onnx", variables=NO_GPU))
    obs = np.float32([[-0.8], [0.4]])
    actions, _ = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": obs})
    assert actions == pytest.approx(load_policy(run)(obs), abs=1e-5)
    assert actions == pytest.approx(obs / 2, abs=0.1)
    on_cpu = "--trainer.accelerator cpu --stop.steps 200"
    finish(start(f"fit --ckpt_path {run} {on_cpu}", variables=NO_GPU))
    assert (summary(run)["hardware"]["device"], summary(run)["steps"]) == ("cpu", 200)
    before = saved(run)["state_dict"]
    fit(f"--ckpt_path {run} {GPU} --stop.steps 300")
    assert moved(before, saved(run)["state_dict"]) >= {"mu", "critic"}


@needs_gpu
def test_a_default_run_on_images_takes_the_gpu_its_graphs_and_one_thread():
    traced = "--trainer.callbacks+=tests.driving.AllTraced"
    run = fit(f"--config dqn_pong --model.learning_starts 40 --stop.steps 200 {traced}")
    hardware = summary(run)["hardware"]
    assert (hardware["device"], hardware["threads"]) == (torch.cuda.get_device_name(), 1)


@needs_gpu
def test_replay_that_does_not_fit_stays_on_the_host_and_learns_the_same(monkeypatch):
    class Where(BurstCallback):
        def after_burst(self, agent, burst):
            places.add(agent.storage.observations(np.arange(1)).device.type)

    states = []
    for free, place in ((10**9, "cuda"), (10**6, "cpu")):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, free=free: (free, 10**9))
        agent, places = WeightedDQN(SMALL_PONG, learning_starts=20, replay_size=1000), set()
        states.append(train(agent, 100, Where(), AllTraced(), accelerator="cuda").state_dict())
        assert places == {place}
        assert agent.storage.observations(np.arange(1)).is_cpu  # as the networks are again
    assert not moved(*states)


@needs_gpu
def test_a_log_on_the_host_mixes_with_replay_on_the_gpu():
    def widened():
        space = gym.spaces.Box(-1, 1, (300,))
        machine = gym.wrappers.TimeLimit(Machine(), 10)
        return gym.wrappers.TransformObservation(machine, lambda obs: obs.repeat(300), space)

    obs = np.random.default_rng(0).uniform(-1, 1, (201, 300)).astype(np.float32)
    write_log(
        Path("wide.npz"),
        episode=np.arange(200) // 10,
        observations=obs[:-1],
        actions=obs[:-1, :1] / 2,
        rewards=-abs(obs[:-1, 0]),
        terminated=np.zeros(200, bool),
        truncated=np.arange(200) % 10 == 9,
        next_observations=obs[1:],
    )
    course = Pretraining("E", "wide.npz", updates=30, settling_steps=50)
    agent = train(NAF(widened, learning_starts=1), 100, course, AllTraced(), accelerator="cuda")
    assert agent.updates == 30 + 30 + 99


class Waits(BurstCallback):
    """Counts the host's waits in steps 210 to 390, by the file that they are in."""

    def before_burst(self, agent, burst):
        burst.end_by(210 if agent.steps < 210 else 390)
        if agent.steps >= 210:
            burst.batches = self.watched(burst.batches)

    def watched(self, batches):
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            yield from batches
            torch.cuda.set_sync_debug_mode("default")
        waits = [own for own in caught if "called a synchronizing" in str(own.message)]
        self.counts.update(Path(own.filename).stem for own in waits)

    def on_train_start(self, trainer, agent):
        self.counts = Counter()


@needs_gpu
@pytest.mark.parametrize(
    ("kind", "env", "expected"),
    [
        (DQN, SMALL_PONG, {"acting": 90}),
        (NAF, "Pendulum-v1", {"acting": 180}),
        (WeightedDQN, SMALL_PONG, {"acting": 90, "samplers": 90}),
    ],
)
def test_the_host_waits_only_for_actions(kind, env, expected, monkeypatch):
    """The sampler reads its errors too, but only when the device has nothing left to do."""
    weigh, idle = WeightedSampler._weigh, []

    def noting(self, reported):
        idle.extend([torch.cuda.current_stream().query()] * bool(reported))
        weigh(self, reported)

    monkeypatch.setattr(WeightedSampler, "_weigh", noting)
    monkeypatch.setattr("lit_rl.agents.calibration.refit_rewards", lambda _: None)  # it is rare
    agent = kind(env, learning_starts=20, lr_end=0, batch_size=1024, updates_per_step=0.5)
    train(agent, 390, waits := Waits(), accelerator="cuda")
    assert waits.counts == expected
    assert all(idle)


@needs_gpu
def test_running_out_of_memory_is_explained(capsys):
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**28
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    large = "--model.batch_size 65536 --model.hidden [2048] --model.learning_starts 10"
    try:
        said = refusal(capsys, f"fit --model DQN --env.id CartPole-v1 {large} --stop.steps 20")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "The GPU's memory ran out. Lower model.batch_size" in said


@needs_gpu
def test_compiling_is_refused(capsys):
    assert "false on a GPU" in refusal(capsys, f"fit {MACHINE} {GPU} --model.compile true")
