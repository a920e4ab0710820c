"""Writes deconvolutions as ordinary convolutions and DepthToSpace."""

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, crop
from graphfix.ir.lines import interleaved
from graphfix.ir.movement import space_to_depth
from graphfix.ir.nodes import Tensor
from graphfix.ir.pattern import Match, op
from graphfix.ir.windows import NO_PADS, pads_of
from graphfix.passes.base import Fidelity, Rewrite
from graphfix.passes.trials import Trials

_STRIDES = (1, 2, 4, 8)
_EVEN_WEIGHTS = 2.0
"""Up to this ratio between its channels' weights, one shared scale costs a deconvolution at most a bit."""


@dataclass(frozen=True)
class LowerDeconv(Rewrite):
    """Replace a ConvTranspose with a Conv that computes each output phase, then DepthToSpace.

    That takes any kernel, padding and group count, and keeps per-channel weight scales, which TVM
    refuses on a deconvolution. For strides other than 2, 4 and 8, Reshape and Concat interleave the phases.
    A plain 2x2 one whose channels are alike in size stays, if the target takes it.
    With `by_channel`, for a compiler that takes those scales, any that the target runs stays.
    """

    name = "lower-deconv"
    fidelity = Fidelity.EXACT
    pattern = op("ConvTranspose", "x")
    by_channel: bool = False

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        deconv, image = Convolution.of(match.node), match["x"]
        if deconv is None:
            match.decline("it is not a 2-D float deconvolution with constant weights")
        if self.by_channel and not match.broken_rules(match.node):
            return None
        if _is_basic(deconv) and Trials.at(match).accepts(image.shape, deconv.apply):
            return None
        stride = deconv.strides[0]
        doubles = deconv.strides[1] == stride and stride in _STRIDES
        deconv = deconv.undilated()
        height, width = match.node.outputs[0].shape[2:]
        rows, row_pads = _phase_taps(deconv, 0, image.shape[2], height)
        columns, column_pads = _phase_taps(deconv, 1, image.shape[3], width)
        extended = np.pad(deconv.weights, ((0, 0), (0, 0), (0, 1), (0, 1)))  # Tap -1 reads these zeros.
        conv = Convolution(deconv.weights, deconv.offsets, pads=pads_of(row_pads, column_pads), group=deconv.group)
        grid = [[replace(conv, weights=extended[:, :, down][:, :, :, across]) for across in columns] for down in rows]
        if not doubles:
            lines = [interleaved(build, [phase.apply(build, image) for phase in row], 3) for row in grid]
            result = interleaved(build, lines, 2)
            return crop(build, result, [0, 0, result.shape[2] - height, result.shape[3] - width])
        order = np.arange(stride * stride).reshape(1, 1, stride, stride)
        while order.shape[2] > 1:
            order = space_to_depth(order, 2)
        phases = [grid[phase // stride][phase % stride] for phase in order.ravel()]
        if conv.is_depthwise:
            result = build.concat([phase.apply(build, image) for phase in phases], 1)
        else:
            weights = np.concatenate([phase.regrouped().weights for phase in phases])
            result = Convolution(weights, np.tile(conv.offsets, len(phases)), pads=conv.pads).apply(build, image)
        for _ in range(_STRIDES.index(stride)):
            result = build.op("DepthToSpace", result, blocksize=2, mode="DCR")
        return crop(build, result, [0, 0, result.shape[2] - height, result.shape[3] - width])


def _is_basic(deconv: Convolution) -> bool:
    geometry = (deconv.kernel, deconv.strides, deconv.pads, deconv.dilations, deconv.group)
    sizes = np.abs(deconv.weights).max(axis=(1, 2, 3))
    return geometry == ((2, 2), (2, 2), NO_PADS, (1, 1), 1) and bool(
        np.all(sizes[sizes > 0] * _EVEN_WEIGHTS >= sizes.max())
    )


def _phase_taps(deconv: Convolution, axis: int, size: int, result_size: int) -> tuple[np.ndarray, tuple[int, int]]:
    """For each phase, which of the deconvolution's taps each input neighbour meets; and the Conv's pads.

    Output `stride * i + phase` gets input `i + step` through tap `phase + pad - stride * step`.
    """
    stride, length, pad = deconv.strides[axis], deconv.kernel[axis], deconv.pads[axis]
    steps = np.arange(-((length - 1 - pad) // stride), (stride - 1 + pad) // stride + 1)
    taps = np.arange(stride)[:, None] + pad - stride * steps
    blocks = -(-result_size // stride)
    return np.where((taps >= 0) & (taps < length), taps, -1), (int(-steps[0]), int(blocks + steps[-1] - size))
