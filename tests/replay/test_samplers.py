import numpy as np
import pytest
import torch

from lit_rl.replay.samplers import RecentSampler, Sampler, WeightedSampler
from lit_rl.replay.sum_tree import SumTree
from tests.driving import needs_gpu


def weighted(errors, **settings):
    sampler = WeightedSampler(np.random.default_rng(0), 10, **settings)
    slots = np.arange(len(errors))
    sampler.add(slots)
    sampler.update(slots, torch.tensor(errors))
    sampler.settle()
    return sampler


def shares(sampler, filled):
    slots = np.concatenate([sampler.draw(7, filled)[0] for _ in range(3000)])
    return np.bincount(slots, minlength=filled) / len(slots)


def test_items_are_drawn_in_proportion_to_their_weights():
    assert shares(weighted([1.0, 2.0, 7.0]), 3) == pytest.approx([0.1, 0.2, 0.7], abs=0.01)


def test_the_exponent_flattens_the_weights():
    assert shares(weighted([1.0, 9.0], exponent=0.5), 2) == pytest.approx([0.25, 0.75], abs=0.01)


def test_without_weights_draws_are_uniform():
    rng = np.random.default_rng(0)
    for sampler in (Sampler(rng), weighted([0.0] * 4), WeightedSampler(rng, 10)):
        assert shares(sampler, 4) == pytest.approx([0.25] * 4, abs=0.02)


def test_recent_draws_reach_back_across_the_end_of_the_ring():
    sampler = RecentSampler(np.random.default_rng(0), window=4)
    sampler.add(np.array([0, 1]))
    assert shares(sampler, 6) == pytest.approx([0.25, 0.25, 0, 0, 0.25, 0.25], abs=0.02)


def test_a_new_item_gets_the_largest_recent_weight_and_an_outlier_is_forgotten():
    sampler = weighted([1.0, 1000.0])
    sampler.add(np.array([2]))
    assert sampler.tree.weights[2] == 1000
    for _ in range(100):
        sampler.update(np.array([0]), torch.tensor([3.0]))
        sampler.add(np.array([3]))
    assert sampler.tree.weights[3] == 3


def test_a_half_empty_tree_never_gives_an_empty_slot():
    rng, tree = np.random.default_rng(0), SumTree(200_000)
    for _ in range(1000):  # a million updates, over thirty orders of magnitude
        tree.set(rng.integers(100_001, size=1000), 10 ** rng.uniform(-15, 15, 1000))
    slots = tree.find(np.array([0, np.nextafter(1, 0), 1, *rng.random(10_000)]))
    assert (tree.weights[slots] > 0).all()


@pytest.mark.parametrize("size", [1, 33, 4096, 4097, 140_000])
def test_the_tree_agrees_with_a_running_sum(size):
    rng, tree, loaded = np.random.default_rng(size), SumTree(size), SumTree(size)
    weights = rng.integers(0, 4, size).astype(float)
    weights[-1] = 1
    tree.set(np.arange(size), weights)
    loaded.load(weights)
    fractions = rng.random(500)
    expected = weights.cumsum().searchsorted(fractions * weights.sum(), side="right")
    assert tree.find(fractions).tolist() == loaded.find(fractions).tolist() == expected.tolist()


@needs_gpu
def test_a_gpus_errors_give_the_same_draws_though_they_are_read_later():
    samplers = {device: weighted([1.0] * 10) for device in ("cpu", "cuda")}
    for step, errors in enumerate(torch.rand(60, 2, 4)):
        drawn = {device: [] for device in samplers}
        for device, sampler in samplers.items():
            for own in errors[: step % 3]:
                drawn[device] += sampler.draw(4, 10)[0].tolist()
                sampler.update(np.array(drawn[device][-4:]), own.to(device))
            sampler.add(np.array([step % 10]))
        assert drawn["cuda"] == drawn["cpu"]
    assert torch.equal(*(own.state_dict()["weights"] for own in samplers.values()))
