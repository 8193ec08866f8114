"""Running a function of tensors in one call, as machine code from torch's AOTInductor.

A small network spends its time in calls, not in arithmetic. `torch.compile` leaves the gradient
and the optimizer in calls of their own, and needs seconds to start even when it has the code.
"""

import hashlib
import logging
import os
import platform
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from lit_rl.errors import UserError
from lit_rl.files import replacing
from lit_rl.networks.adam import DECOMPOSITIONS

Function = Callable[..., Sequence[Tensor]]
logger = logging.getLogger(__name__)


def compiled(
    function: Function, examples: Sequence[Tensor], changed: Iterable[Tensor] = ()
) -> Function:
    """`function`, for arguments shaped like `examples`.

    Its Python runs only here, so whatever varies must be an argument, or a tensor that is changed
    in place. `changed` are the tensors that it changes itself; they are left as they were found.
    """
    with torch.inference_mode(False):
        examples = [example.clone(memory_format=torch.contiguous_format) for example in examples]
        before = [(tensor.detach(), tensor.detach().clone()) for tensor in changed]
        try:
            return _as_machine_code(function, examples)
        finally:
            for tensor, values in before:
                tensor.copy_(values)


def _as_machine_code(function: Function, examples: list[Tensor]) -> Function:
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # its tensors do not trace
        graph, held = _lift(make_fx(function, DECOMPOSITIONS)(*examples))
    inputs = [*examples, *held]
    path = _cache_path(graph, inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            _build(graph, inputs, path)
    # torch's own wrapper of this loader costs as much for each call as the update itself.
    loaded = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1)
    return lambda *arguments: loaded.run([part.contiguous() for part in arguments] + held)


def _lift(traced: fx.GraphModule) -> tuple[fx.GraphModule, list[Tensor]]:
    """Make the tensors that the function held into further arguments, so that it sees them live."""
    graph = traced.graph
    last = graph.find_nodes(op="placeholder")[-1]
    lifted: dict[Tensor, fx.Node] = {}
    for node in graph.find_nodes(op="get_attr"):
        if (tensor := getattr(traced, str(node.target))) not in lifted:
            with graph.inserting_after(last):
                last = lifted[tensor] = graph.placeholder(f"held_{len(lifted)}")
        node.replace_all_uses_with(lifted[tensor])
        graph.erase_node(node)
    for node in graph.nodes:
        node.meta.clear()
    return fx.GraphModule(torch.nn.Module(), graph), [tensor.detach() for tensor in lifted]


def _cache_path(graph: fx.GraphModule, inputs: list[Tensor]) -> Path:
    forms = [(tensor.dtype, tensor.shape, tensor.stride()) for tensor in inputs]
    # The code is made for this very processor, and a home folder may be shared among machines.
    machine = platform.node(), torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    digest = hashlib.sha256(repr((graph.code, forms, machine, torch.__version__)).encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "lit_rl" / f"{digest.hexdigest()[:32]}.pt2"


def _build(graph: fx.GraphModule, inputs: list[Tensor], path: Path) -> None:
    from torch._inductor import aoti_compile_and_package

    logger.warning("Compiling, once for this machine and network. It takes up to a minute.")
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), replacing(path) as partial:
        try:
            program = torch.export.export(graph, tuple(inputs))
            aoti_compile_and_package(program, package_path=str(partial))
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[0]
            raise UserError(f"model.compile needs a C++ compiler, and failed: {cause}") from error
