"""Finds the marks of a model that was exported while it was set to train."""

from collections.abc import Iterator

import onnx
from onnx import numpy_helper

from graphfix.ir.convert import attributes_of
from graphfix.ir.runnable import STANDARD_DOMAINS

REMEDY = "an export after eval(): model.eval() in PyTorch, with no `training` argument, or training=False in Keras"


def training_nodes(model: onnx.ModelProto) -> Iterator[tuple[str, str, str]]:
    """Each one's name and operator, and what it does."""
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in (node for node in nodes if node.domain in STANDARD_DOMAINS):
            if node.op_type == "BatchNormalization":
                # Before opset 14, only its further outputs say so.
                if attributes_of(node).get("training_mode") or any(node.output[1:]):
                    yield node.name or node.output[0], node.op_type, "normalizes by each batch's own statistics"
            elif node.op_type == "Dropout" and any(node.input[2:]):
                ratio, is_live = (_stored(model.graph, name) for name in node.input[1:])
                if is_live and ratio != 0:
                    yield node.name or node.output[0], node.op_type, "drops values at random"


def _stored(graph: onnx.GraphProto, name: str) -> float | None:
    tensors = [weight for weight in graph.initializer if weight.name == name]
    tensors += [node.attribute[0].t for node in graph.node if node.op_type == "Constant" and name in node.output]
    return next((float(numpy_helper.to_array(t).max(initial=0)) for t in tensors if t.data_type), None)
