"""Writes piecewise linear activations with the ones that an NPU has."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor, clip_bounds, is_feature_map, parameter, per_channel, split_operands, variables
from graphfix.ir.pattern import Match, op
from graphfix.passes.base import Fidelity, Rewrite


@dataclass(frozen=True)
class LowerPiecewiseLinear(Rewrite):
    """Write HardSigmoid, PRelu, Max, Min, Abs, Sum and Mean with Clip, Relu, LeakyRelu, Add and constant Mul.

    A Clip whose bounds leave out zero is moved onto it and back.
    """

    name = "lower-piecewise-linear"
    fidelity = Fidelity.EXACT
    pattern = op(("HardSigmoid", "PRelu", "LeakyRelu", "Max", "Min", "Abs", "Sum", "Mean", "Clip"), "x")
    only_where_unsupported = True

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, x = match.node, match["x"]
        if not all(map(is_feature_map, variables(node))):
            match.decline("it does not work on float feature maps")
        if node.op == "HardSigmoid":
            line = build.affine(x, node.attrs.get("alpha", 0.2), node.attrs.get("beta", 0.5))
            return build.op("Clip", line, 0.0, 1.0)
        if node.op in ("Sum", "Mean"):
            total = reduce(lambda total, term: build.op("Add", total, term), node.inputs)
            return build.affine(total, 1 / len(node.inputs)) if node.op == "Mean" else total
        if node.op == "Clip":
            bounds = clip_bounds(node)
            if bounds is None or bounds[0] >= bounds[1]:
                match.decline("its bounds are computed at run time, or leave no room")
            return _clip_around_zero(x, bounds, build)
        if node.op in ("Max", "Min"):
            return _extreme(match, build)
        if node.op == "PRelu":
            slopes = per_channel(parameter(node, 1), x)
            if slopes is None:
                match.decline("its slope is not one constant for each channel")
        else:
            slopes = np.array([-1.0 if node.op == "Abs" else node.attrs.get("alpha", 0.01)])
        if np.all(slopes == slopes[0]) and 0 < slopes[0] < 1:
            return None if node.op == "LeakyRelu" else build.op("LeakyRelu", x, alpha=float(slopes[0]))
        if np.all(slopes == 1):
            return x
        positive = build.op("Relu", x)
        if not slopes.any():
            return positive
        return build.op("Add", build.affine(positive, 1 - slopes), build.affine(x, slopes))


def _clip_around_zero(x: Tensor, bounds: tuple[float, float], build: Builder) -> Tensor | None:
    if bounds[0] <= 0 <= bounds[1]:
        return None
    shift = bounds[0] if bounds[0] > 0 else bounds[1]
    moved = [bound - shift if np.isfinite(bound) else None for bound in bounds]
    return build.affine(build.op("Clip", build.affine(x, offset=-shift), *moved), offset=shift)


def _extreme(match: Match, build: Builder) -> Tensor:
    node = match.node
    operands = split_operands(node)
    if operands is not None and operands[1].size == 1:
        bound = float(operands[1].item())
        return build.op("Clip", operands[0], *([bound] if node.op == "Max" else [None, bound]))
    if len(variables(node)) != 2 or len(node.inputs) != 2 or node.inputs[0].shape != node.inputs[1].shape:
        match.decline("it needs a single number, or two tensors of one shape")
    left, right = node.inputs
    excess = build.op("Relu", build.op("Sub", left, right))
    return build.op("Add", right, excess) if node.op == "Max" else build.op("Sub", left, excess)
