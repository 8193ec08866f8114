import math

import numpy as np
import pytest
import torch

from lit_rl import NAF, EnvConfig, load_policy
from lit_rl.networks.actor_critic import Critic
from lit_rl.workflows.evaluate import evaluate
from tests.driving import Gradients, fit, train
from tests.toys import Machine

MACHINE = "tests.toys:Machine-v0"


def constant(head, outputs):
    last = head.last
    with torch.no_grad():
        last.weight.zero_()
        last.bias.copy_(torch.tensor(outputs))
    return head


def softplus_of(value):
    return math.log(math.expm1(value))


def test_the_advantage_uses_the_full_cholesky_factor():
    critic = constant(Critic([1, 4], 2, False), [5, softplus_of(1), softplus_of(3), 2])
    assert critic.q(torch.zeros(1, 1), torch.ones(1, 2), torch.zeros(1, 2)).item() == pytest.approx(
        5 - 9
    )


def test_with_mu_past_a_limit_the_value_is_that_at_the_limit():
    critic = constant(Critic([1, 4], 1, False), [5, softplus_of(1)])
    q = critic.q(torch.zeros(2, 1), torch.tensor([[1.0], [0.0]]), torch.full((2, 1), 3.0))
    assert q.tolist() == pytest.approx([5, 5 - (3**2 - 2**2) / 2])


@pytest.mark.parametrize("mu", [[0.0, 0.0], [0.75, -3.0]])
def test_the_value_is_the_mean_of_q_over_the_noise(mu):
    critic = constant(Critic([1, 4], 2, False), [5, softplus_of(1), softplus_of(3), 2])
    mu = torch.tensor([mu] * 4)
    noise = 0.5 * torch.tensor([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    q = critic.q(torch.zeros(4, 1), (mu.clamp(-1, 1) + noise).clamp(-1, 1), mu, 0.5)
    assert q.mean().item() == pytest.approx(5)
    assert q.std() > 0.5


def test_values_are_float32_under_mixed_precision():
    critic = constant(Critic([1, 4], 1, False), [2049.0, 0.0])
    state = torch.zeros(1, 1)
    with torch.autocast("cpu", torch.bfloat16):
        assert critic.value(state).item() == critic.q(state, state, state).item() == 2049


def test_a_very_negative_raw_diagonal_is_still_positive():
    critic = constant(Critic([1, 4], 1, False), [0.0, -200.0])
    assert critic.q(torch.zeros(1, 1), torch.ones(1, 1), torch.zeros(1, 1)).item() < 0


def test_targets_bootstrap_through_a_time_limit_in_float32():
    agent = train(NAF(MACHINE, gamma=1, reward_scale=1), 10)
    constant(agent.critic_target, [2048.0, 0.0])
    last = agent.storage.gather(np.array([9]))._replace(reward=torch.ones(1))
    with torch.autocast("cpu", torch.bfloat16):
        assert agent.td_target(last).item() == 2049


def test_every_weight_gets_a_gradient_under_mixed_precision():
    gradients = Gradients()
    train(NAF("tests.toys:Aim-v0", learning_starts=10), 15, gradients, precision="bf16-mixed")
    assert (gradients.updates, gradients.missing) == (5, set())


def test_targets_move_softly():
    agent = train(NAF(MACHINE, tau=0.25, policy_tau=0.5), 1)
    constant(agent.critic, [8.0, 0.0]), constant(agent.critic_target, [4.0, 0.0])
    constant(agent.mu, [1.0]), constant(agent.mu_target, [0.0])
    agent.after_update()
    state = torch.zeros(1, 1)
    assert (agent.critic_target.value(state).item(), agent.mu_target(state).item()) == (5, 0.5)


@pytest.mark.parametrize(("noise", "correlation", "last"), [("gaussian", 0, 1), ("ou", 0.85, 1.86)])
def test_noise_is_in_half_ranges_and_restarts_with_each_episode(noise, correlation, last):
    Machine.actions.clear()
    agent = NAF(MACHINE, noise=noise, noise_scale=0.1, learning_starts=9999)
    agent.connect()
    constant(agent.mu_target, [0.0])
    train(agent, 5000)
    actions = np.reshape(Machine.actions, (500, 10))
    assert actions.std(0)[[0, 9]] == pytest.approx([0.1, 0.1 * last], rel=0.1)
    assert np.corrcoef(actions[:, 8], actions[:, 9])[0, 1] == pytest.approx(correlation, abs=0.1)


def test_naf_learns_two_levers_in_their_own_units_from_nested_observations():
    run = fit(
        "--model NAF --model.gamma 0 --model.learning_starts 100 --model.policy_tau 0.05 "
        "--env.id tests.toys:Aim-v0 --stop.steps 1200"
    )
    assert min(evaluate(run, episodes=5).returns) > -0.2  # the middle of both levers gives −3.7
    policy = load_policy(run)
    one = policy({"level": 1030, "more": (1, [0.0])})
    assert one == pytest.approx([30, 0.005], rel=0.2)
    many = policy({"level": [1030, 1070], "more": ([1, 0], [[0.0], [0.0]])})
    assert many[0] == pytest.approx(one, rel=1e-5)
    assert many[1] == pytest.approx([70, -0.005], rel=0.2)


def test_several_environments_each_have_their_own_noise():
    agent = train(NAF(EnvConfig(MACHINE, num_envs=3), learning_starts=9999), 3)
    assert len(set(agent.exploration.level.flatten())) == 3
