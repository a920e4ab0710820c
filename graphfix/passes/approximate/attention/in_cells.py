"""Linear attention as it is trained: each cell's pixels are the rows of a matrix, so products and sums are MatMuls."""

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.data.inputs import Feeds
from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor
from graphfix.passes.approximate.attention.linear import GAIN_OF_MEANS, SWING, Design, Layout


def to_cells(maps: np.ndarray, design: Design) -> np.ndarray:
    """[images, channels, height, width] as [images, cells, pixels, channels], with zeros beyond the map."""
    (rows, columns), side = design.sizes[-1], 2 ** (len(design.sizes) - 1)
    if maps.shape[2:] != (rows * side, columns * side):
        maps = np.pad(maps, [(0, 0), (0, 0), (0, rows * side - maps.shape[2]), (0, columns * side - maps.shape[3])])
    cut = maps.reshape(*maps.shape[:2], rows, side, columns, side).transpose(0, 2, 4, 3, 5, 1)
    return cut.reshape(len(maps), rows * columns, side**2, -1)


class InCells(Layout):
    """Its parameters are inputs of the graph."""

    def __init__(self, build: Builder, design: Design, parameters: Feeds) -> None:
        super().__init__(build, design)
        self._inputs = {name: gs.Variable(name, np.float32, list(each.shape)) for name, each in parameters.items()}
        inside = to_cells(np.ones((1, 1, *design.size), np.float32), design)
        self._shares = inside / inside.shape[2]
        self._kernels = self._between_cells()

    def _between_cells(self) -> Tensor:
        """[features, cells, cells]."""
        op, distances, (rows, columns) = self.build.op, self.design.distances, self.design.sizes[-1]
        reach = self._inputs["reach"]
        taps = op("Softmax", op("MatMul", reach, np.eye(reach.shape[1])[distances.ravel()].T), axis=-1)
        down, across = (
            each - each[:, None] + len(distances) // 2 for each in np.indices((rows, columns)).reshape(2, -1)
        )
        own = np.where((np.minimum(down, across) >= 0) & (across < len(distances)), down * len(distances) + across, -1)
        chosen = (np.arange(distances.size)[:, None] == own.ravel()).astype(np.float32)
        return op("Reshape", op("MatMul", taps, chosen), [-1, *own.shape])

    def _times(self, rows: Tensor, matrix: Tensor | np.ndarray) -> Tensor:
        """As one matrix, which makes the gradient one too."""
        flat = self.build.op("MatMul", self.build.op("Reshape", rows, [-1, rows.shape[-1]]), matrix)
        return self.build.op("Reshape", flat, [*rows.shape[:-1], -1])

    def logits(self, matched: Tensor, side: str) -> Tensor:
        return self.build.op("Add", self._times(matched, self._inputs[side]), self._inputs[f"{side} bias"])

    def less(self, logits: Tensor, logarithm: Tensor, level: str) -> Tensor:
        return self.build.op("Add", logits, self.build.op("Sub", self._inputs[level], logarithm))

    def in_cells(self, pixels: Tensor) -> Tensor:
        return self.build.op("MatMul", self._shares.swapaxes(2, 3), pixels)

    def around(self, cells: Tensor) -> Tensor:
        op, (images, count) = self.build.op, cells.shape[:2]
        by_feature = op("Transpose", op("Reshape", cells, [images, count, self.design.count, -1]), perm=[2, 1, 0, 3])
        means = op("MatMul", self._kernels, op("Reshape", by_feature, [self.design.count, count, -1]))
        return op("Reshape", op("Transpose", op("Reshape", means, by_feature.shape), perm=[2, 1, 0, 3]), cells.shape)

    def at_pixels(self, cells: Tensor) -> Tensor:
        return cells  # They are broadcast.

    def log(self, values: Tensor, floor: float) -> Tensor:
        return self.build.op("Log", self.build.op("Add", values, floor))

    def log_by_head(self, values: Tensor, floor: float) -> Tensor:
        return self._times(self.log(self._times(values, self.design.owners), floor), self.design.owners.T)

    def gated_means(self, values: Tensor, logits: Tensor) -> Tensor:
        op, design = self.build.op, self.design
        heads = self.build.split(values, 3, [design.depth] * len(design.features))
        if design.has_products:
            gates = op("Transpose", op("Mul", op("Sigmoid", logits), self._shares), perm=[0, 1, 3, 2])
            means = [
                op("MatMul", *each) for each in zip(self.build.split(gates, 2, design.features), heads, strict=True)
            ]
        else:
            gated = map(self._gated_pixels, heads, self.build.split(logits, 3, design.features))
            means = [op("Reshape", self.in_cells(each), [*values.shape[:2], -1, design.depth]) for each in gated]
        around = self.around(self.build.concat(means, 2))
        return self._times(around, GAIN_OF_MEANS * design.less_bare)

    def _gated_pixels(self, values: Tensor, logits: Tensor) -> Tensor:
        op, (count, depth) = self.build.op, (logits.shape[3], values.shape[3])
        matrix = np.vstack([SWING * np.tile(np.eye(depth), count), np.kron(np.eye(count), np.ones(depth))])
        return op("Sigmoid", self._times(self.build.concat([values, logits], 3), matrix))

    def shared_out(self, means: Tensor, logits: Tensor) -> Tensor:
        op, design, results = self.build.op, self.design, []
        parts = self.build.split(means, 2, design.features), self.build.split(logits, 3, design.features)
        for count, own, gates in zip(design.features, *parts, strict=True):
            if design.has_products:
                results.append(op("MatMul", op("Sigmoid", gates), own))
                continue
            spread = self._times(gates, np.kron(np.eye(count), np.ones(design.depth)))
            gated = op("Sigmoid", op("Add", spread, op("Reshape", own, [*own.shape[:2], 1, -1])))
            results.append(self._times(gated, np.tile(design.less_bare, (count, 1))))
        return self.build.concat(results, 3)
