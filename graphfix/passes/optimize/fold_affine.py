"""Folds per-channel gains and offsets into convolution weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.affine import ARITHMETIC, Affine
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Node, Tensor, axis_of, has_constant_parameters, is_feature_map, kind, producer, variables
from graphfix.ir.pattern import Match, op
from graphfix.ir.resizes import source_positions
from graphfix.passes.base import Fidelity, Rewrite

CARRIERS = ("Split", "Gather", "MaxPool", "Resize", "Concat", "Add")
"""Operators that a gain and an offset can move through."""

# Beyond this, a Concat's inputs would differ too much in size to share one int8 scale.
WIDEST_CONCAT_GAIN = 8.0


@dataclass(frozen=True)
class FoldAffine(Rewrite):
    """Fold BatchNormalization and constant Mul, Add, Sub and Div into a convolution.

    They go into the convolution before them where they alone read it. Otherwise they travel through
    splits, concats, adds, pools and resizes to the convolutions after them. A padded convolution takes
    only the gain, because its padding must stay zero: the offset stays just before it, as an Add.
    """

    name = "fold-affine"
    fidelity = Fidelity.EXACT
    pattern = op((*ARITHMETIC, *CARRIERS, "Conv", "ConvTranspose"))

    def rewrite(self, match: Match, build: Builder) -> Tensor | Sequence[Tensor] | None:
        node = match.node
        if not all(map(is_feature_map, [*variables(node), *node.outputs])):
            return None
        if step := Affine.of_node(node):
            return _fold_backward(match, step, build)
        if node.op == "Sub" and len(variables(node)) == 2:
            return build.op("Add", node.inputs[0], build.affine(node.inputs[1], -1.0))
        inputs = [Affine.ending_at(tensor) for tensor in variables(node)]
        if all(pending.source is tensor for pending, tensor in zip(inputs, variables(node), strict=True)):
            return None
        if conv := Convolution.of(node):
            return _fold_forward(conv, inputs[0], build)
        if node.op in ("Concat", "Add") and len(inputs) == len(node.inputs):
            return (_through_concat if node.op == "Concat" else _through_add)(node, inputs, build)
        return _through_one_input(node, inputs[0], build) if has_constant_parameters(node) else None


def _fold_backward(match: Match, step: Affine, build: Builder) -> Tensor | None:
    node, maker = match.node, producer(step.source)
    conv = Convolution.of(maker)
    if maker is not None and conv is not None and match.network.sole_consumer(step.source) is not None:
        bias = conv.offsets * step.gain + step.offset
        if np.all(step.gain == 1):  # The weights keep their tensor, and so any scales they came with.
            return build.like(maker, *maker.inputs[:2], bias)[0]
        scaled = replace(conv, weights=conv.weights * step.gain[:, None, None, None], bias=bias)
        return scaled.apply(build, maker.inputs[0])
    whole = Affine.ending_at(node.outputs[0])
    is_one_step = whole.source is step.source and node.op in ("Mul", "Add")
    is_mul_then_add = node.op == "Add" and kind(maker) == "Mul" and whole.source in maker.inputs  # type: ignore[union-attr]
    does_nothing = np.all(whole.gain == 1) and not whole.offset.any()
    return None if (is_one_step or is_mul_then_add) and not does_nothing else whole.on(build, whole.source)


def _fold_forward(conv: Convolution, pending: Affine, build: Builder) -> Tensor | None:
    scaled = replace(conv, weights=conv.weights * conv.over_inputs(pending.gain))
    if not pending.offset.any():
        return scaled.apply(build, pending.source)
    if not conv.transposed and not any(conv.pads):
        return replace(scaled, bias=conv.offsets + conv.response_to(pending.offset)).apply(build, pending.source)
    if np.all(pending.gain == 1) or not pending.gain.all():
        return None
    offset = pending.offset / pending.gain
    if np.allclose(offset, offset[0], rtol=1e-5, atol=0):  # One number is free on the NPU; many are not.
        offset = offset[:1]
    return scaled.apply(build, build.affine(pending.source, offset=offset))


def _through_one_input(node: Node, pending: Affine, build: Builder) -> list[Tensor] | None:
    commutes = {
        "Split": True,
        "Gather": True,
        "MaxPool": bool(np.all(pending.gain > 0)),
        "Resize": node.op == "Resize" and source_positions(node) is not None,
    }
    if not commutes.get(node.op):
        return None
    results = build.like(node, pending.source, *node.inputs[1:])
    if node.op == "Split" and axis_of(node) == 1:
        parts = np.split(np.arange(len(pending.gain)), np.cumsum([result.shape[1] for result in results])[:-1])
        return [pending.on(build, result, part) for result, part in zip(results, parts, strict=True)]
    channels = node.inputs[1].values if node.op == "Gather" and axis_of(node) == 1 else slice(None)
    return [pending.on(build, result, channels) for result in results]


def _through_concat(node: Node, inputs: list[Affine], build: Builder) -> Tensor | None:
    if axis_of(node) != 1:
        first = inputs[0]
        alike = all(np.array_equal(p.gain, first.gain) and np.array_equal(p.offset, first.offset) for p in inputs)
        return first.on(build, build.concat([p.source for p in inputs], axis_of(node))) if alike else None
    moving = [
        pending
        if 1 / WIDEST_CONCAT_GAIN <= np.median(np.abs(pending.gain)) <= WIDEST_CONCAT_GAIN
        else Affine.identity(tensor)
        for pending, tensor in zip(inputs, node.inputs, strict=True)
    ]
    if all(pending.source is tensor for pending, tensor in zip(moving, node.inputs, strict=True)):
        return None
    gain, offset = np.concatenate([p.gain for p in moving]), np.concatenate([p.offset for p in moving])
    return build.affine(build.concat([pending.source for pending in moving], 1), gain, offset)


def _through_add(node: Node, inputs: list[Affine], build: Builder) -> Tensor | None:
    left, right = inputs
    if len(left.gain) != len(right.gain):
        return None
    offset = left.offset + right.offset
    if np.array_equal(left.gain, right.gain):
        return build.affine(build.op("Add", left.source, right.source), left.gain, offset)
    if any(pending.offset.any() and np.all(pending.gain == 1) for pending in inputs):
        total = build.op("Add", build.affine(left.source, left.gain), build.affine(right.source, right.gain))
        return build.affine(total, offset=offset)
    return None
