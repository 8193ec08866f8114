import json
import shutil

import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch

from lit_rl import load_policy
from lit_rl.cli import main
from lit_rl.errors import UserError
from lit_rl.workflows.evaluate import evaluate, evaluate_on_log
from tests.callbacks.test_saving import Interrupt
from tests.driving import fit, moved, refusal, saved
from tests.oven import Oven, earnings, play, sloppy, write_spec

RULES = "{gas: {range: [0, 100], max_step: 8}}"
OFFLINE = "--config naf_offline --pretrain.updates 900 --pretrain.log"


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return write_spec(tmp_path_factory.mktemp("oven"), play(sloppy()), actions=RULES)


@pytest.fixture(scope="module")
def run(spec):
    return fit(f"{OFFLINE} {spec} --folder {spec.parent / 'run'}")


def outcome(run):
    return json.loads((run / "summary.json").read_text())["rehearsal"]


def control_by(policy):
    return lambda temp, target, gas: policy.step({"temp": temp, "target": target, "gas": gas})[
        "gas"
    ]


def test_by_default_a_log_gives_a_better_policy_and_a_forecast_that_holds(run, spec):
    policy = load_policy(run)
    true = earnings(control_by(policy), policy.reset)
    verdict = evaluate_on_log(run, spec).as_dict()
    assert saved(run)["callbacks"]["Pretraining"]["plan"][0] == "F"
    assert outcome(run)["improved"]
    assert true > 0.5 * earnings(sloppy())
    assert verdict["verdict"] == "better than the operator"
    assert verdict["forecast"]["low"] < true < verdict["forecast"]["high"]
    gain = verdict["forecast"]["policy"] - verdict["forecast"]["operator"]
    assert f"at {gain:+.3g} ±" in outcome(run)["reason"]  # the gate had the same judges
    assert (run / "forecast.html").read_text().count("<img") == 3


def test_the_exported_policy_keeps_to_the_rules_too(run):
    assert main(["export", str(run), "--out", "oven.onnx"]) == 0
    policy, random = load_policy(run), np.random.default_rng(0)
    states = np.float32(random.uniform(0, 100, (50, len(policy.observation_names))))
    (actions,) = onnxruntime.InferenceSession("oven.onnx").run(["action"], {"observation": states})
    assert actions == pytest.approx(policy(states), abs=1e-3)
    moves = abs(actions[:, 0] - states[:, policy.observation_names.index("gas[-1]")])
    assert moves.max() == pytest.approx(8, abs=1e-4)


def test_a_policy_with_a_past_says_how_to_call_it(run):
    policy = load_policy(run)
    for readings in ([150, 150], {"temp": 150, "target": 150}):
        with pytest.raises(UserError, match=r"policy\.step"):
            policy(readings)
    with pytest.raises(UserError, match="no reading named 'gas'"):
        policy.step({"temp": 150, "target": 150})


def test_online_it_keeps_its_gain_and_its_exploration_keeps_to_the_rules(run):
    Oven.settings.clear()
    online = fit(f"--init_from {run} --env.id tests.oven:Oven-v0 --stop.steps 190")
    assert abs(np.diff(Oven.settings)).max() == pytest.approx(8, abs=1e-4)
    assert "mu" not in moved(saved(run)["state_dict"], saved(online)["state_dict"])
    assert np.mean(evaluate(online).returns) / 200 > 0.5 * earnings(sloppy())
    plain = fit(f"--init_from {online} --pretrain.method none --stop.steps 5")
    assert load_policy(plain).interface == load_policy(online).interface


def test_an_environment_with_other_readings_is_refused(run, capsys):
    doubled = "[{class_path: FrameStackObservation, init_args: {stack_size: 2}}]"
    command = f"fit --init_from {run} --env.id tests.oven:Oven-v0 --env.wrappers '{doubled}'"
    assert "the readings temp, target" in refusal(capsys, f"{command} --stop.steps 5")


def test_stopped_in_the_rehearsal_it_acts_as_the_clone_and_resumes_exactly(
    run, spec, heard_signals
):
    Interrupt.at = 920
    halves = fit(f"{OFFLINE} {spec} --trainer.callbacks+={Interrupt.__module__}.Interrupt")
    weights = saved(halves)["state_dict"]
    assert (saved(halves)["training"]["updates"], outcome(halves)) == (925, None)
    assert not weights["mu.last.weight"].equal(weights["mu_target.last.weight"])
    fit(f"--ckpt_path {halves}")
    assert moved(saved(run)["state_dict"], saved(halves)["state_dict"]) == set()
    assert outcome(halves) == outcome(run)


def test_the_clone_is_kept_where_the_log_shows_no_effect(capsys):
    spec = write_spec(".", play(lambda temp, *_: 50 + (150 - temp)))
    assert main(f"fit {OFFLINE} {spec} --folder run".split()) == 0
    said = capsys.readouterr().out
    assert "Method F kept the clone" in said
    assert "does not show what gas does" in said
    assert load_policy("run")([149, 150]) == pytest.approx([51], abs=0.1)


def test_the_gate_turns_down_a_rehearsal_that_went_wrong(spec, monkeypatch):
    monkeypatch.setattr("lit_rl.callbacks.rehearse.Rehearse.peak_rate", -3e-3)
    command = f"{OFFLINE} {spec} --pretrain.updates 300"
    wrong = fit(command)
    monkeypatch.setattr("lit_rl.callbacks.rehearse.Rehearse.peak_rate", 0.0)
    assert not outcome(wrong)["improved"]
    assert moved(saved(wrong)["state_dict"], saved(fit(command))["state_dict"]) == set()


def test_a_columns_name_stays_text_on_the_page_and_no_file_is_lost(capsys):
    name = "<script>$x$</script>"
    table = play(sloppy(), range(5)).rename({"temp": name})
    spec = write_spec(".", table, observations=f'["{name}", target]', reward=f'"-abs(`{name}`)"')
    run = fit(f"{OFFLINE} {spec} --pretrain.method A --pretrain.updates 5")
    (run / "forecast.html").write_text("mine")
    assert evaluate_on_log(run, spec).page == str(run / "forecast-2.html")
    page = (run / "forecast-2.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    shutil.copy(run / "forecast.html", "mine.html")
    assert "exists already" in refusal(capsys, f"evaluate {run} --log {spec} --page mine.html")
    assert (run / "forecast.html").read_text() == "mine"


def test_a_dqn_gets_a_forecast_but_is_refused_rules_that_it_would_break(capsys):
    table = play(lambda *state, operator=sloppy(): 20 * round(operator(*state) / 20 - 0.5) + 10)  # noqa: B008
    table = table.with_columns(pl.col("gas").clip(30, 70))
    spec = write_spec(".", table, actions="{gas: {values: [30, 50, 70]}}")
    command = f"--model DQN --pretrain.log {spec} --pretrain.updates 50 --stop.steps 0"
    forecast = evaluate_on_log(run := fit(command), spec).as_dict()["forecast"]
    policy = load_policy(run)
    assert forecast["low"] < earnings(control_by(policy)) < forecast["high"]
    assert "F needs NAF" in refusal(capsys, f"fit {command} --pretrain.method F")
    write_spec(".", table, actions="{gas: {values: [30, 50, 70], min_hold: 3}}")
    assert "`min_hold:`, which DQN would not keep to" in refusal(capsys, f"fit {command}")


def test_the_model_is_fitted_on_one_thread(half_log, monkeypatch):
    threads = []
    monkeypatch.setattr(
        "lit_rl.callbacks.rehearse.obstacle",
        lambda _: threads.append(torch.get_num_threads()) or "Not needed.",
    )
    torch.set_num_threads(2)
    fit(f"--config naf_offline --pretrain.log {half_log} --pretrain.updates 1")
    assert threads == [1]
