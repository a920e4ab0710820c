"""Widely dilated convolutions, with no work on the zeros between their taps."""

from dataclasses import replace
from functools import reduce

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.lines import framed
from graphfix.ir.nodes import Tensor
from graphfix.ir.windows import pads_of, pair


def without_idle_taps(conv: Convolution, image: Tensor) -> Convolution:
    """Less the outer rows and columns of the kernel that only ever read padding."""
    window, spans, pads = conv.window(image), [], []
    for axis in (0, 1):
        starts = np.arange(window.output[axis]) * conv.strides[axis] - conv.pads[axis]
        places = starts[:, None] + np.arange(conv.kernel[axis]) * conv.dilations[axis]
        used = np.flatnonzero(((places >= 0) & (places < window.size[axis])).any(axis=0))
        first, last = (int(used[0]), int(used[-1])) if len(used) else (0, conv.kernel[axis] - 1)
        spans.append(slice(first, last + 1))
        dropped = np.array([first, conv.kernel[axis] - 1 - last]) * conv.dilations[axis]
        pads.append(pair(np.array(conv.pads[axis::2]) - dropped))
    weights = conv.weights[:, :, spans[0], spans[1]]
    dilations = pair(step if side > 1 else 1 for step, side in zip(conv.dilations, weights.shape[2:], strict=True))
    return replace(conv, weights=weights, pads=pads_of(*pads), dilations=dilations)


def by_shifts(build: Builder, conv: Convolution, image: Tensor, *, stacks: bool) -> Tensor:
    """For stride 1. The image moves once for each row of taps, and a result once for each column.

    With `stacks`, the moved images are joined, so that one convolution does a whole column.
    """
    size = conv.window(image).output

    def for_tap(tensor: Tensor, axis: int, tap: int) -> Tensor:
        before = conv.pads[axis] - tap * conv.dilations[axis]
        return framed(build, tensor, 2 + axis, before, size[axis] - tensor.shape[2 + axis] - before)

    def total(terms: list[Tensor]) -> Tensor:
        return reduce(lambda left, right: build.op("Add", left, right), terms)

    rows = [for_tap(image, 0, tap) for tap in range(conv.kernel[0])]
    stacked = build.concat(rows, 1) if stacks and not conv.is_depthwise else None
    columns, bias = [], conv.bias
    for tap in range(conv.kernel[1]):
        taps, own = conv.weights[:, :, :, tap, None, None], None
        if 0 <= tap * conv.dilations[1] - conv.pads[1] <= image.shape[3] - size[1]:  # No zeros follow it.
            own, bias = bias, None
        if stacked is None:
            parts = [Convolution(taps[:, :, at], None if at else own, group=conv.group) for at in range(len(rows))]
            column = total([part.apply(build, row) for part, row in zip(parts, rows, strict=True)])
        else:
            column = Convolution(taps.swapaxes(1, 2).reshape(len(taps), -1, 1, 1), own).apply(build, stacked)
        columns.append(for_tap(column, 1, tap))
    return total(columns) if bias is None else build.affine(total(columns), offset=bias)
