"""Each shortcut gives what the plain torch code would."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from lit_rl.accelerate.adam import Adam
from lit_rl.accelerate.kernels import asinh, convolve
from lit_rl.networks.actor_critic import Critic
from lit_rl.networks.mlp import MLP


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
    assert all(map(torch.equal, ours.parameters(), theirs.parameters(), strict=False))


@pytest.mark.parametrize(("rows", "width"), [(32, 8), (32, 500), (160, 100)])
def test_an_mlp_equals_torchs_layers_in_value_and_gradient(rows, width):
    torch.manual_seed(0)
    mlp, x = deepcopy(MLP([200, width], True, outputs=2)), torch.randn(rows, 200).requires_grad_()

    def plain(x):
        hidden = mlp.norms[0](nn.Linear.forward(mlp.hidden[0], x)).relu()
        return nn.Linear.forward(mlp.last, hidden)

    torch.testing.assert_close(mlp(x), plain(x))
    gradients = [torch.autograd.grad(net(x).sum(), [x, *mlp.parameters()]) for net in (mlp, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("kernel", "stride"), [(8, 4), (4, 2), (4, 3), (3, 1)])
@pytest.mark.parametrize("in_planes", [False, True])
def test_convolving_equals_the_layer_in_value_and_gradient(kernel, stride, in_planes):
    torch.manual_seed(0)
    layer, planes = nn.Conv2d(3, 5, kernel, stride), torch.randn(4, 3, 97, 96).requires_grad_()
    ours = convolve(planes if in_planes else planes.to(memory_format=torch.channels_last), layer)
    torch.testing.assert_close(ours, layer(planes))
    inputs, push = [planes, *layer.parameters()], torch.randn_like(ours) / 10
    gradients = [torch.autograd.grad(y, inputs, push) for y in (ours, layer(planes))]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_asinh_of_many_readings_is_right_and_finite():
    x = torch.cat([torch.logspace(-9, 18, 1000), -torch.logspace(-9, 18, 1000), torch.zeros(1)])
    torch.testing.assert_close(asinh(x.clone()), x.asinh(), atol=2e-7, rtol=1e-6)
    assert asinh(torch.full((2000,), -3e38)).unique().item() == pytest.approx(-42.14, abs=0.01)


def test_q_equals_the_papers_formula_in_value_and_gradient():
    torch.manual_seed(0)
    critic, state = Critic([2, 8], 4, True), torch.randn(1, 2)
    action, mu = torch.rand(1, 4), torch.rand(1, 4).requires_grad_()
    value, diagonal, below = critic(state)[0].split([1, 4, 6])
    places = tuple(torch.tril_indices(4, 4, offset=-1))
    lower = nn.functional.softplus(diagonal).diag().index_put(places, below)
    expected = value - 0.5 * (action - mu) @ lower @ lower.T @ (action - mu)[0]
    q = critic.q(state, action, mu)
    torch.testing.assert_close(q, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, [mu, critic.last.bias]) for y in (q, expected))
    )
