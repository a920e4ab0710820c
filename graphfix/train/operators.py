"""ONNX operators as torch functions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from graphfix.ir.channels import Role, role
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Node, axis_of, clip_bounds, is_feature_map, kind, parameter, static_shape, variables
from graphfix.ir.resizes import repeats_pixels, source_positions
from graphfix.ir.windows import Window, explicit_pads

Operator = Callable[..., Any]
"""Takes the node's inputs, with None for an omitted one. Gives a tensor, or a tuple of them."""

_PLAIN: dict[str, Operator] = {
    **{op: getattr(torch, op.lower()) for op in ("Abs", "Add", "Erf", "Exp", "Log", "MatMul", "Mul", "Neg", "Pow")},
    **{"Cos": torch.cos, "Sin": torch.sin},
    **{op: getattr(torch, op.lower()) for op in ("Reciprocal", "Relu", "Sigmoid", "Sqrt", "Sub", "Tanh", "Where")},
    **{op: getattr(functional, op.lower()) for op in ("HardSwish", "Mish", "Softplus", "Softsign")},
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(tuple(range(2, x.ndim)), keepdim=True),
    "Equal": torch.eq,
    "Greater": torch.gt,
    "Identity": lambda x: x,
    "Less": torch.lt,
    "Max": lambda *terms: functools.reduce(torch.maximum, terms),
    "Min": lambda *terms: functools.reduce(torch.minimum, terms),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Sum": lambda *terms: functools.reduce(torch.add, terms),
}
_REDUCTIONS = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "amax", "ReduceMin": "amin"}


def operator_for(node: Node) -> Operator | None:
    """None if the operator, or this form of it, has no torch version here."""
    if any(static_shape(tensor) is None for tensor in [*variables(node), *node.outputs] if tensor.name):
        return None
    if kind(node) in _PLAIN:
        return _PLAIN[node.op]
    return _MAKERS[node.op](node) if kind(node) in _MAKERS else _with_attributes(node)


def _with_attributes(node: Node) -> Operator | None:
    get = node.attrs.get
    match kind(node):
        case "LeakyRelu":
            return lambda x: functional.leaky_relu(x, get("alpha", 0.01))
        case "Elu":
            return lambda x: functional.elu(x, get("alpha", 1.0))
        case "Gelu":
            return lambda x: functional.gelu(x, approximate=get("approximate", "none"))
        case "HardSigmoid":
            return lambda x: (x * get("alpha", 0.2) + get("beta", 0.5)).clamp(0, 1)
        case "Clip" if bounds := clip_bounds(node):
            return lambda x, *_: functional.hardtanh(x, *bounds)
        case "Softmax":
            return lambda x: x.softmax(get("axis", -1))
        case "LogSoftmax":
            return lambda x: x.log_softmax(get("axis", -1))
        case "Concat":
            return lambda *parts: torch.cat(parts, get("axis"))
        case "Split" if all(tensor.name for tensor in node.outputs):
            sizes = [tensor.shape[axis_of(node)] for tensor in node.outputs]
            return lambda x, *_: x.split(sizes, get("axis", 0))
        case "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze":
            shape = node.outputs[0].shape
            return lambda x, *_: x.reshape([-1, *shape[1:]] if shape and 0 not in shape else shape)
        case "Expand":
            return lambda x, _: x.expand(node.outputs[0].shape)
        case "Transpose":
            return lambda x: x.permute(*get("perm", reversed(range(x.ndim))))
        case "Gather" if role(node) is Role.GATHERS:  # This way its channels stay last in memory.
            return lambda x, indices: x.movedim(1, 3)[..., indices.long()].movedim(3, 1)
        case "Gather":
            return lambda x, indices: x[(slice(None),) * axis_of(node) + (indices.long(),)]
        case "Cast":
            dtype = torch.from_numpy(np.zeros(1, node.outputs[0].dtype)).dtype if get("to") in range(1, 8) else None
            return None if dtype is None else lambda x: x.to(dtype)
        case "BatchNormalization":
            return lambda x, gain, bias, mean, variance: functional.batch_norm(
                x, mean, variance, gain, bias, eps=get("epsilon", 1e-5)
            )
        case "InstanceNormalization":
            return lambda x, gain, bias: functional.group_norm(x, len(gain), gain, bias, get("epsilon", 1e-5))
        case "LayerNormalization" if len(node.outputs) == 1:
            axes = node.inputs[0].shape[axis_of(node, -1) :]
            return lambda x, gain, bias=0: functional.layer_norm(x, axes, eps=get("epsilon", 1e-5)) * gain + bias
        case "Einsum":
            return lambda *operands: torch.einsum(get("equation"), *operands)
        case "Gemm":
            return lambda a, b, c=0: (
                get("alpha", 1.0) * (a.T if get("transA") else a) @ (b.T if get("transB") else b) + get("beta", 1.0) * c
            )
    return None


def _padded(x: torch.Tensor, pads: tuple[int, ...], value: float = 0.0) -> torch.Tensor:
    top, left, bottom, right = pads
    return functional.pad(x, (left, right, top, bottom), value=value) if any(pads) else x


def _convolution(node: Node) -> Operator | None:
    conv = Convolution.of(node)
    if conv is None:
        return None
    if conv.transposed:
        if conv.only_copies and _repeats_pixels(conv):
            return lambda x, *_: functional.interpolate(x, scale_factor=conv.strides)
        crops = tuple(-pad for pad in conv.pads)

        def transposed(x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
            y = _padded(
                functional.conv_transpose2d(x, weights, None, conv.strides, 0, 0, conv.group, conv.dilations), crops
            )
            return y if bias is None else y + bias[:, None, None]

        return transposed
    if conv.pads[:2] == conv.pads[2:]:
        return lambda x, w, b=None: functional.conv2d(x, w, b, conv.strides, conv.pads[:2], conv.dilations, conv.group)
    return lambda x, w, b=None: functional.conv2d(
        _padded(x, conv.pads), w, b, conv.strides, 0, conv.dilations, conv.group
    )


def _repeats_pixels(conv: Convolution) -> bool:
    copies = np.eye(conv.output_count)[:, :, None, None] * np.ones(conv.strides)
    return not any(conv.pads) and conv.dilations == (1, 1) and np.array_equal(conv.weights, copies)


def _pool(node: Node) -> Operator | None:
    if not is_feature_map(node.inputs[0]) or len(node.outputs) > 1:
        return None
    window = Window.of(node)
    if node.op == "MaxPool":
        return lambda x: functional.max_pool2d(
            _padded(x, window.pads, -math.inf), window.kernel, window.strides, 0, window.dilations
        )
    if window.dilations != (1, 1) or (node.attrs.get("count_include_pad") and node.attrs.get("ceil_mode")):
        return None

    def mean(x: torch.Tensor) -> torch.Tensor:
        return functional.avg_pool2d(_padded(x, window.pads), window.kernel, window.strides)

    if node.attrs.get("count_include_pad") or not any(window.pads):
        return mean
    return lambda x: mean(x) / mean(torch.ones_like(x[:, :1]))


def _resize(node: Node) -> Operator | None:
    positions = source_positions(node)
    if positions is None:
        return None
    if repeats_pixels(node, 2):
        height, width = node.outputs[0].shape[2:]
        return lambda x, *_: functional.interpolate(x, scale_factor=2)[:, :, :height, :width]

    def resize(x: torch.Tensor, *_: object) -> torch.Tensor:
        for axis, position in zip((2, 3), positions, strict=True):
            low, high = (torch.tensor(f(position), device=x.device).long() for f in (np.floor, np.ceil))
            share = x.new_tensor(position % 1).reshape(-1, *[1] * (3 - axis))
            x = x.index_select(axis, low) * (1 - share) + x.index_select(axis, high) * share
        return x

    return resize


def _slice(node: Node) -> Operator | None:
    if variables(node) != [node.inputs[0]]:
        return None
    starts, ends, axes, steps = (parameter(node, index) for index in range(1, 5))
    assert starts is not None and ends is not None
    where = [slice(None)] * len(node.inputs[0].shape)
    for at in range(len(starts)):
        step = 1 if steps is None else int(steps[at])
        if step < 0:
            return None
        where[at if axes is None else axes[at]] = slice(int(starts[at]), min(int(ends[at]), 2**31), step)
    return lambda x, *_: x[tuple(where)]


def _pad(node: Node) -> Operator | None:
    sides, mode, value = explicit_pads(node), node.attrs.get("mode", "constant"), parameter(node, 2)
    if sides is None:
        return None
    amounts = sides.T[::-1].ravel().tolist()
    if mode == "constant":
        return lambda x, *_: functional.pad(x, amounts, value=0 if value is None else value.item())
    if len(amounts) != 8 or any(amounts[4:]):
        return None
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return lambda x, *_: functional.pad(x, amounts[:4], mode)


def _reduce(node: Node) -> Operator | None:
    if len(variables(node)) > 1 or node.attrs.get("noop_with_empty_axes"):
        return None
    given = node.attrs.get("axes", parameter(node, 1))
    axes = [int(axis) for axis in (range(len(node.inputs[0].shape)) if given is None else given)]
    return lambda x, *_: getattr(x, _REDUCTIONS[node.op])(axes, keepdim=bool(node.attrs.get("keepdims", 1)))


def _depth_to_space(node: Node) -> Operator:
    side = node.attrs["blocksize"]
    if node.attrs.get("mode", "DCR") == "CRD":
        return lambda x: functional.pixel_shuffle(x, side)
    return lambda x: functional.pixel_shuffle(x.unflatten(1, (side * side, -1)).transpose(1, 2).flatten(1, 2), side)


_MAKERS: dict[str, Callable[[Node], Operator | None]] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "DepthToSpace": _depth_to_space,
    "Pad": _pad,
    "Resize": _resize,
    "Slice": _slice,
}
