"""Recording the operations of a function of tensors once, to repeat them without its Python.

A small network spends its time in calls, not in arithmetic. The record has no modules, autograd or
optimizer, only the kernels that they called, so its results are theirs bit for bit.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, fx
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from lit_rl.accelerate.kernels import inference_mode
from lit_rl.accelerate.reads import Untraceable
from lit_rl.accelerate.rewrites import add_argument, streamline

Function = Callable[..., Sequence[Tensor]]
aten = torch.ops.aten


def record(
    function: Function, examples: Sequence[Tensor], decompositions: dict | None = None
) -> tuple[fx.GraphModule, list[Tensor]]:
    """`function` for arguments shaped like `examples`, and the further arguments that it needs.

    Its Python runs only here, so whatever varies must be an argument, or a tensor that is changed
    in place.
    """
    # Given no mode for its notes on each result, torch makes one each time, at great cost.
    with tracing(TracingContext(FakeTensorMode(allow_fallback_kernels=True))):
        module = make_fx(function, decompositions)(*examples)
    if any(map(_has_varying_shape, module.graph.nodes)):
        raise Untraceable("makes a tensor whose shape depends on the data")
    values = [node.meta.get("val") for node in module.graph.nodes]
    module, held = _lift(module)
    # A CUDA graph would repeat none of the host's work, and keep the values that it gave.
    if len({own.device for own in (*values, *held) if isinstance(own, Tensor)}) > 1:
        raise Untraceable("uses a tensor on another device")
    return module, held


def traced(function: Function, examples: Sequence[Tensor]) -> Function:
    """The `record`, as one flat Python function."""
    module, held = record(function, examples)
    held = streamline(module.graph, held)
    module.recompile()
    flat = module.forward

    def run(*arguments: Tensor) -> Sequence[Tensor]:
        with inference_mode(True):
            return flat(*[part.contiguous() for part in arguments], *held)

    return run


def _lift(module: fx.GraphModule) -> tuple[fx.GraphModule, list[Tensor]]:
    """Make the tensors that the function held into further arguments, so that it sees them live."""
    graph = module.graph
    lifted: dict[Tensor, fx.Node] = {}
    for node in graph.find_nodes(op="get_attr"):
        if (tensor := getattr(module, str(node.target))) not in lifted:
            lifted[tensor] = add_argument(graph)
        node.replace_all_uses_with(lifted[tensor])
        graph.erase_node(node)
    return fx.GraphModule(torch.nn.Module(), graph), [tensor.detach() for tensor in lifted]


def _has_varying_shape(node: fx.Node) -> bool:
    if node.target is aten.index.Tensor:
        return any(own.meta["val"].dtype == torch.bool for own in node.all_input_nodes[1:])
    return torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())
