import numpy as np
import pytest
import torch

from lit_rl import load_policy, read_log
from lit_rl.plant.habit import straight_rule
from tests.driving import fit
from tests.oven import play, write_spec


def log_of(rule, runs=3, whims=0.0, **keys):
    random, whim = np.random.default_rng(0), [0.0]

    def operator(temp, target, gas):
        whim[0] = 0.9 * whim[0] + 0.44 * random.normal()
        return float(np.clip(rule(temp, target) + whims * whim[0], 0, 100))

    return write_spec(".", play(operator, range(runs)), **keys)


def straight(temp, target):
    return 50 + 0.5 * (target - temp)


def test_the_line_is_the_operators_own():
    line = straight_rule(read_log(log_of(straight)))
    states = torch.tensor([[150.0, 150, 7], [140, 170, 7]])  # further columns are the past
    assert line(states).flatten().tolist() == pytest.approx([50, 65], abs=0.05)


def test_whims_are_no_bends_but_a_threshold_is_one():
    assert straight_rule(read_log(log_of(straight, whims=6)))
    assert not straight_rule(read_log(log_of(lambda temp, target: 30 + 40 * (temp < target))))
    assert not straight_rule(read_log(log_of(straight, runs=11)))


def test_method_f_clones_a_short_log_without_its_whims():
    spec, errors = log_of(straight, runs=2, whims=6), {}
    states = np.stack(np.meshgrid(*[np.linspace(135, 165, 7)] * 2), 2).reshape(-1, 2)
    for method in "AF":
        options = f"--pretrain.log {spec} --pretrain.method {method} --pretrain.updates 1000"
        gas = load_policy(fit(f"--config naf_offline {options}"))(states)[:, 0]
        plane = np.c_[states, np.ones(len(states))]
        errors[method] = np.std(gas - plane @ np.linalg.lstsq(plane, gas)[0])
    assert errors["F"] < errors["A"] / 3
