"""Lets an exported program run on any device. `torch.export` writes `device=x.device` down as the CPU."""

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, GraphModule, Node

aten = torch.ops.aten


def is_tensor(value: object) -> bool:
    return isinstance(value, Node) and isinstance(value.meta.get("val"), Tensor)


def move_after(node: Node, last: Node, reference: Node) -> None:
    """Give the users of `node` a copy on the device of `reference`, made just after `last`."""
    graph, users, value = node.graph, list(node.users), node.meta["val"]
    with graph.inserting_before(last.next):
        like = graph.call_function(aten.new_empty.default, (reference, [0]), {"dtype": value.dtype})
        moved = graph.call_function(aten.type_as.default, (node, like))
    with value.fake_mode:
        like.meta, moved.meta = node.meta | {"val": value.new_empty(0)}, dict(node.meta)
    for user in users:
        user.replace_input_with(node, moved)


def free_graph(graph: Graph, constants: set[str]) -> None:
    inputs = [node for node in graph.find_nodes(op="placeholder") if is_tensor(node)]
    for node in list(graph.nodes) if inputs else []:
        if node.target is aten.to.device:
            node.target, node.args = aten.to.dtype, (node.args[0], *node.args[2:])
        elif node.kwargs.get("device") and node.args and is_tensor(node.args[0]):  # the default is that tensor's
            node.update_kwarg("device", None)
        elif node.kwargs.get("device") and is_tensor(node):
            move_after(node, node, inputs[-1])
        elif node.op == "placeholder" and node.name in constants:  # `Module.to` leaves these where they are
            move_after(node, graph.find_nodes(op="placeholder")[-1], inputs[-1])


def follow_the_input(program: ExportedProgram) -> None:
    """Tensors that `forward` creates then go to the device of its input, so that `program.module().cuda()` works."""
    constants = {
        spec.arg.name for spec in program.graph_signature.input_specs if spec.kind is InputKind.CONSTANT_TENSOR
    }
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            free_graph(module.graph, constants if module is program.graph_module else set())
            module.recompile()
