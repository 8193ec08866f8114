"""`model.compile` changes the speed, and nothing else."""

import shutil
from pathlib import Path

import pytest
import torch

from lit_rl import DQN, NAF
from lit_rl.accelerate import choice
from lit_rl.accelerate.compiled import Compiler
from lit_rl.callbacks.base import BurstCallback
from lit_rl.errors import UserError
from tests.callbacks.test_saving import assert_same_run
from tests.driving import MACHINE, AllTraced, curves, fit, moved, refusal, saved, train

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")


@pytest.fixture(autouse=True)
def _with_an_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def assert_alike(runs):
    plain, compiled = (saved(run) for run in runs)
    torch.testing.assert_close(compiled["state_dict"], plain["state_dict"], atol=2e-4, rtol=0)
    assert compiled["global_step"] == plain["global_step"] > 0


@needs_compiler
def test_method_e_learns_the_same_weights_and_resumes_exactly(half_log):
    command = (
        f"{MACHINE} --model.hidden [8] --model.lr_end 0 --model.lr_steps 300 "
        f"--pretrain.log {half_log} --pretrain.updates 0 --pretrain.settling_steps 300 "
        "--env.simulated true --pretrain.method E"
    )
    runs = [fit(f"{command} --stop.steps 260 --model.compile {flag}") for flag in ("false", "true")]
    assert_alike(runs)
    broken = fit(f"{command} --stop.steps 230 --model.compile true")
    halfway = saved(broken)["state_dict"]
    fit(f"--ckpt_path {broken} --stop.steps 260")
    assert moved(halfway, saved(broken)["state_dict"]) >= {"mu", "critic", "mu_target"}
    assert not moved(saved(runs[1])["state_dict"], saved(broken)["state_dict"])


@needs_compiler
def test_weighted_dqn_tells_its_sampler_and_its_curves_the_same():
    command = (
        "--model WeightedDQN --env.id CartPole-v1 --model.hidden [224,224] "
        "--model.learning_starts 980 --model.max_grad_norm 1 --stop.steps 1000 "
        "--model.optimizer_args.eps 0.001"  # or Adam blows a gradient's rounding up
    )
    runs = [fit(f"{command} --model.compile {flag}") for flag in ("false", "true")]
    assert_alike(runs)
    weights = [saved(run)["training"]["first_rank"]["collector"]["sampler"] for run in runs]
    assert weights[0]["weights"].std() > 0
    torch.testing.assert_close(weights[1]["weights"], weights[0]["weights"], atol=0, rtol=1e-3)
    for name in ("loss/td", "loss/prediction"):
        plain, compiled = (curves(run)[name][0][1] for run in runs)
        assert compiled == pytest.approx(plain, rel=1e-3)


@needs_compiler
def test_machine_code_draws_the_noise_that_python_would():
    def blurred(x):
        return [x + torch.randn_like(x)]

    compiler, x = Compiler(), torch.ones(8, 4)
    code = compiler.compiled(blurred, [x])
    compiler.stop()
    torch.manual_seed(0)
    drawn = code(x)
    torch.manual_seed(0)
    torch.testing.assert_close(drawn, blurred(x))


@pytest.fixture
def _without_a_compiler():
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        yield


@pytest.mark.usefixtures("_without_a_compiler")
def test_a_missing_compiler_is_named(capsys):
    said = refusal(capsys, f"fit {MACHINE} --model.compile true --stop.steps 1")
    assert "lit-rl fit: model.compile needs a C++ compiler" in said
    assert "Traceback" not in said


def test_code_that_cannot_be_traced_is_refused_with_the_cause():
    class Mine(NAF):
        def forward(self, obs):
            return super().forward(obs) * self.stream.rng.random()

    with pytest.raises(UserError, match="an agent whose code uses numpy"):
        train(Mine("Pendulum-v1", compile=True), 1)


@pytest.mark.parametrize(
    ("model", "trainer", "cause"),
    [({"optimizer": "SGD"}, {}, "plain Adam"), ({}, {"precision": "bf16-mixed"}, "precision")],
)
def test_what_cannot_be_compiled_is_refused(model, trainer, cause):
    with pytest.raises(UserError, match=cause):
        train(DQN("CartPole-v1", compile=True, **model), 10, **trainer)


class Ways(BurstCallback):
    """Notes the steps at which code was first being built, and first used."""

    def __init__(self):
        self.first = {}

    def after_burst(self, agent, burst):
        for name in ("prepares", "compiles"):
            if getattr(agent.learner.accelerator.choice, name):
                self.first.setdefault(name, agent.steps // 1000)


LONG = "--model DQN --env.id CartPole-v1 --model.hidden [8] --model.updates_per_step 0.25"


@needs_compiler
def test_a_long_run_compiles_by_itself_and_resumes_exactly(monkeypatch, tmp_path):
    monkeypatch.setattr(choice, "LONG_RUN", 500)
    fit(f"{LONG} --stop.steps 2000 --folder halves")
    assert not list(tmp_path.glob("lit_rl/*.pt2"))
    whole = train(DQN("CartPole-v1", hidden=[8], updates_per_step=0.25), 2400, ways := Ways())
    assert ways.first == {"prepares": 1, "compiles": 2}
    assert whole.learner.accelerator.choice.patience == choice.PATIENCE
    assert len(list(tmp_path.glob("lit_rl/*.pt2"))) == 2  # an update, and an action
    runs = [fit(f"{LONG} --stop.steps 2400 {own}") for own in ("--model.compile false", "")]
    assert_alike(runs)
    assert moved(*(saved(run)["state_dict"] for run in runs))
    for steps in (2200, 2400):
        fit(f"--ckpt_path halves --stop.steps {steps}")
    assert_same_run(runs[1], Path("halves"))


@pytest.mark.usefixtures("_without_a_compiler")
def test_a_long_run_without_a_compiler_goes_on_as_it_was(monkeypatch):
    monkeypatch.setattr(choice, "LONG_RUN", 250)
    runs = [fit(f"{LONG} --stop.steps 1200 {own}") for own in ("--model.compile false", "")]
    assert not moved(*(saved(run)["state_dict"] for run in runs))


def test_an_agent_of_the_users_own_is_never_compiled_unasked(monkeypatch):
    class Mine(DQN):
        pass

    monkeypatch.setattr(choice, "LONG_RUN", 250)
    monkeypatch.setattr(Compiler, "prepare", lambda *_: pytest.fail("compiled"))
    train(Mine("CartPole-v1", updates_per_step=0.25), 1200, AllTraced())
