"""Repeating the recorded operations of a function of tensors, without its Python.

A small network spends its time in calls, not in arithmetic. The record has no modules, autograd or
optimizer, only the kernels that they called, so its results are theirs bit for bit.
"""

from collections.abc import Sequence

from torch import Tensor, fx, nn

from lit_rl.accelerate.kernels import inference_mode
from lit_rl.accelerate.recording import Function, record
from lit_rl.accelerate.rewrites import streamline


def traced(function: Function, examples: Sequence[Tensor]) -> Function:
    """The `record`, as one flat Python function."""
    graph, held = record(function, examples)
    held = streamline(graph, held)
    flat = fx.GraphModule(nn.Module(), graph).forward

    def run(*arguments: Tensor) -> Sequence[Tensor]:
        with inference_mode(True):
            return flat(*[part.contiguous() for part in arguments], *held)

    return run
