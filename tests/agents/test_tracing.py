"""Tracing is on by default, so it must change nothing but the speed, whatever users do."""

import math

import pytest
import torch

from lit_rl import DQN, NAF, WeightedDQN
from lit_rl.agents import tracing
from lit_rl.callbacks.base import BurstCallback
from lit_rl.callbacks.phases import Clone
from lit_rl.callbacks.pretraining import Pretraining
from lit_rl.envs.config import EnvConfig
from lit_rl.networks.traced import traced
from tests.driving import moved, train

SHORT = {"learning_starts": 20, "batch_size": 16}
PONG = EnvConfig("ALE/Pong-v5", {"img_height": 36, "img_width": 36}, num_envs=2)


@pytest.fixture
def both_ways(monkeypatch):
    """Trains with and without tracing, asserts equal weights, and gives the number of traces."""

    def compare(make_agent, make_callbacks=list, steps=100, **options):
        made, states = [], []
        monkeypatch.setattr(tracing, "traced", lambda *args: made.append(1) or traced(*args))
        for wait in (math.inf, 5):
            assert not made
            monkeypatch.setattr(tracing, "FIRST_WAIT", wait)
            states.append(train(make_agent(), steps, *make_callbacks(), **options).state_dict())
        assert not moved(*states)
        return len(made)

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
    "a new tensor": lambda agent: setattr(agent.q.encode.scaler, "scale", torch.ones(4)),
    "a new layer": lambda agent: setattr(agent.target, "hidden", torch.nn.Tanh()),
    "a layer's hook": lambda agent: agent.q.last.register_forward_hook(lambda *io: io[2] + 1),
    "a weight's hook": lambda agent: agent.q.last.weight.register_hook(torch.neg),
    "the loss": lambda agent: setattr(agent, "loss", lambda batch: agent.q(batch.obs).mean()),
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
    assert made == 2


@pytest.mark.parametrize(("option", "traces"), [("detect_anomaly", 0), ("barebones", 2)])
def test_the_trainers_own_options_still_work(both_ways, option, traces):
    assert both_ways(lambda: DQN("CartPole-v1", **SHORT), **{option: True}) == traces


def test_a_subclass_or_a_phase_that_does_not_vouch_runs_its_python(both_ways, half_log):
    class Fading(DQN):
        def loss(self, batch):
            return super().loss(batch) / (1 + self.updates)

    class FadingClone(Clone):
        def loss(self, agent, batch):
            return super().loss(agent, batch) / (1 + agent.updates)

    assert both_ways(lambda: Fading("CartPole-v1", **SHORT)) == 0
    phases = lambda: [Pretraining(log=str(half_log), phases=[FadingClone(30)])]  # noqa: E731
    assert both_ways(NAF, phases, steps=0) == 0


def test_a_trace_sees_tensors_live_and_leaves_them_as_they_were():
    weight, total = torch.tensor([[1.0, 2.0]]), torch.zeros(1, 1)
    run = traced(lambda x: [total.add_(2 ** (x @ weight.t())).clone()], [torch.ones(1, 2)], [total])
    assert total.item() == 0
    assert run(torch.tensor([[1.0, 0.0]]))[0].item() == 2
    weight *= 2
    assert run(torch.tensor([[1.0, 0.5]]))[0].item() == 2 + 16
