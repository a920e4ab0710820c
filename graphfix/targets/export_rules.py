"""What graphfix's own quantizer and TFLite writer need of a node, on any int8 target, and shared checks."""

import numpy as np

from graphfix.ir.nodes import (
    Node,
    clip_bounds,
    has_constant_parameters,
    is_feature_map,
    kind,
    per_channel,
    producer,
    split_operands,
    static_shape,
    variables,
)
from graphfix.ir.stage import treats_images_apart
from graphfix.ir.windows import TO_NCHW, TO_NHWC, Window
from graphfix.targets.base import Violation, listed_rule as _rule


def shape_text(shape: object) -> str:
    if not isinstance(shape, list | tuple):
        return "unknown"
    return "x".join(str(size) if isinstance(size, int) else "?" for size in shape) or "scalar"


def _feature_maps(node: Node) -> Violation | None:
    for tensor in [*variables(node), *(tensor for tensor in node.outputs if tensor.name)]:
        if static_shape(tensor) is None:
            return Violation(f"shape {shape_text(tensor.shape)}", "a shape that is known ahead")
        if not is_feature_map(tensor):
            seen = f"a {shape_text(tensor.shape)} {np.dtype(tensor.dtype).name if tensor.dtype else ''} tensor"
            return Violation(seen, "float tensors of four axes")
    return None if variables(node) else Violation("only constant inputs", "a computed input")


def _constant_parameters(node: Node) -> Violation | None:
    if node.op == "Concat":
        return None if len(variables(node)) == len(node.inputs) else Violation("a constant part", "computed parts")
    return None if has_constant_parameters(node) else Violation("computed parameters", "constant ones")


def _constant_operand(node: Node) -> Violation | None:
    operands = split_operands(node)
    if operands is None:
        return None
    source, values = operands
    if not np.isfinite(values).all():
        return Violation("an infinite constant", "finite values")
    fits = node.op == "Add" and list(source.shape) == list(node.outputs[0].shape)
    if fits or per_channel(values, source) is not None:
        return None
    return Violation(f"a {shape_text(values.shape)} constant", "one value, or one for each channel")


def _clip_holds_zero(node: Node) -> Violation | None:
    low, high = clip_bounds(node) or (0, 1)
    return None if low <= 0 <= high and low < high else Violation(f"bounds {low:g} to {high:g}", "bounds around 0")


def _keeps_channels(node: Node) -> Violation | None:
    before, after = node.inputs[0].shape, node.outputs[0].shape
    if list(before[:2]) == list(after[:2]) or _is_nhwc_reshape(node):
        return None
    return Violation(f"{shape_text(before)} to {shape_text(after)}", "the channel axis unchanged")


def one_image(node: Node) -> Violation | None:
    batch = max(tensor.shape[0] for tensor in [*variables(node), *node.outputs] if tensor.name)
    return None if treats_images_apart(node) else Violation(f"work across a batch of {batch}", "each image on its own")


def dense_or_depthwise(node: Node) -> Violation | None:
    group, inputs, outputs = node.attrs.get("group", 1), node.inputs[0].shape[1], node.outputs[0].shape[1]
    if group == 1 or (node.op == "Conv" and group == inputs == outputs):
        return None
    limit = "one group, or one channel in and out of each" if node.op == "Conv" else "one group"
    return Violation(f"{group} groups, {inputs} to {outputs} channels", limit)


def tflite_padding(node: Node) -> Violation | None:
    window = Window.of(node)
    if node.op == "AveragePool" and node.attrs.get("count_include_pad") and any(window.pads):
        return Violation("a mean that counts its padding", "one that does not")
    if window.tflite_padding:
        return None
    return Violation(f"pads {','.join(map(str, window.pads))}", "TFLite's VALID or SAME")


def _perm(node: Node | None) -> list[int] | None:
    return list(node.attrs.get("perm", ())) if node is not None and kind(node) == "Transpose" else None


def _is_nhwc_reshape(node: Node | None) -> bool:
    if node is None or kind(node) != "Reshape" or len(node.inputs[0].outputs) != 1:
        return False
    return _perm(producer(node.inputs[0])) == TO_NHWC and list(map(_perm, node.outputs[0].outputs)) == [TO_NCHW]


def is_free_transpose(node: Node) -> bool:
    """The NPU's layout is NHWC, so a Transpose to it is free at an input, at an output and around a Reshape."""
    perm, source, result = _perm(node), node.inputs[0], node.outputs[0]
    if _is_nhwc_reshape(producer(source)) or any(map(_is_nhwc_reshape, result.outputs)):
        return True
    if perm == TO_NCHW:
        readers_agree = all(_perm(reader) == perm for reader in source.outputs)
        return readers_agree and (producer(source) is None or kind(producer(source)) == "Cast")
    return perm == TO_NHWC and not result.outputs


FEATURE_MAPS = _rule("GF101", "not-a-feature-map", (), _feature_maps, "trace-movement",
    "NPU operators work on float tensors of four axes whose sizes are all known.", final=True)  # fmt: skip
CONSTANT_PARAMETERS = _rule("GF102", "computed-parameters",
    ("Conv", "ConvTranspose", "Clip", "Resize", "Split", "Reshape", "Pad", "Concat"), _constant_parameters, "fold-qdq",
    "Weights, bounds and sizes must be constants, and the parts of a Concat must not be.", final=True)  # fmt: skip
EXPORT_RULES = (
    _rule("GF103", "constant-shape", ("Add", "Mul"), _constant_operand, None,
          "A constant factor has one value or one a channel. A constant term may also vary by position."),
    _rule("GF104", "clip-without-zero", ("Clip",), _clip_holds_zero, "lower-piecewise-linear",
          "A Clip runs as int8 saturation, and an int8 range always holds zero."),
    _rule("GF105", "reshape-moves-channels", ("Reshape",), _keeps_channels, "trace-movement",
          "ONNX is NCHW and the NPU is NHWC. A Reshape means the same in both only if it keeps the channels."),
)  # fmt: skip
