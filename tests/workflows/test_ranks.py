"""Real processes: two ranks on the CPU, and the GPU where there is one."""

import json
import signal
from pathlib import Path

import pytest
import torch
from lightning import Callback

from lit_rl import DQN, EnvConfig
from lit_rl.workflows.evaluate import evaluate
from lit_rl.workflows.hardware import choose_devices
from tests.callbacks.test_saving import assert_same_run, wait_for_episodes
from tests.driving import MACHINE, finish, fit, moved, rows, saved, start

DDP = "--trainer.strategy ddp --trainer.devices 2 --trainer.accelerator cpu"
DUMP = "--trainer.callbacks+=tests.workflows.test_ranks.DumpEachRank"
CARTPOLE = "--config dqn_weighted_cartpole --model.learning_starts 200 --evaluation.every 400"


class DumpEachRank(Callback):
    def on_train_end(self, trainer, agent):
        replay = agent.storage.observations(range(20))
        torch.save(
            {"weights": agent.state_dict(), "replay": replay}, f"rank{trainer.global_rank}.pt"
        )


class StrictAsNccl(Callback):
    def on_train_start(self, trainer, agent):
        broadcast = torch.distributed.broadcast

        def strict(tensor, *args, **kwargs):
            assert tensor.is_contiguous()
            return broadcast(tensor, *args, **kwargs)

        torch.distributed.broadcast = strict


def assert_equal_weights_from_different_experience():
    first, second = torch.load("rank0.pt"), torch.load("rank1.pt")
    assert moved(first["weights"], second["weights"]) == set()
    assert not torch.equal(first["replay"], second["replay"])


def test_weighted_dqn_trains_and_resumes_on_two_ranks():
    out, _ = finish(start(f"fit {CARTPOLE} {DDP} {DUMP} --stop.steps 1200 --folder whole --json"))
    assert (json.loads(out)["steps"], json.loads(out)["updates"]) == (1200, 250)
    assert_equal_weights_from_different_experience()
    finish(start(f"fit {CARTPOLE} {DDP} --stop.steps 600 --folder halves"))
    finish(start("fit --ckpt_path halves --stop.steps 1200"))
    assert_same_run(Path("whole"), Path("halves"))
    assert len(list(Path("halves/checkpoints").iterdir())) == 3  # best, last and one further rank


def test_a_head_frozen_by_method_d_is_shared_again_online(half_log):
    pretrain = f"--pretrain.log {half_log} --pretrain.method D --pretrain.updates 40"
    finish(start(f"fit {MACHINE} {DDP} {DUMP} {pretrain} --stop.steps 300 --folder run"))
    assert saved(Path("run"))["training"]["updates"] == 40 + 40 + 100
    assert_equal_weights_from_different_experience()


def test_returns_are_averaged_over_episodes_and_not_over_ranks():
    out, _ = finish(
        start(f"fit --model DQN --env.id tests.toys:ByRank-v0 {DDP} --stop.steps 8 --json")
    )
    assert json.loads(out)["mean_return"] == 4
    assert [row["return"] for row in rows(Path(json.loads(out)["folder"]))] == [1, 3, 8]


def test_naf_goes_on_while_one_rank_has_seen_no_reward():
    rare = "--env.id tests.toys:RareByRank-v0 --model.learning_starts 20 --stop.steps 200"
    finish(start(f"fit --model NAF {rare} {DDP} {DUMP} --folder run"))
    assert_equal_weights_from_different_experience()
    assert saved(Path("run"))["state_dict"]["units.factor"].item() == pytest.approx(1 / 50)


def test_only_contiguous_buffers_are_broadcast():
    """Gloo takes any, and NCCL does not. The pixels' scaling is laid out channels-last."""
    strict = "--trainer.callbacks+=tests.workflows.test_ranks.StrictAsNccl"
    small = "--env.num_envs 1 --model.learning_starts 20 --stop.steps 64 --model.replay_size 100"
    finish(start(f"fit --config dqn_pong {small} --model.hidden [8] {DDP} {strict} --folder run"))
    assert saved(Path("run"))["training"]["updates"] == 11


@pytest.mark.parametrize(
    ("cuda", "mps", "devices", "chosen"),
    [(True, False, [0], "cuda"), (True, False, "0,1", "cuda"), (False, True, "auto", "mps")],
)
def test_a_gpu_is_chosen_when_it_is_named_or_pays(cuda, mps, devices, chosen, monkeypatch):
    agent = DQN(EnvConfig("tests.toys:Match-v0", {"image": devices == "auto"}))
    agent.connect()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert (
        choose_devices(agent, {"accelerator": "auto", "devices": devices})["accelerator"] == chosen
    )


def test_sigterm_to_one_rank_saves_and_stops_both():
    process = start(f"fit {CARTPOLE} {DDP} --folder run")
    wait_for_episodes(Path("run"), 20)
    process.send_signal(signal.SIGTERM)
    finish(process, 143)
    assert saved(Path("run"))["steps"] >= rows(Path("run"))[-1]["steps"] > 0


def test_a_broken_machine_is_saved_on_every_rank():
    _, err = finish(start(f"fit {MACHINE} {DDP} --env.kwargs.breaks_at 125 --folder run"), 1)
    assert "the cable came out" in err
    assert saved(Path("run"))["training"]["updates"] >= 50


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
def test_both_agents_learn_and_resume_on_a_gpu(precision, half_log):
    gpu = f"--trainer.accelerator gpu --trainer.precision {precision} --model.max_grad_norm 10"
    run = fit(
        f"--model WeightedDQN --env.id tests.toys:Match-v0 --env.kwargs.image true {gpu} "
        "--model.learning_starts 100 --model.gamma 0.5 --stop.steps 300"
    )
    assert evaluate(fit(f"--ckpt_path {run} --stop.steps 600"), episodes=3).returns == [10] * 3
    run = fit(f"{MACHINE} {gpu} --pretrain.log {half_log} --pretrain.updates 500 --stop.steps 300")
    assert min(evaluate(run, episodes=3).returns) > -0.5
