"""Forms of operators that TVM has, but refuses or gets wrong."""

import numpy as np
import onnx
from onnx import helper

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Node, Tensor, axis_of, element_count, kind, producer, variables


def _in_floats(build: Builder, node: Node) -> Tensor | None:
    """Powers of integers, and comparisons of truth values."""
    kinds = {np.dtype(tensor.dtype).kind for tensor in node.inputs[: 2 if node.op == "Pow" else 1]}
    if kinds == {"f"} or (node.op != "Pow" and kinds != {"b"}):
        return None
    count, wanted = 2 if node.op in ("Pow", "Equal") else 1, np.dtype(node.outputs[0].dtype)
    operands = [build.op("Cast", tensor, to=onnx.TensorProto.FLOAT) for tensor in node.inputs[:count]]
    (result,) = build.like(node, *operands, *node.inputs[count:])
    result = build.op("Round", result) if kinds == {"i"} else result
    return build.op("Cast", result, to=helper.np_dtype_to_tensor_dtype(wanted))


def _infinite_of_one_sign(build: Builder, node: Node) -> Tensor | None:
    signs = [sign for sign, name in ((1, "positive"), (-1, "negative")) if node.attrs.get(f"detect_{name}", 1)]
    return build.op("Equal", node.inputs[0], signs[0] * np.inf if signs else np.nan) if len(signs) < 2 else None


def _concat_of_empty_parts(build: Builder, node: Node) -> Tensor | None:
    parts = list(filter(element_count, node.inputs))
    return build.concat(parts, node.attrs["axis"]) if 0 < len(parts) < len(node.inputs) else None


def _split_into_empty_parts(build: Builder, node: Node) -> list[Tensor] | None:
    sizes = [tensor.shape[axis_of(node)] for tensor in node.outputs if tensor.name]
    if all(sizes) or not any(sizes):
        return None
    parts = iter(build.split(node.inputs[0], axis_of(node), list(filter(None, sizes))))
    return [next(parts) if element_count(t) else build.constant(np.zeros(t.shape, t.dtype)) for t in node.outputs]


def _space_to_depth_by_channel(build: Builder, node: Node) -> Tensor | None:
    if node.attrs.get("mode", "DCR") == "DCR":
        return None
    order = np.arange(node.outputs[0].shape[1]).reshape(node.attrs["blocksize"] ** 2, -1).T.ravel()
    return build.op("Gather", build.op(node.op, *node.inputs, blocksize=node.attrs["blocksize"]), order, axis=1)


def _deconvolution_to_a_size(build: Builder, node: Node) -> Tensor | None:
    if "output_shape" not in node.attrs:
        return None
    size, kernel, wanted = (np.array(tensor.shape[2:]) for tensor in (*node.inputs[:2], node.outputs[0]))
    strides, dilations = (np.array(node.attrs.get(name, 1)) for name in ("strides", "dilations"))
    extra = np.array(node.attrs.get("output_padding", 0))
    spare = strides * (size - 1) + dilations * (kernel - 1) + 1 + extra - wanted
    total = spare.clip(0)
    before = total // 2 if node.attrs.get("auto_pad") == "SAME_UPPER" else total - total // 2
    kept = {name: value for name, value in node.attrs.items() if name not in ("output_shape", "auto_pad")}
    sides = {"pads": [*before, *(total - before)], "output_padding": extra + total - spare}
    return build.op(node.op, *node.inputs, **kept | sides)


def _regions_of_any_image(build: Builder, node: Node) -> Tensor | None:
    """TVM would read beyond the batch."""
    image, regions, indices = node.inputs
    if indices not in variables(node) or kind(producer(indices)) == "Max":
        return None
    inside = build.op("Max", build.op("Min", indices, np.array(image.shape[0] - 1)), np.array(0))
    return build.like(node, image, regions, inside)[0]


SPELLINGS = {
    **dict.fromkeys(("Pow", "Equal", "ReduceMax", "ReduceMin"), _in_floats),
    "Concat": _concat_of_empty_parts,
    "ConvTranspose": _deconvolution_to_a_size,
    "IsInf": _infinite_of_one_sign,
    "RoiAlign": _regions_of_any_image,
    "SpaceToDepth": _space_to_depth_by_channel,
    "Split": _split_into_empty_parts,
}
