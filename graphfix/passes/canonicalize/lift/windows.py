"""Convolutions, pools, pads and resizes along one axis or three, as the 2-D ones that do the same."""

from functools import reduce
from typing import Any

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Node, Tensor, parameter
from graphfix.ir.pattern import Declined
from graphfix.ir.windows import explicit_pads

WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Pad", "Resize")
_MOST_WEIGHTS = 2**24


def on_one_row(build: Builder, node: Node, image: Tensor) -> Tensor:
    """For a node that works on [batch, channels, length]."""
    attrs: dict[str, Any] = dict(node.attrs)
    if node.op == "Pad":
        sides = explicit_pads(node)
        assert sides is not None
        return build.op("Pad", image, np.insert(sides, 2, 0, axis=1).ravel(), parameter(node, 2), **attrs)
    if node.op == "Resize":
        axes = [axis % 3 + (axis % 3 == 2) for axis in attrs.pop("axes", range(3))]
        scales = parameter(node, 2)
        if scales is None or not scales.size:
            return build.op("Resize", image, None, None, np.insert(node.outputs[0].shape, 2, 1), **attrs)
        factors = np.ones(4)
        factors[axes] = scales
        return build.op("Resize", image, None, factors, **attrs)
    # Across a single row any stride does the same, and an NPU's strides are equal.
    halves = attrs.get("strides") == [2] and node.op != "ConvTranspose"
    for name, first in (("kernel_shape", 1), ("dilations", 1), ("strides", 1 + halves), ("output_padding", 0)):
        if name in attrs:
            attrs[name] = [first, *attrs[name]]
    if "output_shape" in attrs:
        attrs["output_shape"] = [1, attrs["output_shape"][-1]]
    if "pads" in attrs:
        attrs["pads"] = [0, attrs["pads"][0], 0, attrs["pads"][1]]
    weights = [node.inputs[1].values[:, :, None]] if node.inputs[1:] else []
    return build.op(node.op, image, *weights, *node.inputs[2:], **attrs)


def with_depth_in_channels(build: Builder, node: Node, image: Tensor) -> Tensor:
    """For a node that works on [batch, channels, depth, height, width]."""
    if node.op in ("Pad", "Resize", "ConvTranspose") or node.attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        raise Declined("with five axes, only a Conv or a pool with explicit pads has a 2-D form")
    attrs: dict[str, Any] = dict(node.attrs)
    taps = attrs["kernel_shape"][0] if "kernel_shape" in attrs else node.inputs[1].shape[2]
    channels, depth = node.inputs[0].shape[1:3]
    starts = np.arange(node.outputs[0].shape[2]) * attrs.get("strides", [1])[0] - attrs.get("pads", [0])[0]
    planes = starts[:, None] + np.arange(taps) * attrs.get("dilations", [1])[0]
    attrs |= {name: attrs[name][1:] for name in ("kernel_shape", "dilations", "strides") if name in attrs}
    if "pads" in attrs:
        attrs["pads"] = attrs["pads"][1:3] + attrs["pads"][4:]
    if node.op == "Conv":
        weights, bias = node.inputs[1].values, parameter(node, 2)
        if weights.size // taps * len(planes) * depth > _MOST_WEIGHTS:
            raise Declined(f"its 2-D form would have more than {_MOST_WEIGHTS:,} weights")
        flat = np.einsum("oithw,etd->oeidhw", weights, (planes[:, :, None] == np.arange(depth)).astype(np.float32))
        flat = flat.reshape(len(weights) * len(planes), -1, *weights.shape[3:])
        return build.op("Conv", image, flat, *([] if bias is None else [np.repeat(bias, len(planes))]), **attrs)
    if node.op == "AveragePool" and not 0 <= planes.min() <= planes.max() < depth:
        raise Declined("it is a mean that reaches beyond the first or the last plane")
    is_flat = set(attrs["kernel_shape"]) == set(attrs.get("strides", [1])) == {1}
    pooled = image if is_flat else build.op(node.op, image, **attrs)
    if planes.shape == (depth, 1):
        return pooled
    inside = np.where((planes >= 0) & (planes < depth), planes, -1)
    planes = np.where(inside < 0, inside.max(axis=1, keepdims=True), inside)
    terms = [build.op("Gather", pooled, (np.arange(channels)[:, None] * depth + at).ravel(), axis=1) for at in planes.T]
    if node.op == "MaxPool":
        return reduce(lambda left, right: build.op("Max", left, right), terms)
    return build.op("Mean", *terms)
