"""Seconds to draw a batch from a full replay of vectors and, if weighted, to renew its weights."""

from functools import partial

import numpy as np
from clock import time_calls

BATCH, READINGS, BLOCK = 256, 8, 1000
rng = np.random.default_rng(0)
block = rng.standard_normal((BLOCK, READINGS), np.float32)


def ours(size: int, weighted: bool) -> float:
    import torch

    from lit_rl.envs.interface import Interface
    from lit_rl.envs.vector import Outcome
    from lit_rl.replay.samplers import Sampler, WeightedSampler
    from lit_rl.replay.storage import Storage

    storage = Storage(size, BLOCK, Interface((READINGS,), choices=[0, 1]), gamma=0.99)
    sampler = WeightedSampler(rng, size, 0.6, 0.4) if weighted else Sampler(rng)
    going = np.zeros(BLOCK, bool)
    storage.begin(block)
    while len(storage) < size:
        sampler.add(storage.add(going, Outcome(block, block[:, 0], going, going, block)))
    errors = torch.rand(BATCH)

    def draw() -> None:
        batch = storage.gather(*sampler.draw(BATCH, size))
        if weighted:
            sampler.update(batch.slots, errors)
            sampler.settle()

    return time_calls(draw)


def sb3(size: int) -> float:
    from gymnasium.spaces import Box, Discrete
    from stable_baselines3.common.buffers import ReplayBuffer

    replay = ReplayBuffer(size, Box(-9, 9, (READINGS,)), Discrete(2), "cpu")
    for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts"):
        getattr(replay, name)[:] = 1  # untouched pages would all be one page of zeros
    replay.full = True
    return time_calls(partial(replay.sample, BATCH))


def torchrl(size: int, weighted: bool) -> float:
    import torch
    from tensordict import TensorDict
    from torchrl.data import LazyTensorStorage, PrioritizedReplayBuffer, ReplayBuffer

    torch.set_num_threads(1)
    kind = partial(PrioritizedReplayBuffer, alpha=0.6, beta=0.4) if weighted else ReplayBuffer
    replay = kind(storage=LazyTensorStorage(size), batch_size=BATCH)
    vectors = {name: torch.ones(size // 10, READINGS) for name in ("obs", "next_obs")}
    numbers = {name: torch.ones(size // 10) for name in ("action", "reward", "done")}
    for _ in range(10):
        replay.extend(TensorDict(vectors | numbers, [size // 10]))
    errors = torch.rand(BATCH)

    def draw() -> None:
        _, info = replay.sample(return_info=True)
        if weighted:
            replay.update_priority(info["index"], errors)

    return time_calls(draw)


GROUPS = {}
for name, size in (("10k", 10_000), ("10M", 10_000_000)):
    GROUPS[f"uniform-{name}"] = {
        "SB3": partial(sb3, size),
        "TorchRL": partial(torchrl, size, False),
        "lit_rl": partial(ours, size, False),
    }
    GROUPS[f"weighted-{name}"] = {
        "TorchRL": partial(torchrl, size, True),
        "lit_rl": partial(ours, size, True),
    }
