"""What each of `accelerate/`'s private routes gains over torch's public one.

python benchmarks/public_routes.py
"""

import tempfile
import time
from copy import deepcopy

import torch
import torch.nn.functional as F
from clock import time_calls
from torch.fx.experimental.proxy_tensor import make_fx

from lit_rl.accelerate import kernels
from lit_rl.accelerate.accelerator import Accelerator
from lit_rl.accelerate.adam import Adam
from lit_rl.accelerate.recording import record
from lit_rl.networks.layers import Convolution
from lit_rl.networks.mlp import MLP


def show(what: str, ours, public) -> None:
    started = time.perf_counter()
    public()
    first = time.perf_counter() - started
    rounds = [(time_calls(ours), time_calls(public)) for _ in range(3)]
    a, b = (sorted(side)[1] * 1e6 for side in zip(*rounds, strict=True))
    print(
        f"{what:52} ours {a:6.0f} µs, public {b:6.0f} µs ({b / a:.2f}×; first call {first:.1f} s)"
    )


def updating(network, optimizer, loss=None):
    def update(x):
        (value := (loss or (lambda x: network(x).square().mean()))(x)).backward()
        optimizer.step()
        network.zero_grad()
        return {"loss": value.detach()}

    return update


def main() -> None:
    torch.set_num_threads(1)
    network, x = MLP([8, 64, 64], True, outputs=2), torch.randn(128, 8)

    def accelerated(compiles):
        optimizer = Adam(list((own := deepcopy(network)).parameters()))
        accelerator, update = Accelerator(own, [optimizer], compiles), updating(own, optimizer)
        return lambda: accelerator.run("update", update, [x])

    fused = torch.optim.Adam(network.parameters(), fused=True)
    eager = updating(network, fused)
    show("An update: traced, or eager", accelerated(False), lambda: eager(x))
    update = updating(own := deepcopy(network), Adam(list(own.parameters())))
    update(x)  # which makes Adam's state

    def flat(x):
        return [update(x)["loss"]]

    show("Recording an update", lambda: record(flat, [x]), lambda: make_fx(flat)(x))
    by_torch = updating(network, fused, torch.compile(lambda x: network(x).square().mean()))
    show("An update: traced, or torch.compile", accelerated(False), lambda: by_torch(x))
    show("An update: compiled, or torch.compile", accelerated(True), lambda: by_torch(x))

    network(x).sum().backward()
    show("Adam's step", Adam(list(network.parameters())).step, fused.step)

    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        program = torch.export.export(network, (x[:1],))
        path = torch._inductor.aoti_compile_and_package(program, package_path=f"{folder}/n.pt2")
        loaded, row = torch._inductor.aoti_load_package(path), x[:1]
        show("Calling machine code", lambda: loaded.loader.run([row]), lambda: loaded(row))

    rows, weight = torch.randn(256, 256), torch.randn(256, 256)
    show("A 256³ product", lambda: kernels.linear(rows, weight), lambda: F.linear(rows, weight))
    layer = Convolution(4, 32, 8, 4).to(memory_format=torch.channels_last)
    frames = torch.randn(32, 4, 84, 84)
    show(
        "Nature's first convolution, and its gradient",
        lambda: layer(frames).sum().backward(),
        lambda: F.conv2d(frames, layer.weight, layer.bias, 4).sum().backward(),
    )


if __name__ == "__main__":
    main()
