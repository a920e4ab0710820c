"""Makes a model runnable as its author meant it: sorted, with fixed input shapes, and with its own operators."""

import onnx

from graphfix.errors import GraphfixError
from graphfix.ir.convert import captured_names, name_nodes
from graphfix.ir.input_shapes import InputShapes, fix_input_shapes
from graphfix.ir.limits import check_tensor_sizes
from graphfix.ir.network import Provenance

STANDARD_DOMAINS = ("", "ai.onnx")


def with_fixed_inputs(model: onnx.ModelProto, input_shapes: InputShapes | None = None) -> onnx.ModelProto:
    """A sorted copy with fixed input shapes and the source's own operators: the reference for every check."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    graph = fixed.graph
    stored = {weight.name for weight in graph.initializer}
    real_inputs = [value for value in graph.input if value.name not in stored]
    graph.ClearField("input")
    graph.input.extend(real_inputs)
    graph.name = graph.name or "graph"
    fixed.ir_version = max(fixed.ir_version, 4)
    sort_nodes(graph)
    name_nodes(graph, Provenance(onnx.ModelProto()))  # onnxruntime refuses a repeated name.
    _mend_spatial_flags(graph)
    fix_input_shapes(fixed, input_shapes or {})
    check_tensor_sizes(fixed)
    forget_shapes(graph)  # Stale ones are common after hand edits.
    return fixed


def forget_shapes(graph: onnx.GraphProto) -> None:
    """All but those that no schema can infer."""
    opaque = {name for node in graph.node if node.domain not in STANDARD_DOMAINS for name in node.output}
    declared = [value for value in graph.value_info if value.name in opaque]
    graph.ClearField("value_info")
    graph.value_info.extend(declared)
    inputs = {value.name: value for value in graph.input}
    for value in graph.output:
        if value.name in inputs:
            value.type.CopyFrom(inputs[value.name].type)
        elif value.name not in opaque and value.type.HasField("tensor_type"):
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()


def sort_nodes(graph: onnx.GraphProto) -> None:
    known = {"", *(value.name for value in graph.input), *(weight.name for weight in graph.initializer)}
    maker: dict[str, int] = {}
    for index, node in enumerate(graph.node):
        for name in filter(None, node.output):
            if maker.setdefault(name, index) != index or name in known:
                raise GraphfixError(f"the tensor {name!r} is defined twice")
    edges = []
    for index, node in enumerate(graph.node):
        for name in [*node.input, *captured_names(node)]:
            if name in maker:
                edges.append((maker[name], index))
            elif name not in known:
                raise GraphfixError(f"node {node.name or node.op_type!r} reads {name!r}, which nothing produces")
    for value in graph.output:
        if value.name not in maker and value.name not in known:
            raise GraphfixError(f"nothing produces the output {value.name!r}")
    if all(before < after for before, after in edges):
        return
    import networkx as nx

    order = nx.DiGraph(edges)
    order.add_nodes_from(range(len(graph.node)))
    if not nx.is_directed_acyclic_graph(order):
        node = graph.node[nx.find_cycle(order)[0][0]]
        raise GraphfixError(f"the graph has a cycle through node {node.name or node.op_type!r}")
    nodes = [graph.node[index] for index in nx.lexicographical_topological_sort(order)]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _mend_spatial_flags(graph: onnx.GraphProto) -> None:
    """MXNet wrote `spatial=0` on BatchNormalizations that have one scale a channel, which is `spatial=1`."""
    vectors = {weight.name for weight in graph.initializer if len(weight.dims) == 1}
    for node in graph.node:
        for attribute in node.attribute:
            if (node.op_type, attribute.name) == ("BatchNormalization", "spatial") and node.input[1] in vectors:
                attribute.i = 1
