"""Rewrites constant operands, since an NPU can only add one to a feature map."""

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.lines import framed
from graphfix.ir.nodes import (
    Node,
    Tensor,
    axis_of,
    constant,
    consumers,
    is_feature_map,
    per_channel,
    split_operands,
    variables,
)
from graphfix.ir.pattern import Match, op
from graphfix.passes.base import Fidelity, Rewrite
from graphfix.passes.legalize.lower_broadcast import stretched, stretches_to


@dataclass(frozen=True)
class LowerConstants(Rewrite):
    """Turn a constant part of a Concat, and a constant map in a Sub, a Max, a Min or a Where, into a constant Add.

    Where convolutions read the Concat, they skip its constant channels, and add what those would have given.
    """

    name = "lower-constants"
    fidelity = Fidelity.EXACT
    pattern = op(("Concat", "Add", "Sub", "Max", "Min", "Where"))
    only_where_unsupported = True

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, result = match.node, match.node.outputs[0]
        computed = variables(node)
        if len(computed) in (0, len(node.inputs)) or not all(map(is_feature_map, [*computed, result])):
            return None
        if not all(np.isfinite(values).all() for values in map(constant, node.inputs) if values is not None):
            return None
        if node.op == "Concat":
            return _concat(match, build)
        if node.op == "Where":
            return _selection(node, build)
        x, values = split_operands(node) or (None, np.zeros(0))
        if x is None or values.size == 1 or not stretches_to(x, result):
            return None
        if node.op in ("Max", "Min"):
            sign, x = (1.0 if node.op == "Max" else -1.0), stretched(build, x, result)
            excess = build.op("Relu", build.op("Add", build.affine(x, sign), -sign * values))
            return build.op("Add", build.affine(excess, sign), values)
        if per_channel(values, x) is not None or (node.op == "Add" and x.shape == result.shape):
            return None
        if node.op == "Sub":
            x, values = (x, -values) if x is node.inputs[0] else (build.affine(x, -1.0), values)
        return build.op("Add", stretched(build, x, result), values)


def _selection(node: Node, build: Builder) -> Tensor | None:
    mask = constant(node.inputs[0])
    if mask is None or any(tensor.shape != node.outputs[0].shape for tensor in variables(node)):
        return None
    terms = [
        build.op("Mul", tensor, share.astype(np.float32)) if (values := constant(tensor)) is None else values * share
        for tensor, share in zip(node.inputs[1:], (mask, ~mask), strict=True)
    ]
    return build.op("Add", *terms)


def _concat(match: Match, build: Builder) -> Tensor | None:
    node, network, result = match.node, match.network, match.node.outputs[0]
    axis = axis_of(node)
    parts = [np.zeros(t.shape, np.float32) if constant(t) is None else t.values for t in node.inputs]
    values = np.concatenate(parts, axis)
    if axis == 0 or np.ptp(values, axis=0).any():
        match.decline("its constant part differs between the images of a batch")
    is_computed = np.concatenate([np.full(t.shape[axis], constant(t) is None) for t in node.inputs])
    if axis > 1:
        return _with_term(build, _with_gaps(build, node, axis), values[:1])
    joined = build.concat(variables(node), 1)
    for reader in consumers(result):
        conv = Convolution.of(reader)
        if conv is not None and conv.group == 1 and not conv.transposed:
            own, fixed = Builder(network, reader), np.flatnonzero(~is_computed)
            term = _convolved(conv.take_inputs(fixed), values[:1, fixed], reader.outputs[0])
            rest = conv.take_inputs(np.flatnonzero(is_computed))
            network.replace(reader.outputs[0], _with_term(own, rest.apply(own, joined), term))
    if not network.is_used(result):
        return None
    channels = np.where(is_computed, np.cumsum(is_computed) - 1, -1)
    return _with_term(build, Convolution.selecting(channels, joined.shape[1]).apply(build, joined), values[:1])


def _with_gaps(build: Builder, node: Node, axis: int) -> Tensor:
    """The Concat, with zeros for its constant parts."""
    parts, gap = list[Tensor](), 0
    for tensor in node.inputs:
        if constant(tensor) is None:
            parts.append(framed(build, tensor, axis, gap, 0))
        gap = 0 if constant(tensor) is None else gap + tensor.shape[axis]
    parts[-1] = framed(build, parts[-1], axis, 0, gap)
    return build.concat(parts, axis)


def _with_term(build: Builder, image: Tensor, term: np.ndarray) -> Tensor:
    if np.ptp(term, axis=(2, 3)).any():
        return build.op("Add", image, term)
    return build.affine(image, offset=term[0, :, 0, 0])


def _convolved(conv: Convolution, values: np.ndarray, result: Tensor) -> np.ndarray:
    """With no bias."""
    top, left, bottom, right = conv.pads
    conv = replace(conv, bias=None).undilated()
    padded = np.pad(values[0], ((0, 0), (top, bottom), (left, right)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, conv.kernel, (1, 2))
    windows = windows[:, :: conv.strides[0], :: conv.strides[1]][:, : result.shape[2], : result.shape[3]]
    return np.tensordot(conv.weights, windows, ((1, 2, 3), (0, 3, 4)))[None]
