import json
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from lit_rl import load_policy, read_log
from lit_rl.machines import memory
from lit_rl.machines.controller import Step
from lit_rl.machines.probing import Probing
from lit_rl.plant.history import find_history
from lit_rl.plant.model import Plant
from lit_rl.plant.tape import Tape
from lit_rl.plant.watch import Watch
from lit_rl.worker import Worker
from lit_rl.workflows.learning.lesson import Lesson
from lit_rl.workflows.learning.schedule import Schedule
from tests.driving import fit, refusal, rows, saved
from tests.machines.test_operate import LIVE, SAFE, Wired
from tests.oven import play, sloppy, write_spec

KEYS = LIVE | {"actions": "{gas: {range: [0, 100], max_step: 20}}"}
ON = "--env.simulated true --env.spec"


@pytest.fixture(autouse=True)
def _without_faults():
    Wired.plan, Wired.latest = (None, 0, 0), None


def test_a_log_too_short_for_the_gate_leads_to_a_policy_that_beats_its_operator():
    spec = write_spec(".", table := play(sloppy(), range(2)), **KEYS)
    start = fit(f"--config naf_offline --pretrain.log {spec} --pretrain.updates 200")
    assert not saved(start)["history"]["rehearsal"]["improved"]
    limits = "--pretrain.updates 1500 --env.window 300 --stop.steps 901"
    run = fit(f"--init_from {start} {ON} {spec} {limits}")
    (lesson,) = json.loads((run / "summary.json").read_text())["rounds"]
    assert (lesson["step"], lesson["event"]) == (501, "new policy")
    wired, operator = Wired.latest, -(table["temp"] - table["target"]).abs().mean()
    assert [row["steps"] for row in rows(run)] == [300, 600, 900]
    assert rows(run)[-1]["return"] / 300 > operator / 2
    ours = [step for step, gas in wired.written.items() if gas != SAFE]
    assert max(abs(wired.written[step] - wired.stood[step]) for step in ours) <= 20 + 1e-4
    assert (wired.written[900], wired.closed) == (SAFE, True)
    assert load_policy(run).history["rehearsal"]["improved"]


@pytest.fixture
def lessons(monkeypatch):
    """In place of the process that learns: each round takes the next, and notes its rows."""
    planned, given = [], []

    def start(_, job, policy, steps, seed, rehearses):
        given.append(steps)
        answer, lesson = Future(), planned.pop(0)
        if isinstance(lesson, Exception):
            answer.set_exception(lesson)
        elif lesson:
            answer.set_result(lesson)
        return answer

    monkeypatch.setattr(Worker, "start", start)
    return planned, given


def probed(run, name="record"):
    record = pl.read_csv(run / f"{name}.csv").with_row_index()[:-1]  # the last is the fallback's
    moved = (pl.col("gas") - pl.col("policy's gas")).abs() > 0.01
    return record.filter(moved, pl.col("in charge") == "policy")["index"]


FREE = LIVE | {"actions": "{gas: [0, 100]}"}


def test_a_round_that_fails_or_never_ends_stops_nothing_and_the_run_resumes(clone, table, lessons):
    spec, (planned, given) = write_spec(".", table, **FREE), lessons
    planned += [Lesson("", unshown=("gas",)), MemoryError("none left")]
    run = fit(f"--init_from {clone} {ON} {spec} --stop.steps 560 --env.window 100")
    assert (probed(run).min() >= 20, probed(run).max()) == (True, 500)
    (note,) = json.loads((run / "summary.json").read_text())["rounds"]
    assert "MemoryError none left" in note["reason"]
    written = list(Wired.latest.written.values())
    assert given[1]["rows"][:, 2].tolist() == pytest.approx(written[:500])
    planned.append(None)
    fit(f"--ckpt_path {run} --stop.steps 700 --env.simulated false")
    assert (len(pl.read_csv(run / "record_2.csv")), given[2]["count"]) == (140, 559 + 19)
    assert [row["episode"] for row in rows(run)] == [1, 2, 3, 4, 5, 6]
    assert max(row["length"] for row in rows(run)) == 100


def test_the_guard_does_not_widen_for_a_policy_that_stays(clone, table, lessons):
    spec, wide = write_spec(".", table, **FREE), Lesson("", ranges={"temp": (0, 999)})
    lessons[0].extend([wide, wide])
    Wired.plan = "far", 510, 1
    run = fit(f"--init_from {clone} {ON} {spec} --stop.steps 512")
    assert pl.read_csv(run / "record.csv")["in charge"][510] == "fallback (far from the log: temp)"


def test_a_run_that_someone_sent_brings_no_connection_of_its_own(clone, table, capsys):
    run = fit(f"--init_from {clone} {ON} {write_spec('.', table, **FREE)} --stop.steps 2")
    write_spec(".", table, **FREE | {"connect": "theirs.Plant"})
    Path("theirs.py").write_text("open('sprung', 'w')")
    assert "add --allow theirs" in refusal(capsys, f"fit --ckpt_path {run} --stop.steps 4")
    assert not Path("sprung").exists()


def test_what_was_really_applied_is_learned_from_and_bad_readings_are_not(clone, table, lessons):
    spec, (planned, given) = write_spec(".", table, **FREE), lessons
    planned += [Lesson("")] * 2
    for fault in ("override", "nan"):
        Wired.plan = fault, 10, 1
        fit(f"--init_from {clone} {ON} {spec} --stop.steps 21")
    assert given[0]["rows"][9, 2] == 5
    assert np.flatnonzero(given[1]["rows"][:, -1] == 0).tolist() == [0, 10, 11]


@pytest.mark.parametrize(("confirmed", "kept"), [("temp", 600), (None, 700)])
def test_a_suspected_change_starts_the_probing_and_only_a_confirmed_one_drops_the_old_rows(
    clone, table, lessons, monkeypatch, confirmed, kept
):
    answers = iter(["temp", confirmed])
    alarm = SimpleNamespace(altered=lambda _: next(answers))
    monkeypatch.setattr(memory.Memory, "has_slumped", lambda own, _: own.count >= 160)
    spec, (planned, given) = write_spec(".", table, **FREE), lessons
    planned += [Lesson("", watch=alarm), Lesson("")]
    run = fit(f"--init_from {clone} {ON} {spec} --stop.steps 720")
    rounds = json.loads((run / "summary.json").read_text())["rounds"]
    assert [(own["event"], own["step"]) for own in rounds] == [
        ("plant may have changed", 201),
        *[("plant changed", 701)] * bool(confirmed),
        ("same policy", 701),
    ]
    assert (given[1]["changed"], given[1]["count"]) == (bool(confirmed), kept)


@pytest.mark.parametrize(
    ("is_behind", "probes", "gaps"),
    [
        (True, ["gas"], [500, 1000, 2000]),
        (False, ["gas"], [600, 2000, 2000]),
        (False, [], [600, 2000, 8000]),
    ],
)
def test_rounds_come_sooner_while_waiting_costs_something(is_behind, probes, gaps):
    for count, gap in zip((600, 2000, 8000), gaps, strict=True):
        parts = {"memory": SimpleNamespace(count=count), "probing": SimpleNamespace(offsets=probes)}
        assert Schedule._gap(SimpleNamespace(is_behind=is_behind, **parts)) == gap


def test_the_watch_tells_a_weaker_lever_from_a_disturbance_and_from_the_same_plant():
    def tape_of(steps):
        return Tape(read_log(write_spec(".", steps)))

    tape = tape_of(play(sloppy(), range(8)))
    watch = Watch(Plant(tape, find_history(tape), members=1, seed=0))
    for seed in range(20, 26, 2):
        steps = play(sloppy(seed), [seed, seed + 1, seed + 100])
        same, weaker, drifting = (
            tape_of(steps.with_columns(gas=gas))
            for gas in (pl.col("gas"), 4 * pl.col("gas") - 150, pl.col("gas") + 20)
        )
        assert [*map(watch.altered, (same, weaker, drifting))] == [None, "temp", None]


def test_memory_keeps_the_first_and_the_latest_steps_and_joins_none_across_a_gap(
    table, monkeypatch
):
    monkeypatch.setattr(memory, "FIRST", 8)
    monkeypatch.setattr(memory, "LATEST", 8)
    log, random = read_log(write_spec(".", table)), np.random.default_rng(0)
    for count in random.integers(1, 80, 30).tolist():
        kept, follows = memory.Memory(log), random.random(count) < 0.8
        for step in range(count):
            kept.add(Step({"temp": 1000 + step, "target": 0, "gas": 0}, -step, follows[step]))
        steps = (kept.rows[:, 0] - 1000).astype(int).tolist()
        assert len(steps) <= 16
        assert {*range(min(8, count)), *range(max(0, count - 6), count)} <= set(steps)
        joined = kept.after(log, log.past).select(slice(len(log), None))
        expected = [step for step in steps if step + 1 in steps and follows[step + 1]]
        assert (joined.observations[:, 0] - 1000).tolist() == expected
        assert (-joined.rewards).tolist() == expected


def test_only_steps_that_earn_less_than_of_late_are_a_slump(table):
    kept, slumps = memory.Memory(read_log(write_spec(".", table))), []
    for reward in [-1, -2, -3, -4, -5, -6, -4, -7]:
        for _ in range(2):
            kept.add(Step({"temp": 0, "target": 0, "gas": 0}, reward, True))
        slumps.append(kept.has_slumped(2))
    assert slumps[-2:] == [False, True]  # a fifth of the first six are below −5


def test_probes_are_small_even_and_only_on_the_chosen_levers(table):
    actions = "{gas: [0, 100], fan: {values: [0, 1]}}"
    log = read_log(write_spec(".", table.with_columns(fan=0), actions=actions))
    probing, wish = Probing(log, np.random.default_rng(0)), {"gas": 50.0, "fan": 0.0}
    assert probing(wish) == wish
    probing.choose(wish)
    tried = pl.DataFrame([probing(wish) for _ in range(5000)])[100:]
    size = table["gas"].std() / 2
    assert sorted(tried["gas"].unique()) == pytest.approx([50 - size, 50 + size], abs=0.01)
    assert tried["gas"].mean() == pytest.approx(50, abs=1)
    probing.choose(["gas"], is_ahead=True)
    assert max(probing(wish)["gas"] for _ in range(200)) == pytest.approx(50 + 2.5 * size, abs=0.1)
    assert (tried["fan"] != 0).mean() == pytest.approx(0.1, abs=0.04)


def test_probes_fit_a_levers_pace_and_halve_when_they_near_a_limit(clone, table, lessons):
    slow = read_log(write_spec(".", table, actions="{gas: {range: [0, 100], max_step: 3}}"))
    (probing := Probing(slow, np.random.default_rng(0))).choose(["gas"], is_ahead=True)
    assert max(probing({"gas": 50.0})["gas"] for _ in range(200)) == 51.5
    lessons[0].append(Lesson(""))
    Wired.plan = "hot", 100, 1
    run = fit(f"--init_from {clone} {ON} {write_spec('.', table, **FREE)} --stop.steps 250")
    record = pl.read_csv(run / "record.csv")
    sizes = (record["gas"] - record["policy's gas"]).abs()
    assert sizes[150:-1].median() == pytest.approx(sizes[30:100].median() / 2, abs=0.01)
    assert sizes[30:100].median() > 1


@pytest.mark.parametrize(
    ("keys", "options", "cause"),
    [
        ({"limits": None}, "", "needs `limits:`"),
        ({"fallback": None}, "", "needs `fallback:`"),
        ({"reward": None}, "", "needs `reward:`"),
        ({}, "--pretrain.method E", "left out with env.spec"),
        ({}, "--env.id Pendulum-v1", "left out with env.spec"),
        ({}, None, "needs --init_from RUN"),
    ],
)
def test_learning_is_refused_before_the_machine_is_touched(
    clone, table, capsys, keys, options, cause
):
    start = "--config naf_offline" if options is None else f"--init_from {clone} {options}"
    assert cause in refusal(
        capsys, f"fit {start} --env.spec {write_spec('.', table, **LIVE | keys)}"
    )
    assert Wired.latest is None
