"""Cuts a very long model into parts that run in turn. onnxruntime's time to load one grows with its length squared."""

from collections.abc import Sequence

import onnx

from graphfix.ir.convert import captured_names

MOST_NODES = 6000
_NODES_A_PART = 2000


def in_chunks(model: onnx.ModelProto, outputs: Sequence[str]) -> list[onnx.ModelProto]:
    """None at all if it is short, or does not give the type of a tensor that would pass between two parts."""
    graph = model.graph
    if len(graph.node) <= MOST_NODES:
        return []
    types = {value.name: value for value in [*graph.value_info, *graph.output, *graph.input] if value.type.ByteSize()}
    weights = {weight.name: weight for weight in graph.initializer}
    needed, chunks = set(outputs), list[onnx.ModelProto]()
    for start in reversed(range(0, len(graph.node), _NODES_A_PART)):
        nodes = graph.node[start : start + _NODES_A_PART]
        made = dict.fromkeys(name for node in nodes for name in node.output if name)
        read = dict.fromkeys(n for node in nodes for n in [*node.input, *captured_names(node)] if n and n not in made)
        inputs = [name for name in read if name not in weights]
        if not all(name in types for name in inputs):
            return []
        results = [onnx.ValueInfoProto(name=name) for name in made if name in needed]
        if results:
            own = [weights[name] for name in read if name in weights]
            part = onnx.helper.make_graph(nodes, graph.name, [types[name] for name in inputs], results, own)
            chunks.append(onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=part))
            chunks[-1].functions.extend(model.functions)
            needed.update(inputs)
    return [] if weights.keys() & set(outputs) else chunks[::-1]
