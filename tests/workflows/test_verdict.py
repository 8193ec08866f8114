import json

import numpy as np
import pytest

from lit_rl.errors import UserError
from lit_rl.logs import read_log
from lit_rl.workflows.verdicts.imitation import BETTER, CANNOT_TELL, WORSE, judge

STATES = np.random.default_rng(0).uniform(-1, 1, (1001, 3)).round(4)


def operator(states):
    return np.sin(2 * states[:, :1]) * 0.5 - 0.3 * states[:, 1:2]


@pytest.fixture
def log_of(tmp_path):
    """One episode with a lever that runs from -1 to 1."""

    def log_of(states, actions, lever="u"):
        names = [f"s{i}" for i in range(states.shape[1])]
        header = ",".join([*names, lever])
        np.savetxt(tmp_path / "a.csv", np.c_[states, actions], "%.6f", ",", header=header)
        spec = {"files": "a.csv", "observations": names, "actions": {lever: [-1, 1]}}
        (tmp_path / "a.yaml").write_text(json.dumps(spec))
        return read_log(tmp_path / "a.yaml")

    return log_of


def test_errors_worked_by_hand(log_of):
    log = log_of(np.arange(6)[:, None], [0, 0, 0, 0.8, 0, 0])  # scored: 0, 0, 0.8, 0
    verdict = judge(lambda states: np.full(len(states), -0.2), log, [], None)
    assert (verdict.verdict, verdict.scored, verdict.moved) == (CANNOT_TELL, 4, 2)
    assert verdict.action_error == pytest.approx(np.sqrt((3 * 0.1**2 + 0.5**2) / 4))
    assert verdict.hold_last_error == pytest.approx(np.sqrt(2 * 0.4**2 / 4))
    assert verdict.mean_action_error == pytest.approx(np.sqrt((3 * 0.1**2 + 0.3**2) / 4))
    assert verdict.moved_action_error == pytest.approx(np.sqrt((0.5**2 + 0.1**2) / 2))
    assert verdict.moved_hold_last_error == pytest.approx(0.4)
    assert verdict.moved_mean_action_error == pytest.approx(0.2)
    stray = verdict.stray["u"]
    assert (stray.median, stray.max, stray.outside_operator_range) == pytest.approx((0.2, 1, 1))


def test_the_operators_own_rule_passes_despite_noise(log_of, tmp_path):
    noise = np.random.default_rng(1).normal(0, 0.15, (1001, 1))
    log = log_of(STATES, (operator(STATES) + noise).clip(-1, 1), lever=r"cost $\bad{$")
    verdict = judge(operator, log, [log.split()[0].fingerprint()], tmp_path / "plot.png")
    assert (verdict.verdict, verdict.unseen) == (BETTER, 200)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(json.dumps(verdict.as_dict()))["verdict"] == "better than the baselines"
    assert "200 of the log's 1,000" in str(verdict)


def test_a_policy_can_pass_where_holding_wins_most_rows(log_of):
    states = np.repeat(STATES[:60], 100, axis=0)
    verdict = judge(lambda s: operator(s) + 0.075, log_of(states, operator(states)), [], None)
    assert (verdict.verdict, verdict.moved) == (BETTER, 59)
    assert verdict.action_error > verdict.hold_last_error


def test_a_policy_that_memorised_its_training_rows_is_judged_on_the_rest(log_of):
    log = log_of(STATES, operator(STATES))
    train, _ = log.split()

    def memoriser(states):
        return operator(states) * (states[:, None] == train.observations).all(2).any(1)[:, None]

    assert judge(memoriser, log, [], None).verdict == CANNOT_TELL
    verdict = judge(memoriser, log, [train.fingerprint()], None)
    assert verdict.verdict != BETTER
    assert verdict.action_error >= verdict.mean_action_error


def test_nothing_is_claimed_when_training_saw_everything(log_of):
    log = log_of(STATES, operator(STATES))
    verdict = judge(operator, log, [log.fingerprint()], None)
    assert (verdict.verdict, verdict.action_error) == (CANNOT_TELL, None)
    assert "saw all" in str(verdict)


@pytest.mark.parametrize("policy", [lambda s: -operator(s), lambda s: np.nan * operator(s)])
def test_a_wrong_policy_is_worse(log_of, policy):
    verdict = judge(policy, log_of(STATES, operator(STATES)), [], None)
    assert verdict.verdict == WORSE
    json.dumps(verdict.as_dict(), allow_nan=False)


def test_untrained_policies_never_pass(log_of):
    log, random = log_of(STATES, operator(STATES)), np.random.default_rng(2)
    for _ in range(50):
        first, second = random.normal(size=(3, 16)) / 2, random.normal(size=(16, 1)) / 4
        for policy in (
            lambda s, a=first, b=second: np.tanh(np.maximum(s @ a, 0) @ b),
            lambda s, a=first: s @ a[:, :1],
            lambda s, a=first: np.full(len(s), a[0, 0]),
        ):
            assert judge(policy, log, [], None).verdict != BETTER


def test_a_gain_in_one_stretch_of_rows_is_noise(log_of):
    """Over 1,000 independent rows it would be significant, but it is a single event."""
    states = STATES * np.where(np.arange(1001) < 100, 1, 0.01)[:, None]
    log = log_of(states, operator(states))
    verdict = judge(operator, log, [], None)
    assert verdict.verdict == CANNOT_TELL
    assert "within the noise" in verdict.reason


def test_reading_the_answer_off_an_observation_does_not_pass(log_of):
    verdict = judge(lambda s: s[:, :1], log_of(STATES, STATES[:, 0]), [], None)
    assert verdict.verdict == CANNOT_TELL
    assert "is a copy" in verdict.reason


def test_policy_with_other_levers_is_refused(log_of):
    with pytest.raises(UserError, match="sets 3 levers"):
        judge(lambda s: s, log_of(STATES, operator(STATES)), [], None)
