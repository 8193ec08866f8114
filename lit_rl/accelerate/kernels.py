"""Operations for which torch's default CPU kernel is slow, once the input is large."""

import platform
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_compiling

# Below these sizes, the longer way round costs more than it saves.
LARGE_PRODUCT = 3_000_000  # multiplications
LEAST_SIDE = 16
MANY_READINGS = 1000
MANY_PIXELS = 100_000
LONG_STRIDE = 4
WIDE_OUTPUT = 8  # times the rows
LARGEST = 1e18  # that asinh takes: its square is finite
HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")

# The public forms of these take as long as a small layer.
inference_mode: Any = getattr(torch._C, "_InferenceMode", torch.inference_mode)
is_any_autocast_on = getattr(torch._C, "_is_any_autocast_enabled", lambda: True)


def _is_large(x: Tensor, least: float) -> bool:
    """And on a processor that these were measured for. What is exported stays plain."""
    return (
        not is_compiling()
        and x.numel() >= least
        and HAS_ONEDNN
        and x.is_cpu
        and x.dtype == torch.float32
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A large product runs on oneDNN. The default, MKL, is half as fast on AMD processors."""
    shape = weight.shape
    if _is_large(x, LARGE_PRODUCT / shape[0]) and min(shape) >= LEAST_SIDE and x.ndim == 2:
        return _OneDNNLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class _OneDNNLinear(torch.autograd.Function):
    """torch's own gradient for it needs oneDNN's opaque tensors, which cost copies."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        if bias is None or len(weight) < WIDE_OUTPUT * len(x):
            return _product(x, weight, bias)
        # oneDNN repacks its second operand at every call, so that had better be the small one.
        return _product(weight, x, None).t().contiguous() + bias

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        of_x, of_weight, of_bias = context.needs_input_grad
        return (
            linear(gradient, weight.t()) if of_x else None,
            linear(gradient.t(), x.t()) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def _bias_afterwards(bias: Tensor, x: Tensor, weight: Tensor, **factors: float) -> Any:
    """Compiled, it joins the next kernel for nothing, where `addmm` first copies it to each row."""
    return NotImplemented if factors else x.mm(weight) + bias


# torch's compiler takes `_product` only for weights that never change, so it sees an op of ours.
_library = torch.library.Library("lit_rl", "DEF")
_library.define("product(Tensor x, Tensor weight, Tensor? bias) -> Tensor")
_library.impl("product", _product, "CPU")
_library.impl("product", F.linear, "Meta")
DECOMPOSITIONS: dict[Any, Callable] = {torch.ops.aten.addmm.default: _bias_afterwards}
if HAS_ONEDNN:
    DECOMPOSITIONS[torch.ops.mkldnn._linear_pointwise.default] = lambda x, weight, bias, *_: (
        torch.ops.lit_rl.product(x, weight, bias)
    )


def _tiles(layer: nn.Conv2d, width: int) -> bool:
    stride = layer.stride[1]
    return stride > 1 and not width % stride and not layer.kernel_size[1] % stride


def takes_planes(layer: nn.Conv2d, width: int) -> bool:
    """Whether `convolve` is as quick when each channel is a whole plane in memory."""
    return _tiles(layer, width) and layer.stride[1] >= LONG_STRIDE


def convolve(maps: Tensor, layer: nn.Conv2d) -> Tensor:
    """oneDNN is slow on strides, so a stride's pixels along a row are seen as channels of one."""
    if not (_is_large(maps, MANY_PIXELS) and _tiles(layer, maps.shape[3])):
        return F.conv2d(maps, layer.weight, layer.bias, layer.stride)
    down, along = layer.stride
    parts = [part.unflatten(3, (-1, along)) for part in (maps, layer.weight)]
    if maps.movedim(1, 3).is_contiguous():
        maps, weight = (part.movedim(1, 4).flatten(3).movedim(3, 1) for part in parts)
        return F.conv2d(maps, weight, layer.bias, (down, 1))
    # Planes become a depth, which saves interleaving them.
    maps, weight = (part.movedim(4, 1) for part in parts)
    return F.conv3d(maps, weight, layer.bias, (1, down, 1)).squeeze(2)


def asinh(x: Tensor) -> Tensor:
    """torch's takes one element at a time, which is four times as slow as spelling it out."""
    if x.requires_grad or not _is_large(x, MANY_READINGS):
        return x.clamp(-LARGEST, LARGEST).asinh()
    size = x.abs().clamp_(max=LARGEST)
    return (size * size).add_(1).sqrt_().add_(size).log_().copysign_(x)
