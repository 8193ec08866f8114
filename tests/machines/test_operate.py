import math
import signal
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from lit_rl import read_log
from lit_rl.errors import UserError
from lit_rl.machines.guard import CALM
from lit_rl.workflows.operate import operate
from tests.driving import refusal, start
from tests.oven import Oven, write_spec

SAFE = 47.5  # by which the fallback's writes are told from the policy's
LIVE = {
    "observations": "[target, temp]",  # not in the order of training
    "actions": "{gas: {range: [0, 100], max_step: 3, min_hold: 2}}",
    "limits": "{temp: [null, 185]}",
    "fallback": f"{{gas: {SAFE}}}",
    "clock": "machine",
    "connect": f"{{class_path: {__name__}.Wired, init_args: {{seed: 0}}}}",
}


class Wired:
    """The oven. From step `at`, for `lasts` steps, it has the fault named in `plan`."""

    plan, latest = (None, 0, 0), None

    def __init__(self, seed):
        Wired.latest, (self.fault, self.at, self.lasts) = self, Wired.plan
        self.oven, self.step, self.gas, self.closed = Oven(), -1, 50.0, False
        self.obs, _ = self.oven.reset(seed=seed + self.at)
        self.written, self.stood, self.temps = {}, [], []  # by step

    def has(self, fault):
        return self.fault == fault and self.at <= self.step < self.at + self.lasts

    def read(self):
        if (step := self.step + 1) > 0:
            self.obs, *_ = self.oven.step([self.gas])
        self.step, (temp, target) = step, self.obs.tolist()
        self.gas = 5.0 if self.has("override") else self.gas
        self.stood.append(self.gas)
        self.temps.append(self.temps[-1] if self.has("frozen") else temp)
        if self.has("dropped"):
            raise ConnectionResetError("gone")
        if self.has("signal"):
            signal.raise_signal([signal.SIGINT, signal.SIGTERM, signal.SIGHUP][step % 3])
        if self.has("exit"):
            sys.exit(3)
        bad = {"nan": math.nan, "word": "I/O Timeout", "far": 20.0, "hot": 190.0, "none": None}
        temp = next((x for fault, x in bad.items() if self.has(fault)), self.temps[-1])
        return {"TEMP": temp, "gas": self.gas} | ({} if self.has("absent") else {"target": target})

    def write(self, levers):
        if self.has("dropped") or (self.has("refused") and levers["gas"] != SAFE):
            raise OSError("refused")
        self.gas = self.written[self.step] = levers["gas"]

    def close(self):
        self.closed = True


@pytest.fixture
def run(clone, table, heard_signals):
    def run(plan=(None, 0, 0), steps=50, mode="control", **keys):
        Wired.plan = plan
        spec = write_spec(".", table, **LIVE | keys)
        return operate(clone, spec, "record.csv", mode, steps, overwrite=True)

    return run


# Steps from a fault's start until it can be seen. In the log, this sensor stands for two at most.
FAULTS = dict.fromkeys(("nan", "word", "far", "hot", "none", "absent", "override", "refused"), 0)
FAULTS |= {"frozen": 6, "dropped": 0, "signal": 0}


@pytest.mark.parametrize("group", range(10))
def test_faults_at_random_moments_bring_the_fallback_and_break_no_rule(run, group):
    for seed in range(22 * group, 22 * group + 22):
        random, fault = np.random.default_rng(seed), list(FAULTS)[seed % len(FAULTS)]
        at, lasts = int(random.integers(3, 15)), int(random.integers(1, 4)) + FAULTS[fault]
        result = run((fault, at, lasts), steps=at + lasts + CALM + 12)
        wired, seen = Wired.latest, at + FAULTS[fault]
        *_, ending = wired.written.values()
        assert (ending, wired.closed) == (SAFE, True)
        first = min(step for step, gas in wired.written.items() if gas == SAFE)
        assert first == (at + lasts if fault == "dropped" else seen), (seed, fault)
        assert (result.signal is not None) == (fault == "signal")
        ours = {step: gas for step, gas in wired.written.items() if gas != SAFE}
        moves = [step for step, gas in ours.items() if abs(gas - wired.stood[step]) > 1e-4]
        assert max(abs(gas - wired.stood[step]) for step, gas in ours.items()) <= 3 + 1e-4
        assert min(np.diff(moves), default=2) >= 2
        assert not ours.keys() & range(seen, seen + CALM)
        assert fault == "signal" or max(ours) >= seen + CALM, (seed, fault)  # the policy is back


def test_the_policy_gets_each_reading_by_name_and_the_record_is_a_log(run, clone):
    keys = {
        "time": "when",
        "period": "1min",
        "separator": '";"',
        "decimal": '","',
        "hold": "[temp]",
    }
    run(("nan", 40, 1), steps=300)
    wired = Wired.latest
    log = read_log(write_spec(".", pl.read_csv("record.csv"), **LIVE))
    kept = [step for step in range(299) if step not in (39, 40)]
    assert log.observations[:, 1] == pytest.approx([wired.temps[step] for step in kept], abs=1e-3)
    assert log.actions[:, 0] == pytest.approx([wired.written[step] for step in kept], abs=1e-3)
    assert log.rewards.mean() > -5
    spec = Path("oven.yaml")
    keys["actions"] = "{gas: {range: [0, 100], min_hold: 2min}}"
    table = pl.read_csv("oven.csv").with_columns(when=1_800_000_000 + pl.int_range(300) * 60)
    write_spec(".", table, **LIVE | keys)
    table.write_csv("oven.csv", separator=";", decimal_comma=True)
    operate(clone, spec, "dated.csv", "control", 60)
    spec.write_text(spec.read_text().replace("oven.csv", "dated.csv"))
    assert (len(dated := read_log(spec)), dated.episode.max()) == (57, 0)


def test_shadow_writes_nothing_and_shows_what_the_policy_would_do(run):
    result = run(mode="shadow", limits=None, fallback=None)
    record = pl.read_csv("record.csv")
    assert (Wired.latest.written, result.steps, len(record)) == ({}, {"operator": 50}, 50)
    wanted = 1.5 * record["target"] - 100 - 0.5 * record["temp"]
    assert record["policy's gas"].to_numpy() == pytest.approx(wanted.to_numpy(), abs=3)
    distance = (record["policy's gas"] - 50).abs()[:-1].mean()
    assert result.mean_distance == {"gas": pytest.approx(distance)}


def test_a_trend_towards_a_limit_is_acted_on_before_the_limit(run):
    result = run(steps=400, limits="{temp: [null, 158]}")
    record = pl.read_csv("record.csv").filter(pl.col("in charge").str.contains("heading"))
    assert result.faults["heading past its limit"]
    assert record["temp"].max() < 158


def test_a_policy_that_earns_less_than_the_operator_loses_the_levers(run, monkeypatch):
    monkeypatch.setattr(
        "lit_rl.policy.loading.Policy.step",
        lambda _, row: {"gas": 35.0 if row["target"] >= 150 else 65.0},
    )
    assert run(steps=70).faults == {"earning less than the operator": 1}
    assert Wired.latest.written[59] != Wired.latest.written[60] == SAFE


def test_the_fallback_takes_a_lost_reading_for_its_median_and_keeps_to_the_range(run, table):
    run(("nan", 5, 1), steps=8, fallback="{gas: temp}")
    assert Wired.latest.written[5] == 100
    run(("nan", 5, 1), steps=8, fallback="{gas: temp / 3}")
    written, temps = Wired.latest.written, Wired.latest.temps
    assert (written[5], written[6]) == pytest.approx(
        (table["temp"].median() / 3, temps[6] / 3), abs=0.05
    )


def test_the_fallback_is_written_when_the_connection_exits_and_missed_loudly(run):
    with pytest.raises(UserError, match=r"sys\.exit\(3\)"):
        run(("exit", 5, 1))
    assert Wired.latest.written[5] == SAFE
    with pytest.raises(UserError, match="fallback could not be written"):
        run(("dropped", 45, 99))


def test_the_record_survives_a_kill(clone, table):
    spec = write_spec(".", table, **LIVE | {"clock": None, "period": "10ms"})
    process = start(f"operate {clone} --spec {spec} --record record.csv --mode control")
    try:
        while not Path("record.csv").exists() or Path("record.csv").stat().st_size < 2000:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
    finally:
        process.kill()
        process.communicate()
    assert len(read_log(write_spec(".", pl.read_csv("record.csv"), **LIVE))) > 15


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"limits": None}, "to control a machine it needs `limits:`"),
        ({"fallback": None}, "needs `fallback:`"),
        ({"connect": None}, "needs `connect:`"),
        ({"fallback": "{temp: 3}"}, "not a lever"),
        ({"fallback": "{gas: next(temp)}"}, "uses next()"),
        ({"clock": None}, "needs a `period:`"),
        ({"observations": "[temp]"}, "and the policy ['temp', 'target']"),
        ({"limits": "{run: [0, 99]}", "episode": None}, "the connection gives no run"),
        ({"connect": "os.system"}, "a subclass of Connection"),
    ],
)
def test_control_is_refused_before_anything_is_written(clone, table, capsys, keys, cause):
    Wired.plan, Wired.latest = (None, 0, 0), None
    command = f"operate {clone} --spec {write_spec('.', table, **LIVE | keys)} --record r.csv"
    assert cause in refusal(capsys, f"{command} --mode control --steps 5")
    assert not (Wired.latest and Wired.latest.written)
    assert not Path("r.csv").exists()


def test_a_record_is_not_written_over(clone, table, capsys):
    command = f"operate {clone} --spec {write_spec('.', table, **LIVE)} --steps 5 --record"
    Path("mine.csv").write_text("mine")
    assert "exists already" in refusal(capsys, f"{command} mine.csv")
    assert "this command reads it" in refusal(capsys, f"{command} oven.csv --overwrite")
