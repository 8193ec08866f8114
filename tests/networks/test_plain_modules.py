"""torch's own tools work on every network, at the sizes that take the quicker kernels too."""

import pytest
import torch
from torch.func import functional_call, stack_module_state, vmap

from lit_rl.networks.actor_critic import Actor, Critic
from lit_rl.networks.encoders import ImageEncoder, VectorEncoder
from lit_rl.networks.mlp import MLP
from lit_rl.networks.q_network import QNetwork


def with_values(encoder):
    network = QNetwork(encoder, [8], 3, True, True)
    torch.nn.init.normal_(network.last.weight)
    return network


NETWORKS = {
    "wide": (lambda: MLP([200, 200], True, outputs=2), (100, 200)),
    "actor": (lambda: Actor([3, 8], 2, True), (5, 3)),
    "critic": (lambda: Critic([3, 8], 2, False), (5, 3)),
    "readings": (lambda: with_values(VectorEncoder(3, [8], True)), (400, 3)),
    "images": (lambda: with_values(ImageEncoder((4, 84, 84), False, None, False)), (4, 4, 84, 84)),
}
every_network = pytest.mark.parametrize(("make", "shape"), NETWORKS.values(), ids=NETWORKS)


@every_network
def test_other_weights_can_be_called_and_mapped_over(make, shape):
    torch.manual_seed(0)
    first, second, x = make(), make(), torch.rand(shape)
    assert torch.equal(functional_call(first, second.state_dict(), x), second(x))
    both = vmap(lambda *state: functional_call(first, state, x))(
        *stack_module_state([first, second])
    )
    torch.testing.assert_close(both, torch.stack([first(x), second(x)]), atol=1e-4, rtol=1e-4)


@every_network
def test_every_layers_hooks_run(make, shape):
    network, forward, backward = make(), set(), set()
    layers = {own for own in network.modules() if list(own.parameters(recurse=False))}
    for layer in layers:
        layer.register_forward_hook(lambda own, *_: forward.add(own))
        layer.register_full_backward_hook(lambda own, *_: backward.add(own))
    network(torch.rand(shape).requires_grad_()).sum().backward()
    assert forward == backward == layers


@every_network
def test_torch_compile_takes_it_whole(make, shape):
    network, x = make(), torch.rand(shape)
    whole = torch.compile(network, fullgraph=True, backend="eager")
    torch.testing.assert_close(whole(x), network(x), atol=1e-4, rtol=1e-4)
