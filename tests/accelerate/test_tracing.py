"""Tracing is on by default, so it must change nothing but the speed, whatever users do."""

import math
import random
from copy import deepcopy

import numpy as np
import pytest
import torch

from lit_rl import DQN, NAF, WeightedDQN
from lit_rl.accelerate import accelerator
from lit_rl.callbacks.base import BurstCallback
from lit_rl.callbacks.phases import Clone
from lit_rl.callbacks.pretraining import Pretraining
from lit_rl.envs.config import EnvConfig
from tests.driving import DEVICES, moved, needs_gpu, train

SHORT = {"learning_starts": 20, "batch_size": 16}
PONG = EnvConfig("ALE/Pong-v5", {"img_height": 36, "img_width": 36}, num_envs=2)


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def both_ways(monkeypatch, device):
    """Trains with and without tracing, and asserts equal weights. Gives how many traces ran."""

    def compare(make_agent, make_callbacks=list, steps=100, **options):
        proven, states, prove = [], [], accelerator.Accelerator._prove

        def counted(self, shortcut, *arguments):
            results = prove(self, shortcut, *arguments)
            proven.extend([1] * shortcut.proven)
            return results

        monkeypatch.setattr(accelerator.Accelerator, "_prove", counted)
        for wait in (math.inf, 5):
            assert not proven
            monkeypatch.setattr(accelerator, "FIRST_WAIT", wait)
            agent = train(make_agent(), steps, *make_callbacks(), accelerator=device, **options)
            states.append(agent.state_dict())
        assert not moved(*states)
        return len(proven)

    return compare


class Meddler(BurstCallback):
    def __init__(self, change, steps=(50,)):
        self.change, self.steps = change, list(steps)

    def before_burst(self, agent, burst):
        if self.steps and agent.steps >= self.steps[0]:
            del self.steps[0]
            self.change(agent)
        burst.end_by(min(self.steps, default=math.inf))  # or the clock would decide when


@pytest.mark.parametrize(
    ("kind", "env", "settings"),
    [
        (DQN, "CartPole-v1", {"double": True, "dueling": True, "action_gap": 0.5, "n_step": 3}),
        (DQN, "CartPole-v1", {"sampler": "td_error", "correction": 0.5, "max_grad_norm": 0.1}),
        (DQN, PONG, {"updates_per_step": 0.25, "batch_size": 64}),
        (WeightedDQN, "CartPole-v1", {"predict": "change", "trunk_gradient": 0.5, "lr_end": 0}),
        (WeightedDQN, "CartPole-v1", {"hidden": [128, 128], "batch_size": 256}),
        (
            WeightedDQN,
            PONG,
            {
                "convolutions": [[4, 4, 3]],
                "scan_rows": [8, 8, 3],
                "subtract_background": True,
                "layer_norm": True,
                "predict": "features",
                "td_share": 0.4,
            },
        ),
        (NAF, "tests.toys:Aim-v0", {"optimizer_args": {"weight_decay": 0.1}}),
    ],
)
def test_a_traced_agent_learns_the_same_bits(both_ways, kind, env, settings):
    assert both_ways(lambda: kind(env, **SHORT | settings)) == 2  # the update, and acting


@needs_gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize(("kind", "env"), [(WeightedDQN, PONG), (NAF, "tests.toys:Aim-v0")])
def test_so_does_a_cuda_graph_in_bfloat16(both_ways, kind, env):
    assert both_ways(lambda: kind(env, **SHORT), precision="bf16-mixed") == 2


@pytest.mark.parametrize("method", ["D", "E"])
def test_so_does_each_phase(both_ways, half_log, method):
    made = both_ways(
        lambda: NAF("tests.toys:Machine-v0", **SHORT),
        lambda: [Pretraining(method, str(half_log), updates=30)],
    )
    assert made == 4  # two phases, and online the update and acting


def _reload_optimizer(agent):
    optimizer = agent.trainer.optimizers[0]
    saved = optimizer.state_dict()
    saved["state"] = {i: {k: v * 0 for k, v in own.items()} for i, own in saved["state"].items()}
    optimizer.load_state_dict(saved)


CHANGES = {
    "a setting": lambda agent: agent.hparams.update(action_gap=0.9),
    "the betas": lambda agent: agent.trainer.optimizers[0].param_groups[0].update(betas=(0.1, 0.9)),
    "the moments": _reload_optimizer,
    "a frozen weight": lambda agent: agent.q.last.bias.requires_grad_(False),
    "a new tensor": lambda agent: setattr(
        agent.q.encode.scaler, "scale", torch.ones(4, device=agent.device)
    ),
    "a new layer": lambda agent: setattr(agent.target, "hidden", torch.nn.Tanh()),
    "a layer's hook": lambda agent: agent.q.last.register_forward_hook(lambda *io: io[2] + 1),
    "a weight's hook": lambda agent: agent.q.last.weight.register_hook(torch.neg),
    "a method": lambda agent: setattr(agent, "td_target", lambda batch, _: batch.reward),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_callback_changes_takes_effect(both_ways, change):
    meddling = lambda: [Meddler(CHANGES[change])]  # noqa: E731
    assert both_ways(lambda: DQN("CartPole-v1", **SHORT), meddling)


def test_a_setting_that_keeps_changing_is_not_traced_each_time(both_ways):
    def anneal(agent):
        agent.hparams.update(action_gap=agent.steps / 1000)

    made = both_ways(
        lambda: DQN("tests.toys:Match-v0", **SHORT),
        lambda: [Meddler(anneal, range(40, 200, 10))],
        steps=200,
    )
    assert made <= 6  # of 16 changes, to each of two functions


@pytest.mark.parametrize(("option", "traces"), [("detect_anomaly", 0), ("barebones", 2)])
def test_the_trainers_own_options_still_work(both_ways, option, traces):
    assert both_ways(lambda: DQN("CartPole-v1", **SHORT), **{option: True}) == traces


SETTINGS = {"weight": 1.0}
FACTOR = 1.0


class Own(DQN):
    """An agent of a user's, whose loss is scaled by something that a trace might miss."""

    shared = 1.0

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.count, self.seen, self.total, self.drop = 0, [], torch.zeros(()), torch.nn.Dropout(0.1)
        self.register_buffer("tally", torch.zeros(()))
        SETTINGS["weight"] = Own.shared = globals()["FACTOR"] = 1.0

    def after_step(self, before, ended):
        super().after_step(before, ended)
        if self.steps == 70:  # in the middle of a burst, long after the trace was made
            SETTINGS["weight"] = Own.shared = globals()["FACTOR"] = self.drop.p = 0.5

    def loss(self, batch):
        return super().loss(batch) + self.q(batch.obs).square().mean() * self.scale(batch)


def counting(self, batch):
    self.count += 1
    return 1 / self.count


def listing(self, batch):
    self.seen.append(1)
    return 1 / len(self.seen)


def closing_over():
    calls = 0

    def scale(self, batch):
        nonlocal calls
        calls += 1
        return 1 / calls

    return scale


@pytest.mark.parametrize(
    ("make_scale", "is_traced"),
    [
        (lambda: lambda self, batch: 0.1, True),
        (lambda: lambda self, batch: SETTINGS["weight"], True),
        (lambda: lambda self, batch: FACTOR, True),
        (lambda: lambda self, batch: self.shared, True),
        (lambda: lambda self, batch: self.drop(batch.obs).mean().abs(), True),
        (lambda: lambda self, batch: torch.rand((), device=batch.obs.device), True),
        (lambda: lambda self, batch: torch.rand(()), "cpu"),
        (lambda: lambda self, batch: 1 / self.tally.add_(1), True),
        (lambda: lambda self, batch: 1 / self.total.add_(1), "cpu"),
        (lambda: lambda self, batch: (batch.obs.T @ batch.obs).inverse().tanh().mean(), "cpu"),
        (lambda: lambda self, batch: batch.obs.data.abs().mean(), True),
        (lambda: lambda self, batch: float(self.steps > 70), False),
        (lambda: lambda self, batch: 1 / (1 + self.trainer.global_step), False),
        (lambda: lambda self, batch: random.random(), False),
        (lambda: lambda self, batch: np.random.rand(), False),
        (lambda: lambda self, batch: self.stream.rng.random(), False),
        (lambda: lambda self, batch: abs(batch.obs.cpu().numpy().mean()), False),
        (lambda: lambda self, batch: 1.0 if batch.obs.mean() > 0 else 2.0, False),
        (lambda: lambda self, batch: batch.obs[batch.obs > 0].mean(), False),
        (lambda: counting, False),
        (lambda: listing, False),
        (closing_over, False),
    ],
)
def test_a_users_agent_is_traced_if_it_can_be_and_learns_the_same(
    both_ways, device, make_scale, is_traced
):
    made = []

    def make_agent():
        made.append(type("Mine", (Own,), {"scale": make_scale()})("CartPole-v1", **SHORT))
        return made[-1]

    assert both_ways(make_agent, steps=120)
    (update,) = (s for key, s in made[1].learner.accelerator.shortcuts.items() if len(key) > 2)
    assert update.proven == (is_traced in (True, device)), update.failure


@pytest.mark.parametrize("how", ["a copy", "data", "data at each update"])
def test_a_target_that_is_replaced_is_seen_at_once(both_ways, how):
    class Sloppy(DQN):
        def sync_target(self):
            if how == "a copy":
                self.target = deepcopy(self.q).requires_grad_(False)
            for target, weight in zip(self.target.parameters(), self.q.parameters(), strict=True):
                target.data = weight.data.clone()

        def after_update(self):
            if how == "data at each update":
                self.sync_target()

    traces = both_ways(lambda: Sloppy("CartPole-v1", target_sync=47, **SHORT))
    assert traces or how == "data at each update"  # then only a long burst has time for one


def test_a_trace_has_no_call_that_does_nothing():
    """Which calls autograd leaves behind changes from one release of torch to the next."""
    agent = train(NAF("Pendulum-v1", **SHORT), 50)
    with torch.profiler.profile() as profile:
        agent.learner.learn(agent.storage.gather(np.arange(16)))
    called = [event.name for event in profile.events() if not event.cpu_parent]
    assert "aten::_fused_adam_" in called
    assert not {"aten::alias", "aten::detach", "aten::relu", "aten::ones_like"} & set(called)


def test_a_private_name_that_fails_leaves_the_eager_step(both_ways, monkeypatch):
    monkeypatch.setattr("lit_rl.accelerate.recording.disable_autocast_cache", None)
    assert both_ways(lambda: DQN("CartPole-v1", **SHORT)) == 0


def test_a_scheduler_keeps_the_trace(both_ways):
    class Scheduled(DQN):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]

    assert both_ways(lambda: Scheduled("CartPole-v1", **SHORT)) == 2


def test_a_users_phase_is_traced_too(both_ways, half_log):
    class Gentle(Clone):
        def loss(self, agent, batch):
            return super().loss(agent, batch) / 2

    phases = lambda: [Pretraining(log=str(half_log), phases=[Gentle(30)])]  # noqa: E731
    assert both_ways(NAF, phases, steps=0) == 1
