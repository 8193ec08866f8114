import numpy as np
import pytest
import torch

from lit_rl import load_policy, read_log
from lit_rl.errors import UserError
from lit_rl.past import Past
from lit_rl.policy.memory import first_state, next_state
from lit_rl.policy.rules import Rules
from tests.driving import fit
from tests.oven import play, sloppy, write_spec


def follow(rules, wishes, start, high=10.0):
    past = Past(("x",), ("u",), 0, max(1, rules.get("min_hold", 0)))
    obey, reading = (
        Rules(past, {"u": rules}, torch.zeros(1), torch.tensor([high])),
        torch.zeros(1, 1),
    )
    state, done = first_state(past, reading, torch.tensor([[start]])), []
    for wish in wishes:
        done.append(obey(torch.tensor([[float(wish)]]), state))
        state = next_state(past, state, done[-1], reading)
    return torch.cat(done)[:, 0].tolist()


@pytest.mark.parametrize(
    ("rules", "start", "wishes", "allowed"),
    [
        ({"max_step": 2}, 5.0, [99, 99, 99, 9.5, -9], [7, 9, 10, 9.5, 7.5]),
        ({"values": [0, 4, 10]}, 0.0, [1.9, 2.1, 7.1, 99], [0, 4, 10, 10]),
        ({"values": [0, 4, 10], "max_step": 6}, 0.0, [10, 10, 0, 0], [4, 10, 4, 0]),
        ({"values": [0, 10], "min_hold": 3}, 0.0, [9, 0, 0, 0, 9, 9, 9], [10, 10, 10, 0, 0, 0, 10]),
        ({"min_hold": 2}, 5.0, [5.03125, 6, 7, 7, 8], [5, 6, 6, 7, 7]),
        (
            {"values": [0, 10], "min_hold": 3},
            9.99,
            [10],
            [10],
        ),  # a position's sensor is a little off
    ],
)
def test_each_rule(rules, start, wishes, allowed):
    assert follow(rules, wishes, start) == allowed


@pytest.mark.parametrize("seed", range(20))
def test_no_wishes_break_any_rules(seed):
    random = np.random.default_rng(seed)
    rules = {"max_step": random.uniform(2.5, 6), "min_hold": int(random.integers(1, 6))}
    rules |= {"values": [0, 2.5, 5, 7.5, 10]} if seed % 2 else {}
    done = np.array([5.0, *follow(rules, random.uniform(-3, 13, 200), 5.0)])
    assert 0 <= done.min() < done.max() <= 10
    assert abs(np.diff(done)).max() <= rules["max_step"] + 1e-5
    assert np.diff(np.flatnonzero(np.diff(done))).min() == rules["min_hold"]
    assert set(done) <= set(rules.get("values", done))


@pytest.mark.parametrize("depths", [(0, 0), (2, 0), (0, 1), (3, 5)])
def test_a_state_kept_step_by_step_is_the_logs_own(depths):
    log = read_log(write_spec(".", play(sloppy(), range(2)))).with_past(*depths)
    past, (states, levers) = log.past, map(torch.from_numpy, (log.observations, log.actions))
    assert Past.of(log.observation_names, log.action_names) == past
    for row in range(len(log)):
        if log.breaks[row]:
            state = first_state(past, states[row, :2], levers[row])
        else:
            state = next_state(past, state, levers[row - 1], states[row, :2])
            assert log.next_observations[row - 1].tolist() == state.tolist()
        assert state.equal(states[row])


def test_step_keeps_a_specs_history_and_forgets_it_on_reset():
    spec = write_spec(".", play(sloppy(), range(2)), history=2)
    policy = load_policy(
        fit(f"--config naf_offline --pretrain.log {spec} --pretrain.method A --pretrain.updates 50")
    )
    first, second = {"temp": 140, "target": 150}, {"temp": 160, "target": 155}
    assert policy.step(first) == {"gas": policy([140, 150, 140, 150])[0]}
    with pytest.raises(UserError, match="'temp' is nan"):
        policy.step(second | {"temp": np.nan})
    assert policy.step(second) == {"gas": policy([160, 155, 140, 150])[0]}
    policy.reset()
    both = policy.step({"temp": [160, 140], "target": [155, 150]})["gas"]
    assert both == pytest.approx(policy([[160, 155] * 2, [140, 150] * 2])[:, 0])
