"""The built-in decoders of `evaluate` as graphs, from a model's outputs to tables with a row for each anchor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.evaluate import distances, yolo
from graphfix.evaluate.anchors import grid
from graphfix.evaluate.predictions import ModelInfo, has_channels_first
from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor
from graphfix.ir.scores import are_scores
from graphfix.ir.windows import TO_NCHW


@dataclass(frozen=True)
class Tables:
    """As `Decoding` in runtime/definition.h has them."""

    decoding: str
    boxes: Tensor | None = None
    scores: Tensor | None = None
    classes: Tensor | None = None
    keypoints: Tensor | None = None
    keypoint_count: int = 0

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in (self.boxes, self.scores, self.classes, self.keypoints) if tensor is not None]


class _Decoders:
    """`sample` settles what the Python decoders tell from the values."""

    def __init__(
        self, build: Builder, outputs: Sequence[Tensor], sample: Sequence[np.ndarray], model: ModelInfo
    ) -> None:
        self._build, self._op, self._sample, self._model = build, build.op, sample, model
        self._outputs = [each if each.dtype == np.float32 else build.op("Cast", each, to=1) for each in outputs]

    def _columns(self, rows: Tensor, first: int, last: int = 2**31, axis: int = -1) -> Tensor:
        return self._op("Slice", rows, [first], [last], [axis])

    def _first_of_batch(self, index: int) -> Tensor:
        return self._op("Squeeze", self._columns(self._outputs[index], 0, 1, axis=0), [0])

    def _anchor_rows(self) -> Tensor:
        table = self._first_of_batch(0)
        is_upright = yolo.anchor_rows(self._sample[0], self._model.size).shape == self._sample[0].shape[1:]
        return table if is_upright else self._op("Transpose", table, perm=[1, 0])

    def _maps(self, index: int) -> Tensor:
        """[1, channels, height, width]"""
        output = self._columns(self._outputs[index], 0, 1, axis=0)
        return (
            output
            if has_channels_first(output.shape, self._model.size)
            else self._op("Transpose", output, perm=TO_NCHW)
        )

    def _corners(self, centres: Tensor, sides: Tensor) -> Tensor:
        half = self._op("Mul", sides, 0.5)
        return self._build.concat([self._op("Sub", centres, half), self._op("Add", centres, half)], -1)

    def _plain_boxes(self, rows: Tensor) -> Tensor:
        return self._corners(self._columns(rows, 0, 2), self._columns(rows, 2, 4))

    def _with_objectness(self, rows: Tensor) -> Tensor:
        return self._op("Mul", self._columns(rows, 5), self._columns(rows, 4, 5))

    def _sides(self, rows: Tensor) -> Tensor:
        return self._op("Exp", self._op("Min", self._columns(rows, 2, 4), float(yolo.LARGEST_LOG_SIDE)))

    def yolov8(self) -> Tables:
        rows = self._anchor_rows()
        return Tables("Dense", self._plain_boxes(rows), self._columns(rows, 4))

    def yolov5(self) -> Tables:
        rows = self._anchor_rows()
        return Tables("Dense", self._plain_boxes(rows), self._with_objectness(rows))

    def yolox(self) -> Tables:
        rows = self._anchor_rows()
        cells, strides = (each.astype(np.float32) for each in grid(rows.shape[0], self._model.size))
        corners = self._corners(self._op("Add", self._columns(rows, 0, 2), cells), self._sides(rows))
        return Tables("Dense", self._op("Mul", corners, strides), self._with_objectness(rows))

    def yolo_pose(self) -> Tables:
        rows = self._anchor_rows()
        count, width = rows.shape
        joints, numbers = yolo.keypoint_shape(width, self._model)
        first = width - joints * numbers
        keypoints = self._columns(rows, first)
        if numbers == 2:
            parts = [
                self._op("Reshape", keypoints, [count, joints, 2]),
                self._build.constant(np.ones((count, joints, 1))),
            ]
            keypoints = self._op("Reshape", self._build.concat(parts, 2), [count, 3 * joints])
        return Tables("Dense", self._plain_boxes(rows), self._columns(rows, 4, first), None, keypoints, joints)

    def yolov3(self) -> Tables:
        op, model = self._op, self._model
        grids = sorted(map(self._maps, range(len(self._outputs))), key=lambda maps: -maps.shape[2])
        boxes, scores = [], []
        for level, sizes, reach in zip(grids, *yolo.darknet_anchors(len(grids), model), strict=True):
            height, width = level.shape[2:]
            raw = op("Transpose", op("Reshape", level, [len(sizes), -1, height, width]), perm=[0, 2, 3, 1])
            cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5 - reach / 2
            centres = op("Add", op("Mul", op("Sigmoid", self._columns(raw, 0, 2)), float(reach)), cells)
            centres = op("Mul", centres, np.divide(model.size, (width, height)))
            sides, count = op("Mul", self._sides(raw), 1.0 * sizes[:, None, None]), len(sizes) * height * width
            boxes.append(op("Reshape", self._corners(centres, sides), [count, 4]))
            scores.append(op("Reshape", self._with_objectness(op("Sigmoid", raw)), [count, -1]))
        return Tables("Dense", self._build.concat(boxes, 0), self._build.concat(scores, 0))

    def end_to_end(self) -> Tables:
        rows, joints = self._first_of_batch(0), (self._sample[0].shape[-1] - 6) // 3
        boxes, scores, classes = (self._columns(rows, *span) for span in ((0, 4), (4, 5), (5, 6)))
        return Tables("Listed", boxes, scores, classes, self._columns(rows, 6) if joints else None, joints)

    def heatmaps(self) -> Tables:
        maps = self._op("Squeeze", self._maps(-1), [0])
        return Tables("Heatmaps", keypoints=maps, keypoint_count=maps.shape[0])

    def distances(self) -> Tables:
        boxes, scores, size = [], [], self._model.size
        tables = [distances.cell_rows(output, size) for output in self._sample]
        for first, second in distances.pair_levels(tables):
            rows = self._cell_rows(first, tables[first].shape)
            scores.append(rows if are_scores(tables[first], slack=0.1) else self._op("Sigmoid", rows))
            rows = self._cell_rows(second, tables[second].shape)
            boxes.append(rows if distances.are_corners(tables[second], size) else self._around_cells(rows))
        return Tables("Dense", self._build.concat(boxes, 0), self._build.concat(scores, 0))

    def _cell_rows(self, index: int, shape: tuple[int, ...]) -> Tensor:
        if self._sample[index].ndim == 4:
            return self._op("Transpose", self._op("Reshape", self._maps(index), list(shape[::-1])), perm=[1, 0])
        table = self._first_of_batch(index)
        return table if tuple(table.shape) == shape else self._op("Transpose", table, perm=[1, 0])

    def _around_cells(self, sides: Tensor) -> Tensor:
        op, count, bins = self._op, sides.shape[0], sides.shape[1] // 4
        if bins > 1:
            shares = op("Softmax", op("Reshape", sides, [count, 4, bins]), axis=2)
            sides = op("ReduceSum", op("Mul", shares, np.arange(float(bins))), [2], keepdims=0)
        cells, strides = grid(count, self._model.size)
        signed = op("Mul", sides, np.array([-1.0, -1.0, 1.0, 1.0]))
        return op("Mul", op("Add", signed, np.tile(cells + 0.5, 2)), 1.0 * strides)


DECODERS: dict[str, Callable[[_Decoders], Tables]] = {
    "yolov3": _Decoders.yolov3,
    "yolov5": _Decoders.yolov5,
    "yolov8": _Decoders.yolov8,
    "yolo-pose": _Decoders.yolo_pose,
    "yolox": _Decoders.yolox,
    "end-to-end": _Decoders.end_to_end,
    "distances": _Decoders.distances,
    "heatmaps": _Decoders.heatmaps,
}


def add_decoder(
    name: str, build: Builder, outputs: Sequence[Tensor], sample: Sequence[np.ndarray], model: ModelInfo
) -> Tables:
    return DECODERS[name](_Decoders(build, outputs, sample, model))
