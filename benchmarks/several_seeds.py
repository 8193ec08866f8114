"""What a study would gain if one process made several seeds' updates in one batched call.

python benchmarks/several_seeds.py

A seed's share of that call takes the place of its own update, and the rest of its step stays.
A few small operations have no batched form, as torch warns, and run seed by seed.
"""

import time
from functools import partial

import torch
from clock import time_calls
from lightning import Trainer
from torch.func import functional_call, vmap

from lit_rl import DQN, NAF, TD3
from lit_rl.accelerate.adam import Adam
from lit_rl.accelerate.traced import traced
from lit_rl.callbacks.stopping import Stop
from lit_rl.replay.batch import Batch
from lit_rl.workflows.hardware import QUIET, quieten_lightning, tune_process

SEEDS = 5
SMALL = {"hidden": [64, 64], "learning_starts": 200, "compile": False}
AGENTS = {
    "DQN": partial(DQN, "CartPole-v1", batch_size=32, updates_per_step=0.25, **SMALL),
    "NAF": partial(NAF, "Pendulum-v1", batch_size=64, **SMALL),
    "TD3": partial(TD3, "Pendulum-v1", batch_size=128, policy_delay=1, **SMALL),
}


class Loss(torch.nn.Module):
    def __init__(self, agent) -> None:
        super().__init__()
        self.agent = agent

    def forward(self, *parts):
        return self.agent.loss(Batch(*parts)).loss


def train(agent, steps: int) -> float:
    trainer = Trainer(accelerator="cpu", max_epochs=-1, callbacks=[Stop(steps)], **QUIET)
    started = time.perf_counter()
    trainer.fit(agent)
    return time.perf_counter() - started


def batched_update(agent, batch: Batch):
    """It leaves out moving the targets, and so flatters the idea."""
    loss = Loss(agent)
    weights = {
        name: torch.stack([own.detach()] * SEEDS).requires_grad_(own.requires_grad)
        for name, own in loss.named_parameters()
    }
    adam = Adam([own for own in weights.values() if own.requires_grad])
    adam.make_state()
    adam.read_rate()

    def update(*parts):
        each = vmap(partial(functional_call, loss), randomness="different")(weights, parts)
        each.sum().backward()
        adam.step()
        adam.zero_grad()
        return [each.detach()]

    parts = [torch.stack([part] * SEEDS) for part in batch[:5]]
    return partial(traced(update, parts), *parts)


if __name__ == "__main__":
    quieten_lightning()
    tune_process()
    for name, make in AGENTS.items():
        train(make(), 500)  # the first trace imports a good deal
        step = train(agent := make(), 10_000) / 10_000
        batch = agent.stream.source.draw(agent.hparams.batch_size, agent.steps)
        alone = time_calls(partial(agent.learner.learn, batch))
        shared = time_calls(batched_update(agent, batch)) / SEEDS
        gain = step / (step - (alone - shared) * agent.hparams.updates_per_step)
        print(
            f"{name}: a step takes {step * 1e6:.0f} µs, and an update {alone * 1e6:.0f} alone or "
            f"{shared * 1e6:.0f} as one of {SEEDS}, so a study would gain {gain:.2f}×"
        )
