"""Linear attention as the NPU computes it: by convolutions, sums, sigmoids and resizes of feature maps."""

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.ir.activations import SIGMOID_IS_FLAT
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, doubled
from graphfix.ir.nodes import Tensor
from graphfix.passes.approximate.attention.linear import GAIN_OF_MEANS, SWING, Design, Layout

_PIECES = 8
"""Of a logarithm. It is then within 0.03."""


def pointwise(build: Builder, image: Tensor, matrix: np.ndarray, bias: np.ndarray | None = None) -> Tensor:
    """`matrix` is [inputs, outputs]."""
    return Convolution(np.ascontiguousarray(matrix.T, np.float32)[:, :, None, None], bias).apply(build, image)


class OnMaps(Layout):
    def __init__(self, build: Builder, design: Design, parameters: Feeds) -> None:
        super().__init__(build, design)
        self._parameters = parameters
        self._repeats = np.kron(np.eye(design.count), np.ones(design.depth))
        self._copies = np.kron(design.owners.T, np.eye(design.depth))

    def logits(self, matched: Tensor, side: str) -> Tensor:
        return pointwise(self.build, matched, self._parameters[side], self._parameters[f"{side} bias"])

    def less(self, logits: Tensor, logarithm: Tensor, level: str) -> Tensor:
        return self.build.op("Add", logits, self.build.affine(logarithm, -1.0, self._parameters[level]))

    def in_cells(self, pixels: Tensor) -> Tensor:
        for height, width in self.design.sizes[:-1]:
            halve = Convolution.depthwise(np.full((2, 2), 0.25), pixels.shape[1], (2, 2), (0, 0, height % 2, width % 2))
            pixels = halve.apply(self.build, pixels)
        return pixels

    def around(self, cells: Tensor, gain: float = 1.0) -> Tensor:
        reach = self._parameters["reach"][:, self.design.distances]
        kernels = np.exp(reach - reach.max(axis=(1, 2), keepdims=True))
        kernels *= gain / kernels.sum(axis=(1, 2), keepdims=True)
        channels, half = cells.shape[1], kernels.shape[1] // 2
        weights = np.repeat(kernels, channels // len(kernels), axis=0)[:, None]
        return Convolution(weights, pads=(half, half, half, half), group=channels).apply(self.build, cells)

    def at_pixels(self, cells: Tensor) -> Tensor:
        for size in self.design.sizes[-2::-1]:
            cells = doubled(self.build, cells, size)
        return cells

    def log(self, values: Tensor, floor: float) -> Tensor:
        return self._log_of_sums(values, floor, np.eye(self.design.count))

    def log_by_head(self, values: Tensor, floor: float) -> Tensor:
        return self._log_of_sums(values, floor, self.design.owners)

    def _log_of_sums(self, values: Tensor, floor: float, groups: np.ndarray) -> Tensor:
        """By ReLUs that each fall from 1, at a sum of zero, to 0 at their knot."""
        points = np.geomspace(floor, groups.sum(axis=0).max() + floor, _PIECES + 1)
        knots, slopes = points[1:] - floor, np.diff(np.log(points)) / np.diff(points)
        heights = np.diff(slopes, append=0) * knots
        sag = np.log(points[1] / points[0]) ** 2 / 12
        pieces = pointwise(self.build, values, np.kron(groups, -1 / knots), np.ones(groups.shape[1] * _PIECES))
        top = np.full(len(groups), np.log(points[-1]) + sag)
        return pointwise(self.build, self.build.op("Relu", pieces), np.kron(groups.T, heights[:, None]), top)

    def gated_means(self, values: Tensor, logits: Tensor) -> Tensor:
        build, design = self.build, self.design
        if design.has_products:
            gated = self._times_gates(pointwise(build, values, self._copies), logits)
            return self.around(self.in_cells(gated), GAIN_OF_MEANS)
        sums = pointwise(build, build.concat([values, logits], 1), np.vstack([SWING * self._copies, self._repeats]))
        means = self.around(self.in_cells(self._sigmoid(sums)), GAIN_OF_MEANS)
        bare = pointwise(build, means, np.kron(np.eye(design.count), np.eye(design.depth)[:, -1:]))
        return build.op("Add", means, pointwise(build, bare, -self._repeats))

    def shared_out(self, means: Tensor, logits: Tensor) -> Tensor:
        build, design, spread = self.build, self.design, self.at_pixels(means)
        if design.has_products:
            gated = self._times_gates(spread, logits)
        else:
            gated = self._sigmoid(build.op("Add", spread, pointwise(build, logits, self._repeats)))
        return pointwise(build, gated, np.kron(design.owners, design.less_bare))

    def _times_gates(self, values: Tensor, logits: Tensor) -> Tensor:
        return self.build.op("Mul", values, pointwise(self.build, self.build.op("Sigmoid", logits), self._repeats))

    def _sigmoid(self, logits: Tensor) -> Tensor:
        return self.build.op("Sigmoid", self.build.op("Clip", logits, -SIGMOID_IS_FLAT, SIGMOID_IS_FLAT))
