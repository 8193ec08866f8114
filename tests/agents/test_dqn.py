import numpy as np
import pytest
import torch
from lightning import Trainer

from lit_rl import DQN, EnvConfig, WeightedDQN, load_policy
from lit_rl.networks.atoms import Atoms
from lit_rl.networks.encoders import shifted
from lit_rl.networks.predictor import contrast
from lit_rl.workflows.evaluate import evaluate
from tests.driving import Gradients, fit, rows, train

COUNTER = "tests.toys:Counter-v0"


def with_values(steps, target, online=(0.0, 0.0), kind=DQN, kwargs=None, **settings):
    """An agent that has taken some steps, with the same Q-values in every state."""
    agent = train(kind(EnvConfig(COUNTER, kwargs or {}), **settings), steps)
    with torch.no_grad():
        agent.target.last.bias.copy_(torch.tensor(target))
        agent.q.last.bias.copy_(torch.tensor(online))
    return agent, agent.storage.gather(np.arange(steps))


@pytest.mark.parametrize(
    ("kwargs", "last_target"),
    [({}, 10), ({"terminal_at": 3, "max_episode_steps": 9}, 1), ({"terminal_at": 3}, 1)],
    ids=["truncated", "terminated", "both"],
)
def test_time_limit_still_bootstraps(kwargs, last_target):
    agent, batch = with_values(3, (10.0, -5.0), gamma=0.9, kwargs=kwargs)
    assert agent.td_target(batch).tolist() == pytest.approx([10, 10, last_target])


def test_n_step_returns_stop_at_the_end_of_an_episode():
    agent, batch = with_values(4, (8.0, 0.0), gamma=0.5, n_step=3)
    assert agent.td_target(batch).tolist() == [1.75 + 1, 1.5 + 2, 1 + 4, 1 + 4]


def test_double_values_the_online_choice_with_the_target():
    agent, batch = with_values(1, (8.0, 2.0), online=(0.0, 1.0), gamma=0.5, double=True)
    assert agent.td_target(batch).item() == 1 + 0.5 * 2


def test_dueling_adds_the_value_to_centred_advantages():
    agent, batch = with_values(1, (0.0, 0.0, 0.0), online=(1.0, 3.0, 10.0), dueling=True)
    assert agent.q(batch.obs).tolist() == [[9, 11]]


def test_the_error_is_clipped_in_the_gradient():
    agent, batch = with_values(1, (100.0, 0.0), gamma=1)
    agent.loss(batch).loss.backward()
    assert agent.q.last.bias.grad[batch.action].item() == -1


def test_importance_correction_weighs_the_loss_but_not_the_new_priorities():
    agent, _ = with_values(2, (0.0, 0.0), sampler="td_error", correction=1.0)
    agent.sampler.tree.set(np.arange(2), np.array([1.0, 3.0]))
    slots, weights = agent.sampler.draw(4, 2)  # stratified, so exactly 0, 1, 1, 1
    batch = agent.storage.gather(slots[:2], weights[:2])
    assert batch.weight.tolist() == pytest.approx([1, 1 / 3])
    loss, priorities, _ = agent.loss(batch._replace(reward=torch.tensor([3.5, 9.5])))
    assert (loss.item(), priorities.tolist()) == (pytest.approx(3), [3.5, 9.5])
    assert agent.sampler.tree.weights[:2].tolist() == [1, 3]  # a loss changes nothing


def test_the_weight_is_the_summed_squared_error_of_the_next_state():
    agent, batch = with_values(
        3, (0.0, 0.0), kind=WeightedDQN, n_step=3, predict="state", td_share=0, exponent=1
    )
    for weight in agent.predictor.layers.last.parameters():
        torch.nn.init.zeros_(weight)
    agent.learner.learn(batch)
    agent.sampler.settle()
    # One step on, even with n-step returns, and scaled as the Q-network sees it.
    assert agent.sampler.tree.weights[:3] == pytest.approx(np.arcsinh([1, 2, 3]) ** 2)


def test_the_action_gap_lowers_only_the_worse_actions_target():
    agent, batch = with_values(2, (4.0, 0.0), online=(1.0, 3.0), gamma=0.5, action_gap=0.25)
    batch = batch._replace(action=torch.tensor([0, 1]))
    # Both targets are 1 + 0.5 × 4, and the first loses a quarter of its shortfall of 2.
    assert agent.loss(batch).priorities.tolist() == [2.5 - 1, 3 - 3]


def test_the_change_in_features_is_predicted_whatever_their_size():
    agent, batch = with_values(1, (0.0, 0.0), kind=WeightedDQN, predict="features", hidden=[2])
    for weight in agent.predictor.layers.last.parameters():
        torch.nn.init.zeros_(weight)
    # Normalized, the features are (−1, 1), and then (1, −1) or again (−1, 1).
    before, after = torch.tensor([[0.0, 8.0]] * 2), torch.tensor([[70.0, 10.0], [1.0, 90.0]])
    assert agent.next_state_error(before, batch, after).tolist() == pytest.approx([8, 0], abs=1e-4)


def test_the_td_error_is_mixed_in_as_a_power(monkeypatch):
    agent, batch = with_values(1, (15.0, 0.0), kind=WeightedDQN, gamma=1, td_share=0.25)
    monkeypatch.setattr(agent, "next_state_error", lambda *_: torch.tensor([81.0]))
    assert agent.loss(batch).priorities.item() == pytest.approx(27 * 2)  # 81^¾ × 16^¼


@pytest.mark.parametrize(("share", "reaches"), [(0.0, False), (1.0, True)])
def test_the_prediction_trains_the_trunk_only_if_asked(share, reaches):
    agent, batch = with_values(
        3, (0.0, 0.0), kind=WeightedDQN, predict="state", trunk_gradient=share
    )
    agent.next_state_error(agent.q.encode(batch.obs), batch, None).sum().backward()
    assert (agent.q.encode.layers.hidden[0].weight.grad is not None) == reaches


def test_targets_are_float32_under_mixed_precision():
    agent, batch = with_values(1, (2048.0, 0.0), gamma=1)
    with torch.autocast("cpu", torch.bfloat16):
        assert agent.td_target(batch).item() == 2049


def test_every_weight_gets_a_gradient_under_mixed_precision():
    env, gradients = EnvConfig("tests.toys:Match-v0", {"image": True}), Gradients()
    agent = WeightedDQN(env, double=True, learning_starts=10, max_grad_norm=10)
    train(agent, 15, gradients, precision="bf16-mixed")
    assert (gradients.updates, gradients.missing) == (5, set())


class CountingSyncs(DQN):
    syncs = 0

    def sync_target(self):
        CountingSyncs.syncs += 1
        super().sync_target()


@pytest.mark.parametrize("envs", [1, 3, 4])
def test_target_sync_counts_steps_with_any_environments_and_across_a_resume(envs):
    CountingSyncs.syncs = 0
    model = f"--model {__name__}.CountingSyncs --model.target_sync 100 --model.learning_starts 9999"
    run = fit(f"{model} --env.id {COUNTER} --env.num_envs {envs} --stop.steps 550")
    fit(f"--ckpt_path {run} --stop.steps 1200")
    assert CountingSyncs.syncs == 12


def test_target_sync_copies_buffers():
    agent, _ = with_values(1, (0.0, 0.0))
    agent.q.encode.scaler.shift.fill_(7)
    agent.sync_target()
    assert agent.target.encode.scaler.shift.item() == 7


@pytest.mark.parametrize(("steps", "epsilon"), [(1, 0.9991), (500, 0.55), (2000, 0.1)])
def test_epsilon_follows_the_steps(steps, epsilon):
    agent = DQN(COUNTER, epsilon_end=0.1, epsilon_steps=1000, learning_starts=9999)
    assert train(agent, steps).epsilon == pytest.approx(epsilon)


@pytest.mark.parametrize("envs", [1, 3, 8])
def test_updates_follow_the_steps(envs):
    agent = DQN(EnvConfig(COUNTER, num_envs=envs), learning_starts=20, updates_per_step=0.25)
    assert train(agent, 120).updates == 25


def test_the_learning_rate_follows_the_steps():
    agent = train(DQN(COUNTER, lr=0.5, lr_end=0.1, lr_steps=100), 25)
    assert agent.trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(0.4)


QUICK = "--model.learning_starts 100 --model.epsilon_steps 300 --model.gamma 0.5 --stop.steps 500"


@pytest.mark.parametrize(
    "variant",
    [
        "--model DQN",
        "--model DQN --model.sampler td_error --model.double true --model.dueling true",
        "--model WeightedDQN",
        "--model WeightedDQN --env.kwargs.image true --model.hidden [32]",
        "--model WeightedDQN --model.predict change --trainer.precision bf16-mixed",
        "--model WeightedDQN --model.predict future --model.trunk_gradient 1 --model.atoms 11 "
        "--model.dueling true --trainer.precision bf16-mixed",
    ],
)
def test_agents_learn_to_match(variant):
    run = fit(f"{variant} {QUICK} --env.id tests.toys:Match-v0")
    assert evaluate(run, episodes=5).returns == [10] * 5  # chance gives 3.3


def test_an_agent_started_from_another_does_not_warm_up_again():
    run = fit(f"--model WeightedDQN {QUICK} --env.id tests.toys:Match-v0")
    again = fit(f"--init_from {run} --model.epsilon_end 0 --stop.steps 20")
    assert [row["return"] for row in rows(again)] == [10, 10]


def test_a_trainer_of_the_users_own_stops_at_max_steps_and_saves_a_policy(tmp_path):
    agent = WeightedDQN("CartPole-v1", learning_starts=50)
    trainer = Trainer(max_steps=30, accelerator="cpu", enable_progress_bar=False)
    trainer.fit(agent)
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    obs = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    live = agent(torch.from_numpy(obs)).tolist()
    assert (agent.updates, agent.steps) == (30, 80)
    assert load_policy(tmp_path / "own.ckpt")(obs).tolist() == live
    assert (
        WeightedDQN.load_from_checkpoint(tmp_path / "own.ckpt")(torch.from_numpy(obs)).tolist()
        == live
    )


def test_atoms_share_each_chance_between_its_neighbours():
    atoms = Atoms(3, gamma=0.75)
    assert atoms.values.tolist() == pytest.approx([-4, 0, 4], abs=1e-5)
    chances = torch.tensor([[0.0, 0.5, 0.5]] * 3)
    target = atoms.project(chances, torch.tensor([1.0, -1, 99]), torch.tensor([0.5, 0, 1]))
    # At 1 and 3; all at −1; all past the end.
    expected = [[0, 0.5, 0.5], [0.25, 0.75, 0], [0, 0, 1]]
    torch.testing.assert_close(target, torch.tensor(expected))


def test_with_atoms_the_loss_is_the_divergence_from_the_best_actions_distribution():
    # The second action is the best, and is sure of 4. With the reward, that is 1 + 0.75 × 4.
    sure, even = (0.0, 0, 0, -99, -99, 0), (0.0,) * 6
    agent, batch = with_values(1, sure, even, atoms=3, gamma=0.75)
    assert agent.td_target(batch).item() == pytest.approx(4)
    assert agent.loss(batch).loss.item() == pytest.approx(np.log(3), abs=1e-3)


def test_each_image_is_shifted_by_itself_to_every_place_within_reach():
    images = torch.zeros(200, 7, 9, 2)
    images[:, 3, 4, 1] = 1
    _, rows, columns, channels = shifted(images, 1).nonzero().T.tolist()
    assert (len(rows), set(channels)) == (200, {1})
    assert set(zip(rows, columns, strict=True)) == {(y, x) for y in (2, 3, 4) for x in (3, 4, 5)}


def test_the_surprise_is_that_of_picking_the_true_outcome_from_the_batchs():
    true = torch.tensor([[6.0, 5], [4, 5]])  # about their mean, opposite
    surprise = contrast(torch.tensor([[0.0, 3], [2, 0]]), true)
    assert surprise.tolist() == pytest.approx([np.log(2), 20])


def test_a_plan_holds_the_actions_of_its_own_transition():
    _, batch = with_values(4, (0.0, 0.0), kind=WeightedDQN, predict="future", n_step=3)
    a, b, c, d = batch.action.tolist()  # an episode has three steps
    assert batch.plan.tolist() == [[a, b, c], [b, c, -1], [c, -1, -1], [d, -1, -1]]
