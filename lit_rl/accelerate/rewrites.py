"""Taking calls out of a recorded graph, and making the rest cheaper, without changing a bit."""

from inspect import ismethoddescriptor
from operator import getitem

import torch
from torch import Tensor, fx

from lit_rl.accelerate.recording import add_argument

aten = torch.ops.aten

# These are quicker to call than their `torch.ops.aten` namesakes, and take the same arguments.
# Not all do: left to its default, `torch._C._nn.mse_loss` takes no mean.
QUICK_CALLS = {
    getattr(aten, name): getattr(owner, name)
    for owner, names in (
        (
            torch._C.TensorBase,
            "abs add add_ addcmul addcmul_ addmm amax argmax asinh bmm clamp clamp_ copy_ "
            "copysign_ div div_ expand gather ge gt index_add index_select log_ mean minimum mm "
            "mul mul_ neg new_zeros permute pow relu relu_ scatter_add select split_with_sizes "
            "sqrt_ squeeze sub sub_ sum t tanh transpose unbind unsqueeze view",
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
FILLS = (aten.ones_like, aten.zeros_like, aten.new_zeros, aten.zeros, aten.scalar_tensor)


def streamline(graph: fx.Graph, held: list[Tensor]) -> list[Tensor]:
    """`held` are its last arguments. Returns what they are now."""
    for node in graph.nodes:
        if (same := _same_as(node)) is not None:
            node.replace_all_uses_with(same)
    graph.eliminate_dead_code()
    held = _work_out_once(graph, held)
    for node in graph.nodes:
        if node.target in IN_PLACE and _may_overwrite(node):
            node.target = IN_PLACE[node.target]
    for node in graph.nodes:
        _call_quickly(node)
        node.meta.clear()
    return held


def _same_as(node: fx.Node) -> fx.Node | None:
    """Autograd leaves many aliases, double transposes and views of sums, which change nothing."""
    source = next(iter(node.all_input_nodes), node)
    if node.target in (aten.detach.default, aten.alias.default):
        return source
    if node.target is aten.t.default and source.target is aten.t.default:
        return source.all_input_nodes[0]
    if node.target is aten.view.default and source.target is aten.sum.dim_IntList:
        alone = len(source.users) == 1 and source.args[1:] == ([0], True)
        if alone and source.meta["form"].shape[1:] == node.meta["form"].shape:
            source.args, source.meta = source.args[:2], node.meta
            return source
    return None


def _work_out_once(graph: fx.Graph, held: list[Tensor]) -> list[Tensor]:
    """A view of a weight follows the weight, and zeros that are only read stay zeros."""
    arguments = graph.find_nodes(op="placeholder")
    values = dict(zip(arguments[len(arguments) - len(held) :], held, strict=True))
    for node in list(graph.nodes):
        sources, form = node.all_input_nodes, node.meta.get("form")
        if form and _is_view(node) and sources == [node.args[0]] and sources[0] in values:
            value = node.target(values[sources[0]], *node.args[1:], **node.kwargs)
        elif getattr(node.target, "overloadpacket", None) in FILLS and _is_only_read(node):
            fill = node.args[0] if node.target is aten.scalar_tensor.default else 0
            shape, dtype, stride, device = form
            value = torch.empty_strided(shape, stride, dtype=dtype, device=device)
            value.fill_(1 if node.target is aten.ones_like.default else fill)
        else:
            continue
        values[argument := add_argument(graph)] = value
        node.replace_all_uses_with(argument)
        graph.erase_node(node)
    return list(values.values())


def _is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def _makes_new_tensors(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return bool(schema and not (schema.is_mutable or _is_view(node)))


def _is_only_read(node: fx.Node) -> bool:
    return all(
        _makes_new_tensors(user) or (_is_view(user) and _is_only_read(user)) for user in node.users
    )


def _may_overwrite(node: fx.Node) -> bool:
    """Whether its first argument is like its result, and nothing else can see that memory."""
    source = node.args[0]
    if not isinstance(source, fx.Node) or "form" not in source.meta:
        return False
    given, made = (own.meta["form"] for own in (source, node))
    while len(source.users) == 1 and _is_view(source):
        source = source.all_input_nodes[0]
    maker = source.all_input_nodes[0] if source.target is getitem else source
    return given == made and len(source.users) == 1 and _makes_new_tensors(maker)


def _call_quickly(node: fx.Node) -> None:
    if quick := QUICK_CALLS.get(getattr(node.target, "overloadpacket", None)):
        if not ismethoddescriptor(quick):
            node.target = quick
        elif isinstance(node.args[0], fx.Node):  # and not a number, as in 2 ** x
            node.op, node.target = "call_method", quick.__name__
