import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import TransformObservation

from lit_rl import TD3
from lit_rl.agents.starting import start_from
from lit_rl.callbacks.phases import TetheredQ
from lit_rl.callbacks.pretraining import Pretraining
from lit_rl.workflows.evaluate import evaluate
from tests.driving import AllTraced, fit, moved, saved, train

ON_MACHINE = "--model TD3 --env.id tests.toys:Machine-v0 --model.gamma 0.5"


class Slope(torch.nn.Module):
    def __init__(self, level, slope):
        super().__init__()
        self.line = torch.nn.Parameter(torch.tensor([level, slope]))

    def forward(self, state, action):
        return self.line[0] + self.line[1] * action[:, 0]


def with_lines(mu, *lines, **settings):
    """An agent whose μ is the same in every state, and whose critics are lines in the action."""
    agent = train(TD3("tests.toys:Machine-v0", reward_scale=1, **settings), 2)
    for network in (agent.mu, agent.mu_target):
        network.rescale(torch.zeros(1), torch.tensor([mu]))
    agent.critic = agent.critic_target = torch.nn.ModuleList(Slope(*line) for line in lines)
    batch = agent.storage.gather(np.arange(2))
    return agent, batch._replace(reward=torch.ones(2), discount=torch.tensor([0.5, 0]))


def test_the_target_takes_the_lower_critic_at_an_action_within_the_limits():
    agent, batch = with_lines(3.0, (0.0, 8.0), (5.0, 1.0), target_noise=0)
    assert agent.td_target(batch).tolist() == [1 + 0.5 * 6, 1]
    batch = batch._replace(action=agent.middle.expand(2, 1))
    loss, priorities, _ = agent.critic_loss(batch)
    assert (loss.item(), priorities.tolist()) == ((16 + 1 + 1 + 16) / 4, [4, 4])


def test_the_noise_in_a_target_is_cut_at_two_deviations():
    agent, batch = with_lines(0.0, (0.0, 2.0), (9.0, 0.0), target_noise=0.1)
    targets = torch.stack([agent.td_target(batch)[0] for _ in range(300)])
    assert torch.stack(targets.aminmax()).tolist() == pytest.approx([0.8, 1.2])


@pytest.mark.parametrize(("mu", "gradient"), [(0.5, -2), (4.0, 3 - 2)])
def test_mu_climbs_the_first_critic_and_leaves_it_alone(mu, gradient):
    agent, batch = with_lines(mu, (0.0, 2.0), (0.0, -7.0))
    agent.actor_loss(batch).loss.backward()
    assert agent.mu.last.bias.grad.item() == pytest.approx(gradient)
    assert agent.critic[0].line.grad is None


def with_readings(count):
    space = gym.spaces.Box(-8, 8, (count,))
    return TransformObservation(gym.make("Pendulum-v1"), lambda obs: np.resize(obs, count), space)


@pytest.mark.parametrize(
    ("readings", "steps", "deviation"), [(40, 10, 1), (40, 80, 0.01 * 40**2 / 80), (32, 10, 0)]
)
def test_the_blur_of_many_readings_falls_with_the_steps(readings, steps, deviation):
    agent = train(TD3(with_readings(readings), blur=0.01), steps)
    seen = agent._blurred(torch.ones(500, readings))  # which count as 0 until the first update
    assert seen.std().item() == pytest.approx(deviation, rel=0.03)


def test_the_blur_is_traced_and_a_trained_policy_goes_on_without_it():
    first = train(TD3(with_readings(40), blur=2, learning_starts=5), 60, AllTraced())
    assert first.blur.item() == 1
    first.trainer.save_checkpoint("first.ckpt")
    agent = TD3(with_readings(40), blur=2)
    agent.connect()
    start_from(agent, torch.load("first.ckpt"))
    assert train(agent, 10).blur.item() == 0


def test_it_learns_in_traces_with_mu_stepping_less_often():
    agent = TD3("tests.toys:Machine-v0", gamma=0.5, learning_starts=100, policy_delay=3)
    train(agent, 1000, AllTraced())
    counts = [next(iter(own.state.values()))["step"] for own in agent.trainer.optimizers]
    assert counts == [900, 300]
    obs = torch.tensor([[-0.8], [0.4]])
    assert agent(obs).flatten().tolist() == pytest.approx([-0.4, 0.2], abs=0.12)


@pytest.mark.parametrize("method", "ABCDEF")
def test_every_method_pretrains_it_and_goes_online(method, half_log):
    pretrain = f"--pretrain.log {half_log} --pretrain.method {method} --pretrain.updates 60"
    run = fit(f"{ON_MACHINE} {pretrain} --model.learning_starts 10 --stop.steps 30")
    if method in "AEF":  # on a log without variety, Q's gradient leads the others anywhere
        assert min(evaluate(run, episodes=3).returns) > -1.5
    offline = {"A": 240, "B": 60}.get(method, 300)
    assert saved(run)["training"]["updates"] == offline + 20


def test_a_frozen_policy_stays_the_clone_while_its_critics_learn(half_log):
    pretrain = f"--model TD3 --pretrain.log {half_log} --pretrain.updates 10 --pretrain.method"
    clone, frozen = (saved(fit(f"{pretrain} {method}"))["state_dict"] for method in "AD")
    assert moved(clone, frozen) == {"critic", "critic_target"}


@pytest.mark.parametrize(("age", "tether"), [(None, 60), (0.0, 60), (4.0, 15)])
def test_the_tether_holds_every_row_and_halves_as_the_run_ages(age, tether):
    agent, batch = with_lines(0.5, (0.0, 2.0), (0.0, 2.0), target_noise=0)
    batch = batch._replace(action=agent.middle.expand(2, 1), logged=torch.tensor([True, False]))
    batch = batch._replace(age=None if age is None else torch.tensor(age))
    added = TetheredQ().loss(agent, batch).loss - agent.loss(batch).loss
    assert added.item() == pytest.approx(tether * 0.5**2)


def test_online_the_policy_waits_for_its_critics_and_the_noise_rises_slowly(half_log):
    pretrain = f"--pretrain.log {half_log} --pretrain.method E --pretrain.updates 60"
    command = f"{ON_MACHINE} {pretrain} --model.learning_starts 10 --pretrain.settling_steps 40"
    runs = [fit(f"{command} --stop.steps {steps}") for steps in (0, 40, 50)]
    handover, waiting, learning = (saved(run)["state_dict"] for run in runs)
    assert moved(handover, waiting) - {"units"} == {"critic", "critic_target"}
    assert "mu" in moved(waiting, learning)
    course = Pretraining("E", str(half_log), updates=1, settling_steps=40)
    agent = train(TD3("tests.toys:Machine-v0"), 20, course)
    assert agent.noise_scale == pytest.approx(0.1 + (0.3 - 0.1) * 20 / (5 * 40))
