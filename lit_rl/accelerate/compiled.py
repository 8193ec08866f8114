"""Running a function of tensors in one call, as machine code from torch's AOTInductor.

`torch.compile` leaves the gradient and the optimizer in calls of their own, and needs seconds to
start even when it has the code.
"""

import hashlib
import logging
import os
import pickle
import platform
import warnings
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor, fx
from torch._inductor.cpp_builder import get_cpp_compiler

from lit_rl.accelerate import adam, kernels
from lit_rl.accelerate.recording import Function, record
from lit_rl.errors import UserError
from lit_rl.files import replacing
from lit_rl.worker import Worker

DECOMPOSITIONS = adam.DECOMPOSITIONS | kernels.DECOMPOSITIONS
OPTIONS = {
    "fallback_random": True,  # its own normal draws are slow, and not those of the Python
    "pattern_matcher": False,  # which would put each bias back into its product
    "aot_inductor.enable_line_tables": False,
}
NEXT_BUILD = 30  # seconds that the process waits for another, which spares it its imports
logger = logging.getLogger(__name__)


class Compiler:
    """It builds in a second process, so that training can go on meanwhile."""

    def __init__(self) -> None:
        self.worker = Worker(NEXT_BUILD)
        self.builds: dict[Path, Future] = {}

    def prepare(self, function: Function, examples: Sequence[Tensor]) -> tuple[Path, list[Tensor]]:
        """Begin on the function's `record`. Gives where its code will be, and what that holds."""
        # The compiler lays out convolutions itself, and mistakes the layout of `kernels.convolve`.
        tuned = torch.backends.mkldnn.enabled and all(example.ndim <= 2 for example in examples)
        with torch.backends.mkldnn.flags(enabled=tuned, allow_tf32=None):
            recorded, held = record(function, examples, DECOMPOSITIONS)
        graph, inputs = fx.GraphModule(torch.nn.Module(), recorded), [*examples, *held]
        path = _cache_path(graph, inputs)
        if not (path.exists() or path in self.builds):
            _find_compiler()
            # Copied now, since training changes the weights while the job waits its turn.
            job = pickle.dumps((graph, inputs))
            self.builds[path] = self.worker.start(_build, job, path, torch.get_num_threads())
        return path, held

    def compiled(self, function: Function, examples: Sequence[Tensor]) -> Function:
        path, held = self.prepare(function, examples)
        if build := self.builds.pop(path, None):
            if not build.done():
                logger.warning("\nCompiling, once for this machine and network.")
            build.result()
        # torch's own wrapper of this loader costs as much for each call as the update itself.
        loaded = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1)
        return lambda *arguments: loaded.run([part.contiguous() for part in arguments] + held)

    def stop(self) -> None:
        self.worker.stop()
        self.builds.clear()


def _find_compiler() -> None:
    """The build would take many seconds to miss it."""
    try:
        get_cpp_compiler()
    except RuntimeError as error:
        raise _failure(error) from error


def _failure(error: RuntimeError) -> UserError:
    cause = str(error).strip().splitlines()[0]
    return UserError(f"model.compile needs a C++ compiler, and failed: {cause}")


def _cache_path(graph: fx.GraphModule, inputs: list[Tensor]) -> Path:
    forms = [(tensor.dtype, tensor.shape, tensor.stride()) for tensor in inputs]
    # The code is made for this very processor, and a home folder may be shared among machines.
    machine = platform.node(), torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    digest = hashlib.sha256(repr((graph.code, forms, machine, OPTIONS, torch.__version__)).encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "lit_rl" / f"{digest.hexdigest()[:32]}.pt2"


def _build(job: bytes, path: Path, threads: int) -> None:
    from torch._inductor import aoti_compile_and_package

    logging.disable()  # torch's notes would land among the run's own
    torch.set_num_threads(threads)
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"), FileLock(path.with_suffix(".lock")):
        if path.exists():
            return
        graph, inputs = pickle.loads(job)
        try:
            with torch.no_grad(), replacing(path, locked=True) as partial:
                program = torch.export.export(graph, tuple(inputs))
                aoti_compile_and_package(
                    program, package_path=str(partial), inductor_configs=dict(OPTIONS)
                )
        except RuntimeError as error:
            raise _failure(error) from error
