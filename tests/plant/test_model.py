import numpy as np
import polars as pl
import pytest
import torch

from lit_rl import read_log
from lit_rl.plant.forecast import BETTER, CANNOT_TELL, WORSE, Judges
from lit_rl.plant.history import find_history
from lit_rl.plant.model import Controller
from lit_rl.plant.responses import step_responses
from lit_rl.plant.rewards import ByFormula, Learned
from lit_rl.plant.tape import Stretches, Tape
from tests.oven import DELAY, earnings, play, sloppy, write_spec


def judges_of(table, folder=".", **keys):
    log = read_log(write_spec(folder, table, **keys))
    return Judges(log, log.split()[1])


@pytest.fixture(scope="module")
def judges(tmp_path_factory):
    return judges_of(play(sloppy()), tmp_path_factory.mktemp("oven"))


def judge(judges, rule):
    act = lambda state, _: rule(state[:, :1], state[:, 1:2], None).clamp(0, 100)  # noqa: E731
    return judges.judge(judges.try_out(Controller(judges.tape.past(0, 0), act)))


def follows(temp, target, _):
    return target - 100 + 0.5 * (target - temp)


def test_it_finds_the_dead_time_the_gain_and_the_set_point(judges):
    assert judges.plant.past.earlier_levers > DELAY
    assert judges.plant.given.tolist() == [False, True]
    (response,) = step_responses(judges)
    steps = np.arange(1, len(response.mean) + 1)
    exact = 10 * (1 - 0.8 ** (steps - DELAY).clip(0))
    assert (response.size, response.is_shown) == (10, True)
    assert response.mean[:, 0] == pytest.approx(exact, abs=0.5)
    assert not response.mean[:, 1].any()


def test_the_operators_own_actions_give_the_log_back_in_every_world(judges):
    tape, rows = judges.tape, judges.tape.whole_stretches(50)
    act = lambda _, step: tape.levers[rows[step]].repeat(len(judges.worlds.member), 1)  # noqa: E731
    stretches = Stretches(rows, torch.ones_like(rows))
    rollout = judges.plant.roll(Controller(tape.past(0, 0), act), stretches, judges.worlds)
    assert (rollout.after - tape.after[rows][:, None]).abs().max() < 0.01
    assert (rollout.rewards - tape.rewards[rows][:, None]).abs().max() < 0.01


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [(follows, BETTER), (lambda temp, target, _: target - 120 + 40 * (target < 150), WORSE)],
)
def test_the_forecast_holds_the_true_reward(judges, rule, verdict):
    said, _, forecast, _ = judge(judges, rule)
    assert said == verdict
    assert forecast.low < earnings(rule) < forecast.high
    assert forecast.operator == pytest.approx(judges.tape.rewards[judges.starts[0] :].mean())


def test_a_quiet_spell_in_the_unseen_rows_does_not_flatter_a_policy():
    table = play(sloppy()).with_columns(  # the target moves nothing but the operator
        target=pl.when(pl.col("run") < 16).then("target").otherwise(150.0)
    )
    said, _, forecast, _ = judge(judges_of(table), lambda temp, *_: 50 + 0 * temp)
    assert forecast.low < earnings(lambda *_: 50) < forecast.policy - 3
    assert said == CANNOT_TELL


def test_there_is_no_figure_for_a_policy_far_beyond_the_log(judges):
    said, reason, forecast, _ = judge(judges, lambda temp, *_: 0 * temp + 100)
    assert (said, forecast) == (WORSE, None)
    assert "gas well beyond" in reason


def test_earning_more_past_a_limit_is_not_better():
    judges = judges_of(play(sloppy()), limits="{temp: [null, 160]}")
    said, reason, forecast, shares = judge(judges, follows)
    assert forecast.low > forecast.operator
    assert shares["policy"] > shares["operator"]
    assert said == CANNOT_TELL
    assert "past a limit" in reason


class Integrating:
    def __call__(self, temp, target, gas):
        moved, self.last = temp - getattr(self, "last", 150), temp
        return gas - 0.5 * moved - 0.05 * (temp - 150)


@pytest.mark.parametrize(
    "operator", [lambda temp, *_: 50 + (150 - temp), Integrating(), lambda *_: 50.0]
)
def test_an_operator_who_is_a_formula_leaves_the_effect_unknown(operator):
    judges = judges_of(play(operator, begin=vars(operator).clear))
    (response,) = step_responses(judges)
    assert not response.is_shown
    assert "does not show what gas does" in response.test
    assert judge(judges, follows).verdict == CANNOT_TELL


def test_without_a_formula_the_reward_is_learned():
    table = play(sloppy())
    table.select(
        episode="run",
        obs_0="temp",
        obs_1="target",
        action_0="gas",
        reward=-(pl.col("temp") - pl.col("target")).abs(),
    ).write_csv("plain.csv")
    log = read_log("plain.csv")
    judges = Judges(log, log.split()[1])
    said, _, forecast, _ = judge(judges, follows)
    assert isinstance(judges.plant.reward, Learned)
    assert said == BETTER
    assert forecast.low < earnings(follows) < forecast.high


def test_a_learned_reward_does_without_readings_that_only_go_with_it():
    miss = (pl.col("temp") - pl.col("target")).abs()
    noise = np.random.default_rng(0).normal(0, 10, (12, 4000))
    proxies = {f"obs_{i}": miss + pl.Series(noise[i]) for i in range(4, 12)}
    play(sloppy()).select(
        episode="run", obs_0="temp", obs_1="target", obs_2=0, obs_3=0, **proxies, action_0="gas",
        reward=-miss.shift(-1, fill_value=0),
    ).write_csv("plain.csv")  # fmt: skip
    learned = Learned(Tape(read_log("plain.csv")), 1, 300, torch.Generator().manual_seed(0))
    assert {0, 1, 24} <= set(learned.used.tolist())  # the next temp and target, and the lever
    assert len(learned.used) < 8


@pytest.mark.parametrize(
    "reward",
    [
        "-(next(temp) - target) ** 2 / 100 - 2 * (temp > 155) + (gas <= 40)",
        "sqrt(temp) + log(temp) - exp(-gas / 50) + min(temp, target, 152) - max(gas, 50)",
        "clip(diff(temp, 2), -1, 1) + lag(gas) / 9 + mean(temp, 4) + gas ** 1.5 / 99",
        "(target == 150 or not temp < 150) - 3 * (target != 150 and temp >= 150)",
        "-abs(miss) - fuel",
    ],
)
def test_a_formula_in_a_rollout_gives_what_it_gave_in_the_log(reward):
    table = play(sloppy(), range(3)).with_columns(fuel=pl.col("gas") / 7)
    keys = {"derived": "{miss: temp - target}", "actions": "{gas: {range: [0, 100], move_cost: 1}}"}
    tape = Tape(read_log(write_spec(".", table, reward=reward, **keys)))
    rows = tape.whole_stretches(100)
    levers = tape.levers[rows].requires_grad_()
    ours = ByFormula(tape)(tape.readings[rows], levers, tape.after[rows])
    assert ours[4:].detach() == pytest.approx(tape.rewards[rows][4:], abs=1e-3)
    assert torch.autograd.grad(ours.sum(), levers)[0].isfinite().all()
    assert ("fuel" in tape.names) == ("fuel" in reward)


def test_a_formula_that_float32_cannot_follow_is_not_trusted():
    table = play(sloppy(), range(3)).with_columns(meter=1e9 + pl.col("gas").cum_sum() / 100)
    assert not ByFormula(Tape(read_log(write_spec(".", table, reward="-diff(meter)")))).holds()


def test_recipes_and_ramps_are_set_points_and_coarse_or_integrating_readings_are_not():
    step = pl.int_range(pl.len()).over("run")
    table = play(sloppy()).with_columns(
        recipe=(step / 30).sin(),
        ramp=step.clip(0, 100 + pl.col("run")) * (1 + pl.col("run")) / 8,
        coarse=(pl.col("temp") / 5).round(),
        burnt=(pl.col("gas").round().shift(1, fill_value=0) - 50).cum_sum().over("run"),
    )
    names = "[temp, recipe, ramp, coarse, burnt]"
    tape = Tape(read_log(write_spec(".", table, observations=names, reward="-temp")))
    assert find_history(tape).given.tolist() == [False, True, True, False, False]


def test_what_integrates_a_creeping_lever_is_no_set_point():
    step = pl.int_range(pl.len())
    gas = 50 + 40 * (1 - 2 * (step // 70 % 2)) + (step % 7) * 1e-4
    table = play(sloppy()).with_columns(gas=gas, temp=500 + ((gas - 50) / 400).cum_sum().shift(1))
    assert not find_history(Tape(read_log(write_spec(".", table)))).given[0]


def test_a_spike_breaks_a_stretch():
    table = play(sloppy(), range(3))
    table[300, "temp"] = 9999.0
    assert Tape(read_log(write_spec(".", table))).lengths.tolist() == [199, 99, 98, 199]


@pytest.mark.parametrize(
    ("rows", "keys", "cause"),
    [
        (4000, {"reward": None}, "no rewards"),
        (60, {}, "takes 100 transitions"),
        (300, {"episode": None}, "did not see"),
        (4000, {"episode": "short"}, "stretches have about 4 steps"),
    ],
)
def test_a_log_that_cannot_give_a_forecast_says_why(rows, keys, cause):
    table = play(sloppy()).head(rows).with_columns(short=pl.int_range(rows) // 5)
    assert cause in judges_of(table, **keys).obstacle
