"""Real processes: two ranks on the CPU."""

import json
import signal
from pathlib import Path

import pytest
import torch
from lightning import Callback

from tests.callbacks.test_saving import assert_same_run, wait_for_episodes
from tests.driving import CARTPOLE, MACHINE, finish, moved, rows, saved
from tests.forking import Forked, on_two_ranks

DDP = "--trainer.strategy ddp --trainer.devices 2 --trainer.accelerator cpu"
DUMP = "--trainer.callbacks+=tests.workflows.test_ranks.DumpEachRank"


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
    out, _ = finish(Forked(f"fit {CARTPOLE} {DDP} {DUMP} --stop.steps 800 --folder whole --json"))
    assert (json.loads(out)["steps"], json.loads(out)["updates"]) == (800, 150)
    assert_equal_weights_from_different_experience()
    on_two_ranks(f"fit {CARTPOLE} {DDP} --stop.steps 600 --folder halves")
    on_two_ranks("fit --ckpt_path halves --stop.steps 800")
    assert_same_run(Path("whole"), Path("halves"))
    assert len(list(Path("halves/checkpoints").iterdir())) == 3  # best, last and one further rank


def test_td3_shares_both_its_optimizers_steps_in_mixed_precision():
    agent = "--model TD3 --trainer.precision bf16-mixed"
    on_two_ranks(f"fit {MACHINE} {agent} {DDP} {DUMP} --stop.steps 260 --folder run")
    assert saved(Path("run"))["training"]["updates"] == 60
    assert_equal_weights_from_different_experience()


def test_a_head_frozen_by_method_d_is_shared_again_online(half_log):
    pretrain = f"--pretrain.log {half_log} --pretrain.method D --pretrain.updates 40"
    on_two_ranks(f"fit {MACHINE} {DDP} {DUMP} {pretrain} --stop.steps 300 --folder run")
    assert saved(Path("run"))["training"]["updates"] == 40 + 40 + 100
    assert_equal_weights_from_different_experience()


def test_returns_are_averaged_over_episodes_and_not_over_ranks():
    out, _ = on_two_ranks(
        f"fit --model DQN --env.id tests.toys:ByRank-v0 {DDP} --stop.steps 8 --json"
    )
    assert json.loads(out)["mean_return"] == 4
    assert [row["return"] for row in rows(Path(json.loads(out)["folder"]))] == [1, 3, 8]


def test_naf_goes_on_while_one_rank_has_seen_no_reward():
    rare = "--env.id tests.toys:RareByRank-v0 --model.learning_starts 20 --stop.steps 200"
    on_two_ranks(f"fit --model NAF {rare} {DDP} {DUMP} --folder run")
    assert_equal_weights_from_different_experience()
    assert saved(Path("run"))["state_dict"]["units.factor"].item() == pytest.approx(1 / 50)


def test_only_contiguous_buffers_are_broadcast():
    """Gloo takes any, and NCCL does not. The pixels' scaling is laid out channels-last."""
    strict = "--trainer.callbacks+=tests.workflows.test_ranks.StrictAsNccl"
    small = "--env.num_envs 1 --model.learning_starts 20 --stop.steps 64 --model.replay_size 100"
    on_two_ranks(f"fit --config dqn_pong {small} --model.hidden [8] {DDP} {strict} --folder run")
    assert saved(Path("run"))["training"]["updates"] == 11


def test_sigterm_to_one_rank_saves_and_stops_both():
    process = Forked(f"fit {CARTPOLE} {DDP} --folder run")
    wait_for_episodes(Path("run"), 20)
    process.send_signal(signal.SIGTERM)
    finish(process, 143)
    assert saved(Path("run"))["steps"] >= rows(Path("run"))[-1]["steps"] > 0


def test_a_broken_machine_is_saved_on_every_rank():
    _, err = finish(Forked(f"fit {MACHINE} {DDP} --env.kwargs.breaks_at 125 --folder run"), 1)
    assert "the cable came out" in err
    assert saved(Path("run"))["training"]["updates"] >= 50
