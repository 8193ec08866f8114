"""Recording the operations of a function of tensors once, to repeat them without its Python.

A small network spends its time in calls, not in arithmetic. The record has no modules, autograd or
optimizer, only the kernels that they called, so its results are theirs bit for bit.
"""

from collections.abc import Callable, Sequence
from inspect import ismethoddescriptor

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from lit_rl.accelerate.reads import Untraceable

Function = Callable[..., Sequence[Tensor]]
aten = torch.ops.aten

# These are quicker to call than their `torch.ops.aten` namesakes, and take the same arguments.
# Not all do: left to its default, `torch._C._nn.mse_loss` takes no mean.
QUICK_CALLS = {
    getattr(aten, name): getattr(owner, name)
    for owner, names in (
        (
            torch._C.TensorBase,
            "abs add add_ addcmul addcmul_ addmm amax argmax asinh bmm clamp clamp_ copy_ "
            "copysign_ div div_ expand gather ge index_add index_select log_ mean minimum mm mul "
            "mul_ neg new_zeros permute pow relu relu_ scatter_add select split_with_sizes sqrt_ "
            "squeeze sub sub_ sum t tanh transpose unbind unsqueeze view",
        ),
        (
            torch,
            "_foreach_add_ _foreach_lerp_ _fused_adam_ cat convolution native_layer_norm ones_like "
            "scalar_tensor stack where zeros zeros_like",
        ),
    )
    for name in names.split()
}
# Networks leave their layers' outputs alone, for the sake of hooks, and a trace need not.
IN_PLACE = {aten.relu.default: aten.relu_.default, aten.sub.Tensor: aten.sub_.Tensor}


def record(
    function: Function, examples: Sequence[Tensor], decompositions: dict | None = None
) -> tuple[fx.GraphModule, list[Tensor]]:
    """`function` for arguments shaped like `examples`, and the further arguments that it needs.

    Its Python runs only here, so whatever varies must be an argument, or a tensor that is changed
    in place.
    """
    module = make_fx(function, decompositions)(*examples)
    if any(map(_has_varying_shape, module.graph.nodes)):
        raise Untraceable("makes a tensor whose shape depends on the data")
    return _lift(module)


def traced(function: Function, examples: Sequence[Tensor]) -> Function:
    """The `record`, as one flat Python function."""
    module, held = record(function, examples)
    graph = module.graph
    for node in reversed(graph.nodes):
        if getattr(node.target, "namespace", None) == "profiler":  # the optimizer's own marks
            graph.erase_node(node)
    for node in graph.nodes:
        if (same := _same_as(node)) is not None:
            node.replace_all_uses_with(same)
    graph.eliminate_dead_code()
    held = _take_views_once(graph, held)
    for node in graph.nodes:
        if node.target in IN_PLACE and _may_overwrite(node):
            node.target = IN_PLACE[node.target]
    for node in graph.nodes:
        _call_quickly(node)
        node.meta.clear()
    module.recompile()
    flat = module.forward

    def run(*arguments: Tensor) -> Sequence[Tensor]:
        with torch._C._InferenceMode(True):
            return flat(*[part.contiguous() for part in arguments], *held)

    return run


def _lift(module: fx.GraphModule) -> tuple[fx.GraphModule, list[Tensor]]:
    """Make the tensors that the function held into further arguments, so that it sees them live."""
    graph = module.graph
    lifted: dict[Tensor, fx.Node] = {}
    for node in graph.find_nodes(op="get_attr"):
        if (tensor := getattr(module, str(node.target))) not in lifted:
            lifted[tensor] = _add_argument(graph)
        node.replace_all_uses_with(lifted[tensor])
        graph.erase_node(node)
    return fx.GraphModule(torch.nn.Module(), graph), [tensor.detach() for tensor in lifted]


def _add_argument(graph: fx.Graph) -> fx.Node:
    arguments = graph.find_nodes(op="placeholder")
    with graph.inserting_after(arguments[-1]):
        return graph.placeholder(f"held_{len(arguments)}")


def _has_varying_shape(node: fx.Node) -> bool:
    if node.target is aten.index.Tensor:
        return any(own.meta["val"].dtype == torch.bool for own in node.all_input_nodes[1:])
    return torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())


def _may_overwrite(node: fx.Node) -> bool:
    """Whether its first argument is like its result, and nothing else can see that memory."""
    source = node.args[0]
    if not isinstance(source, fx.Node) or "tensor_meta" not in source.meta:
        return False
    given, made = (own.meta["tensor_meta"] for own in (source, node))
    while len(source.users) == 1 and getattr(source.target, "is_view", False):
        source = source.all_input_nodes[0]
    schema = getattr(source.target, "_schema", None)
    fresh = (
        schema
        and not any(own.alias_info for own in schema.returns)
        and source.target is not aten._unsafe_view.default
    )
    alike = (given.shape, given.dtype, given.stride) == (made.shape, made.dtype, made.stride)
    return bool(alike and fresh and len(source.users) == 1)


def _same_as(node: fx.Node) -> fx.Node | None:
    """Autograd leaves many detaches and double transposes, which change nothing."""
    if node.target is aten.detach.default:
        return node.all_input_nodes[0]
    if node.target is aten.t.default and node.all_input_nodes[0].target is aten.t.default:
        return node.all_input_nodes[0].all_input_nodes[0]
    return None


def _call_quickly(node: fx.Node) -> None:
    if quick := QUICK_CALLS.get(getattr(node.target, "overloadpacket", None)):
        if not ismethoddescriptor(quick):
            node.target = quick
        elif isinstance(node.args[0], fx.Node):  # and not a number, as in 2 ** x
            node.op, node.target = "call_method", quick.__name__


def _take_views_once(graph: fx.Graph, held: list[Tensor]) -> list[Tensor]:
    """A weight's transpose follows the weight, so it need not be taken at every call."""
    arguments = graph.find_nodes(op="placeholder")
    values = dict(zip(arguments[len(arguments) - len(held) :], held, strict=True))
    for node in graph.find_nodes(op="call_function", target=aten.t.default):
        if (source := node.all_input_nodes[0]) in values:
            values[argument := _add_argument(graph)] = values[source].t()
            node.replace_all_uses_with(argument)
            graph.erase_node(node)
    return list(values.values())
