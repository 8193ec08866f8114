"""What would keep a loss out of a CUDA graph, found without a GPU.

A tensor on the meta device has no values, so waiting for one is an error.
"""

from functools import partial

import numpy as np
import pytest
import torch

from lit_rl import DQN, NAF, TD3, EnvConfig, WeightedDQN
from lit_rl.accelerate.reads import Untraceable
from lit_rl.accelerate.traced import traced
from lit_rl.callbacks.phases import AnchoredQ, Clone, Improve, OfflineQ
from lit_rl.replay.batch import Batch
from tests.driving import train

IMAGES = EnvConfig("tests.toys:Match-v0", {"image": True})
META = torch.device("meta")


def gradients(agent, phase, names, *parts):
    loss = phase.loss(agent, Batch(**dict(zip(names, parts, strict=True)))).loss
    weights = [weight for weight in agent.parameters() if weight.requires_grad]
    return [own for own in torch.autograd.grad(loss, weights, allow_unused=True) if own is not None]


@pytest.mark.parametrize(
    ("kind", "env", "settings", "phases"),
    [
        (DQN, "CartPole-v1", {"double": True, "action_gap": 0.5}, [Clone, AnchoredQ]),
        (WeightedDQN, IMAGES, {"scan_rows": [4, 4, 3], "td_share": 0.5}, [OfflineQ]),
        (WeightedDQN, IMAGES, {"predict": "future", "atoms": 5, "shift": 1}, [OfflineQ]),
        (TD3, "tests.toys:Aim-v0", {}, [AnchoredQ]),
        (NAF, "tests.toys:Aim-v0", {}, [Clone, OfflineQ, Improve]),
    ],
)
def test_each_loss_stays_on_its_device_and_never_waits(kind, env, settings, phases):
    agent = train(kind(env, **settings), 8).to(META)
    batch = agent.storage.gather(np.arange(8), np.ones(8, np.float32)).to(META)
    given = {name: part for name, part in batch._asdict().items() if torch.is_tensor(part)}
    parts = [*given.values()]
    for phase in phases:
        found = traced(partial(gradients, agent, phase(), given), parts)(*parts)
        assert {own.device for own in found} == {META}


@pytest.mark.parametrize("factor", [torch.ones(()).detach, partial(torch.rand, ())])
def test_a_number_on_the_host_is_refused(factor):
    """torch lets it into any device's arithmetic, and a graph would keep its first value."""
    with pytest.raises(Untraceable, match="on another device"):
        traced(lambda x: [x * factor()], [torch.ones(3, device=META)])
