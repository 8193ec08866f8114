"""Running a function of tensors on a GPU in one launch, as a CUDA graph.

Launching a kernel takes longer than most of an update's kernels run.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from lit_rl.accelerate.reads import Untraceable
from lit_rl.accelerate.recording import Function
from lit_rl.accelerate.traced import traced


def graphed(function: Function, examples: Sequence[Tensor]) -> Function:
    """The function's trace, captured. Arguments may be on the host, and nothing waits for them."""
    inputs = [example.clone() for example in examples]
    flat, graph = traced(function, examples), torch.cuda.CUDAGraph()
    # The trace already holds autocast's conversions.
    with _aside(inputs[0].device), torch.autocast("cuda", enabled=False):
        with _refusing_waits():  # a capture that fails leaves CUDA's generator unusable
            repeatably(flat, *inputs)  # cuBLAS and cuDNN also set themselves up for this stream
        # Relaxed, or freeing an old graph meanwhile would spoil this one.
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            outputs = repeatably(flat, *inputs)
        finally:
            graph.capture_end()

    def run(*arguments: Tensor) -> Sequence[Tensor]:
        for place, argument in zip(inputs, arguments, strict=True):
            place.copy_(argument, non_blocking=True)
        graph.replay()
        return [output.clone() for output in outputs]  # the next launch overwrites them

    run.trace = flat  # type: ignore[attr-defined]  # the graph uses its constants by address
    return run


def repeatably[T](function: Callable[..., T], *arguments: Tensor | None) -> T:
    """Call it with kernels that add in a fixed order, or no two updates would agree."""
    mode, settings = torch.get_deterministic_debug_mode(), torch.utils.deterministic
    fills = settings.fill_uninitialized_memory  # type: ignore[attr-defined]
    torch.set_deterministic_debug_mode(mode or "warn")
    settings.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        # On this thread, the Python of a backward pass can be watched too.
        with torch.autograd.set_multithreading_enabled(False):
            return function(*arguments)
    finally:
        torch.set_deterministic_debug_mode(mode)
        settings.fill_uninitialized_memory = fills  # type: ignore[attr-defined]


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all graphs, since cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream(device)


@contextmanager
def _aside(device: torch.device) -> Iterator[None]:
    """The default stream cannot be captured."""
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        main.wait_stream(side)


@contextmanager
def _refusing_waits() -> Iterator[None]:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        except RuntimeError as error:
            if "synchronizing" in str(error):
                raise Untraceable("waits for the GPU") from error
            raise
        finally:
            torch.cuda.set_sync_debug_mode(mode)
