"""Darknet's raw grids, one output for each stride, as YOLOv3 has them."""

from collections.abc import Sequence

import numpy as np

from graphfix.evaluate.decoders.anchors import corners, from_logarithms, sigmoid
from graphfix.evaluate.decoders.base import Decoder, Outputs, Tables
from graphfix.evaluate.decoders.evidence import need
from graphfix.evaluate.predictions import ModelInfo, NoTaskMetric, channels_first
from graphfix.ir.scores import are_scores

_NMS_IOU = 0.45


def _read(outputs: Outputs, model: ModelInfo) -> Tables:
    grids = sorted((channels_first(output, model.size) for output in outputs), key=lambda level: -level.shape[1])
    if not model.anchors or len(model.anchors) % (2 * len(grids)) or len(model.xy_scale) not in (1, len(grids)):
        raise NoTaskMetric(
            f"The {len(grids)} raw YOLO grids need --anchors: width,height pairs in input pixels, finest "
            "grid first, the same number for each grid. --xy-scale takes one number, or one for each grid."
        )
    boxes, scores, anchors = [], [], np.reshape(model.anchors, (len(grids), -1, 2))
    for level, sizes, reach in zip(grids, anchors, np.broadcast_to(model.xy_scale, len(grids)), strict=True):
        height, width = level.shape[1:]
        raw = level.reshape(len(sizes), -1, height, width).transpose(0, 2, 3, 1)
        cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5 - reach / 2
        shares = sigmoid(raw)
        centres = (shares[..., :2] * reach + cells) * np.divide(model.size, (width, height))
        boxes.append(corners(centres, from_logarithms(raw[..., 2:4]) * sizes[:, None, None]).reshape(-1, 4))
        scores.append((shares[..., 5:] * shares[..., 4:5]).reshape(len(boxes[-1]), -1))
    return Tables("Dense", np.concatenate(boxes, 0), np.concatenate(scores, 0), nms_iou=_NMS_IOU)


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    if len(outputs) == 1 or any(output.ndim != 4 for output in outputs):
        return False
    depths = {len(channels_first(output, model.size)) for output in outputs}
    return len(depths) == 1 and min(depths) >= 18 and min(depths) % 3 == 0


def _check(runs: Sequence[Outputs], model: ModelInfo) -> None:
    for grids in zip(*runs, strict=True):
        maps = np.stack([channels_first(grid, model.size) for grid in grids])
        need(not are_scores(maps), "the grids hold sigmoids, and not raw values")


def _class_scores(marks: Outputs, outputs: Outputs, model: ModelInfo) -> list[np.ndarray]:
    anchors = len(model.anchors) // (2 * len(marks)) or 3
    return [
        np.moveaxis(part[5:], 0, -1) for each in marks for part in np.split(channels_first(each, model.size), anchors)
    ]


DECODER = Decoder("yolov3", _read, _fits, _check, class_scores=_class_scores, gives_tables=True)
