"""Respells the nodes to which ONNX's converter or shape inference would give another meaning than onnxruntime does."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphfix.ir.convert import attributes_of, subgraphs

_COORDINATES = "coordinate_transformation_mode"
_WITHOUT_THE_HALF = {b"floor": b"round_prefer_ceil", b"round_prefer_floor": b"ceil"}
"""`tf_half_pixel_for_nn` is `half_pixel` plus a half. For two of its roundings, the one that then does the same."""


def _nodes(graph: onnx.GraphProto, op_type: str) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        if node.op_type == op_type and node.domain in ("", "ai.onnx"):
            yield node
        for inner in subgraphs(node):
            yield from _nodes(inner, op_type)


def _set(node: onnx.NodeProto, attributes: dict[str, Any]) -> None:
    node.ClearField("attribute")
    node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())


def hide_tf_half_pixels(graph: onnx.GraphProto) -> set[str]:
    """The converter refuses that mode. Gives the results of the resizes that must get it back."""
    hidden = set()
    for node in _nodes(graph, "Resize"):
        given = attributes_of(node)
        if given.get(_COORDINATES) == b"tf_half_pixel_for_nn":
            rounding = _WITHOUT_THE_HALF.get(given.get("nearest_mode", b"round_prefer_floor"))
            if rounding and given.get("mode", b"nearest") == b"nearest":
                given["nearest_mode"] = rounding
            else:
                hidden.add(node.output[0])
            _set(node, given | {_COORDINATES: "half_pixel"})
    return hidden


def restore_tf_half_pixels(graph: onnx.GraphProto, hidden: set[str]) -> None:
    for node in _nodes(graph, "Resize"):
        if node.output[0] in hidden:
            _set(node, attributes_of(node) | {_COORDINATES: "tf_half_pixel_for_nn"})


def keep_early_coordinates(graph: onnx.GraphProto) -> None:
    """Before opset 11 they were asymmetric, but the converter leaves the later default."""
    for node in _nodes(graph, "Resize"):
        mode = {name: value for name, value in attributes_of(node).items() if name == "mode"}
        _set(node, mode | {_COORDINATES: "asymmetric", "nearest_mode": "floor"})


def _resizes_by_scales(graph: onnx.GraphProto) -> list[tuple[onnx.NodeProto, np.ndarray]]:
    """Those whose scales are constants."""
    resizes = [node for node in graph.node if node.op_type == "Resize" and node.input[2:]]
    constants = {weight.name: weight for weight in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    return [(node, numpy_helper.to_array(constants[node.input[2]])) for node in resizes if node.input[2] in constants]


def keep_early_rounding(graph: onnx.GraphProto) -> None:
    """In opset 10, a nearest resize rounds up along an axis that shrinks."""
    for node, scales in _resizes_by_scales(graph):
        given = attributes_of(node)
        if given.get("mode", b"nearest") == b"nearest" and (1 / scales[scales < 1] % 1).any():
            if (scales > 1).any():
                _in_two_steps(graph, node, np.maximum(scales, 1), np.minimum(scales, 1))
            _set(node, given | {"nearest_mode": "ceil"})


def keep_float32_sizes(graph: onnx.GraphProto) -> bool:
    """20 times 0.7 is 14 in onnxruntime, and 13 in ONNX's inference. True if it mended such a resize, the first."""
    types = {value.name: value.type.tensor_type for value in [*graph.input, *graph.value_info, *graph.output]}
    for node, scales in _resizes_by_scales(graph):
        shape = np.array([dim.dim_value for dim in types[node.input[0]].shape.dim] if node.input[0] in types else [])
        if scales.size and scales.size == shape.size and "axes" not in attributes_of(node):
            sizes = (shape.astype(np.float32) * scales).astype(np.int64)
            if (differs := sizes > shape * scales.astype(np.float64)).any():
                _in_two_steps(graph, node, np.where(differs, sizes, shape), np.where(differs, np.float32(1), scales))
                return True
    return False


def _in_two_steps(graph: onnx.GraphProto, node: onnx.NodeProto, first: np.ndarray, second: np.ndarray) -> None:
    """Each step takes scales, or whole numbers as sizes. The node becomes the second."""
    before = onnx.NodeProto.FromString(node.SerializeToString())
    before.name = before.output[0] = node.input[0] = f"{node.output[0]}/step_{len(graph.node)}"
    for each, values, suffix in ((before, first, "before"), (node, second, "after")):
        name = f"{before.name}/{suffix}"
        each.input[2:] = [name] if values.dtype.kind == "f" else ["", name]
        graph.initializer.append(numpy_helper.from_array(values, name))
    graph.node.insert(list(graph.node).index(node), before)


def spell_out_deconv_pads(graph: onnx.GraphProto) -> None:
    """With SAME padding the result is the input times the stride. ONNX's inference adds the output padding to that."""
    shapes = {weight.name: list(weight.dims) for weight in graph.initializer}
    shapes |= {node.output[0]: list(node.attribute[0].t.dims) for node in graph.node if node.op_type == "Constant"}
    for node in _nodes(graph, "ConvTranspose"):
        given = attributes_of(node)
        kernel = np.array(given.get("kernel_shape") or shapes.get(node.input[1], [])[2:])
        if given.get("auto_pad", b"").startswith(b"SAME") and len(kernel) and "output_shape" not in given:
            extra = np.array(given.get("output_padding", 0))
            total = ((kernel - 1) * given.get("dilations", 1) + 1 + extra - given.get("strides", 1)).clip(0)
            before = total // 2 if given.pop("auto_pad") == b"SAME_UPPER" else total - total // 2
            if extra.any():
                _set(node, given | {"pads": [*before.tolist(), *(total - before).tolist()]})
