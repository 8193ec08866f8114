"""Each shortcut gives what the plain torch code would."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from lit_rl.networks.adam import Adam
from lit_rl.networks.mlp import MLP
from lit_rl.networks.naf_heads import Critic


@pytest.mark.parametrize(
    "settings", [{}, {"weight_decay": 0.1, "betas": (0.5, 0.9)}, {"amsgrad": True}]
)
def test_adam_equals_torchs_bit_for_bit(settings):
    torch.manual_seed(0)
    ours = nn.Linear(5, 3)
    theirs = deepcopy(ours)
    pairs = [
        (ours, Adam(list(ours.parameters()), **settings)),
        (theirs, torch.optim.Adam(theirs.parameters(), fused=True, **settings)),
    ]
    for step, x in enumerate(torch.randn(10, 4, 5)):
        for layer, optimizer in pairs:
            layer.zero_grad()
            layer(x).square().sum().backward()
            if step < 3:
                layer.bias.grad = None  # frozen at first
            optimizer.step()
    assert all(map(torch.equal, ours.parameters(), theirs.parameters()))


@pytest.mark.parametrize("width", [8, 400])
def test_a_copied_mlp_equals_its_own_modules_in_value_and_gradient(width):
    torch.manual_seed(0)
    mlp, x = deepcopy(MLP([200, width], True, outputs=2)), torch.randn(32, 200)
    plain = nn.Sequential(mlp.hidden[0], mlp.norms[0], nn.ReLU(), mlp.last)
    torch.testing.assert_close(mlp(x), plain(x))
    gradients = [torch.autograd.grad(net(x).sum(), list(mlp.parameters())) for net in (mlp, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_q_equals_the_papers_formula_in_value_and_gradient():
    torch.manual_seed(0)
    critic, state = Critic([2, 8], 4, True), torch.randn(1, 2)
    action, mu = torch.rand(1, 4), torch.rand(1, 4).requires_grad_()
    value, diagonal, below = critic(state)[0].split([1, 4, 6])
    lower = nn.functional.softplus(diagonal).diag().index_put((critic.rows, critic.columns), below)
    expected = value - 0.5 * (action - mu) @ lower @ lower.T @ (action - mu)[0]
    q = critic.q(state, action, mu)
    torch.testing.assert_close(q, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, [mu, critic.last.bias]) for y in (q, expected))
    )
