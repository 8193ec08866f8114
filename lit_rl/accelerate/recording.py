"""Writing down the kernels that a function of tensors calls, as a graph.

torch's `make_fx` takes over ten times as long, making notes that only its compiler reads.
"""

from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import disable_autocast_cache
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

from lit_rl.accelerate.reads import Untraceable

Function = Callable[..., Sequence[Tensor]]
aten = torch.ops.aten


class Form(NamedTuple):
    """What a node that gives a tensor has in `meta["form"]`."""

    shape: torch.Size
    dtype: torch.dtype
    stride: tuple[int, ...]
    device: torch.device


def record(
    function: Function, examples: Sequence[Tensor], decompositions: dict | None = None
) -> tuple[fx.Graph, list[Tensor]]:
    """`function` for arguments shaped like `examples`, and the further arguments that it needs.

    Its Python runs only here, so whatever varies must be an argument, or a tensor that is changed
    in place.
    """
    recorder = _Recorder(decompositions or {})
    recorder.node_of(list(examples))
    with disable_autocast_cache(), recorder:  # a cached conversion would be taken for a constant
        results = function(*examples)
    recorder.graph.output(recorder.node_of(list(results)))
    # A CUDA graph would repeat none of the host's work, and keep the values that it gave.
    if len(recorder.devices) > 1:
        raise Untraceable("uses a tensor on another device")
    return recorder.graph, [tensor.detach() for tensor in recorder.arguments[len(examples) :]]


def add_argument(graph: fx.Graph) -> fx.Node:
    arguments = graph.find_nodes(op="placeholder", sort=False)
    with graph.inserting_after(arguments[-1]) if arguments else graph.inserting_before():
        return graph.placeholder(f"given_{len(arguments)}")


class _Recorder(TorchDispatchMode):
    """A tensor that it has not seen made becomes an argument, so that the graph sees it live."""

    def __init__(self, decompositions: dict) -> None:
        super().__init__()
        self.graph, self.decompositions = fx.Graph(), decompositions
        self.arguments: list[Tensor] = []
        self.devices: set[torch.device] = set()
        self.nodes = WeakTensorKeyDictionary()  # autograd copies a gradient that others hold

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "profiler":  # the optimizer's own marks
            return op(*args, **kwargs)
        if op in self.decompositions:
            with self:
                if (result := self.decompositions[op](*args, **kwargs)) is not NotImplemented:
                    return result
        _check_repeats(op, args)
        if op is aten.lift_fresh.default:  # `torch.tensor(...)`, which may then be changed in place
            op = aten.clone.default
        node = self.graph.call_function(op, self.node_of(args), self.node_of(kwargs))
        self._note(result := op(*args, **kwargs), node)
        return result

    def node_of(self, value: Any) -> Any:
        return map_aggregate(value, lambda own: self._find(own) if isinstance(own, Tensor) else own)

    def _find(self, tensor: Tensor) -> fx.Node:
        if tensor not in self.nodes:
            self.arguments.append(tensor)
            self._note(tensor, add_argument(self.graph))
        return self.nodes[tensor]

    def _note(self, result: Any, node: fx.Node) -> None:
        if isinstance(result, Tensor):
            node.meta["form"] = Form(result.shape, result.dtype, result.stride(), result.device)
            self.nodes[result] = node
            self.devices.add(result.device)
        elif isinstance(result, tuple | list):
            for place, part in enumerate(result):
                self._note(part, self.graph.call_function(getitem, (node, place)))


def _check_repeats(op: Any, args: Any) -> None:
    if torch.Tag.data_dependent_output in op.tags:
        raise Untraceable("reads a tensor's value")
    varies = torch.Tag.dynamic_output_shape in op.tags
    if op is aten.index.Tensor:
        varies = any(own is not None and own.dtype == torch.bool for own in args[1])
    if varies:
        raise Untraceable("makes a tensor whose shape depends on the data")
