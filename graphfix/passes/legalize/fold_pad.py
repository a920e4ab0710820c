"""Removes Pad nodes, which TVM hands to the NPU only as part of a convolution."""

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, crop, repeat_edges
from graphfix.ir.nodes import Node, Tensor, clip_bounds, consumers, is_feature_map, kind, parameter, producer
from graphfix.ir.pattern import Declined
from graphfix.ir.windows import Pads, Window, explicit_pads
from graphfix.passes.base import Context, Fidelity, Pass

_NEGLIGIBLE = -1e4
"""A padding value this low stands for minus infinity."""


@dataclass(frozen=True)
class FoldPad(Pass):
    """Move each Pad into the convolutions and pools that read it, or write it with NPU operators.

    The reader then carries its real padding, by which the rules judge it.
    """

    name = "fold-pad"
    fidelity = Fidelity.EXACT

    def apply(self, context: Context) -> None:
        network = context.network
        for node in reversed(list(network.nodes)):  # From the end, so that Pads in a row all reach the reader.
            if kind(node) != "Pad" or not node.outputs or not is_feature_map(node.inputs[0]):
                continue
            with context.editing(node) as build:
                sides = explicit_pads(node)
                if sides is None or sides[:, 0].any():
                    raise Declined("its amounts are computed at run time, or pad the batch")
                result = node.outputs[0]
                if not sides[:, 1].any() and sides.min() >= 0 and node.attrs.get("mode", "constant") == "constant":
                    for reader in consumers(result):
                        absorbed = _absorb(node, _spatial(sides), reader, Builder(network, reader))
                        if absorbed is not None:
                            network.replace(reader.outputs[0], absorbed)
                if network.is_used(result):
                    network.replace(result, _standalone(node, sides, build))


def _spatial(sides: np.ndarray) -> Pads:
    top, left, bottom, right = sides[:, 2:].ravel().tolist()
    return top, left, bottom, right


def _value(pad: Node) -> float:
    value = parameter(pad, 2)
    return 0.0 if value is None else float(value.item())


def _absorb(pad: Node, pads: Pads, reader: Node, build: Builder) -> Tensor | None:
    source, value, conv = pad.inputs[0], _value(pad), Convolution.of(reader)
    if conv is None and (kind(reader) not in ("MaxPool", "AveragePool") or len(reader.outputs) > 1):
        return None
    window = Window.of(reader)
    top, left, bottom, right = (own + extra for own, extra in zip(window.pads, pads, strict=True))
    total = (top, left, bottom, right)
    if conv is not None:
        return replace(conv, pads=total).apply(build, source) if value == 0 and not conv.transposed else None
    attributes = {"kernel_shape": window.kernel, "strides": window.strides, "pads": total}
    if window.dilations != (1, 1) or any(side >= window.kernel[i % 2] for i, side in enumerate(total)):
        return None
    if reader.op == "AveragePool":
        counts_zeros = value == 0 and not any(window.pads)
        return build.op("AveragePool", source, count_include_pad=1, **attributes) if counts_zeros else None
    maker = producer(source)
    bounds = None if maker is None else clip_bounds(maker)
    never_wins = value <= _NEGLIGIBLE or (bounds is not None and value <= bounds[0])
    return build.op("MaxPool", source, **attributes) if never_wins else None


def _standalone(pad: Node, sides: np.ndarray, build: Builder) -> Tensor:
    source, mode, pads = pad.inputs[0], pad.attrs.get("mode", "constant"), _spatial(sides)
    count = source.shape[1]
    if mode == "constant":
        value = _value(pad)
        if value <= _NEGLIGIBLE:
            raise Declined("its padding value is far outside any int8 range")
        result = build.affine(source, offset=-value)
        if any(pads):
            result = Convolution.depthwise(np.ones((1, 1)), count, pads=pads).apply(build, result)
        if sides[:, 1].any():
            channels = np.arange(-sides[0, 1], count + sides[1, 1])
            result = Convolution.selecting(channels, count).apply(build, result)
        return build.affine(result, offset=value)
    if sides[:, 1].any() or mode not in ("edge", "reflect"):
        raise Declined(f"the NPU has no form of this {mode} padding")
    if mode == "edge":
        return repeat_edges(build, source, pads)
    source = crop(build, source, [-pad for pad in pads])
    for axis in (2, 3):
        before, after, size = max(pads[axis - 2], 0), max(pads[axis], 0), source.shape[axis]
        if before or after:
            middle = size - before - after - 2
            if middle < 0:
                raise Declined("it reflects more than half of the image")
            sizes = [1] * (before + 1) + [middle] + [1] * (after + 1)
            lines = build.split(source, axis, [size for size in sizes if size])
            source = build.concat([*lines[before:0:-1], *lines, *lines[-2 : -2 - after : -1]], axis)
    return source
