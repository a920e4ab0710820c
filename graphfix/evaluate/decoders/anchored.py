"""Raw grids whose boxes are relative to anchors that the model does not hold: Darknet's YOLOv3, and YOLOv5."""

from dataclasses import replace
from functools import partial

import numpy as np

from graphfix.evaluate.decoders.anchors import (
    STRIDES,
    cell_counts,
    corners,
    follows_grid,
    from_logarithms,
    grid,
    sigmoid,
)
from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import need
from graphfix.evaluate.decoders.evidence import Evidence, Outputs, Unsure
from graphfix.evaluate.decoders.movement import Reading, best_follower
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.decoders.yolo import anchor_rows
from graphfix.evaluate.maps import channels_first
from graphfix.evaluate.predictions import Layout, ModelInfo
from graphfix.ir.scores import are_scores

_DARKNET_IOU = 0.45
_USUAL_COUNT = 3
_YOLOV5_ANCHORS = "10,13,16,30,33,23,30,61,62,45,59,119,116,90,156,198,373,326"


def _levels(outputs: Outputs, model: ModelInfo) -> list[np.ndarray]:
    """Each as [anchors, height, width, values], the finest first."""
    if outputs[0].ndim == 3:
        need(len(outputs) == 1, "it needs one table, or a grid for each stride")
        return _levels_of_a_table(anchor_rows(outputs[0], model.size), model)
    count, levels = len(model.anchors) // (2 * len(outputs)) or _USUAL_COUNT, []
    for output in outputs:
        if output.ndim == 5:
            levels.append(output[0])
        else:
            maps = channels_first(output, model.size)
            need(len(maps) % count == 0, f"its channels are not those of {count} anchors")
            levels.append(maps.reshape(count, -1, *maps.shape[1:]).transpose(0, 2, 3, 1))
    return sorted(levels, key=lambda level: -level.shape[1])


def _levels_of_a_table(rows: np.ndarray, model: ModelInfo) -> list[np.ndarray]:
    need(len(rows) / _USUAL_COUNT in cell_counts(model.size), "its rows are not three anchors for each cell of a grid")
    columns, levels, start = rows.transpose(1, 0), [], 0
    for stride in (each for each in STRIDES if each in grid(len(rows) // _USUAL_COUNT, model.size)[1]):
        width, height = (-(-side // stride) for side in model.size)
        part = columns[:, start : (start := start + _USUAL_COUNT * height * width)]
        levels.append(part.transpose(1, 0).reshape(_USUAL_COUNT, height, width, -1))
    return levels


def _read(outputs: Outputs, model: ModelInfo, *, is_darknet: bool) -> Tables:
    levels = _levels(outputs, model)
    if len(model.anchors) != sum(2 * len(level) for level in levels) or len(model.xy_scale) not in (1, len(levels)):
        more = (
            "--xy-scale takes one number, or one for each grid" if is_darknet else f"YOLOv5's own are {_YOLOV5_ANCHORS}"
        )
        raise Unsure(
            f"the {len(levels)} raw YOLO grids need --anchors: width,height pairs in input pixels, finest grid first, "
            f"the same number for each grid. {more}"
        )
    boxes, scores, anchors = [], [], np.reshape(model.anchors, (len(levels), -1, 1, 1, 2))
    reaches = np.broadcast_to(model.xy_scale if is_darknet else 2, len(levels))
    for raw, sizes, reach in zip(levels, anchors, reaches, strict=True):
        height, width = raw.shape[1:3]
        cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5 - reach / 2
        shares = raw if model.layout.get("sigmoids") else sigmoid(raw)
        centres = (shares[..., :2] * reach + cells) * np.divide(model.size, (width, height))
        growth = from_logarithms(raw[..., 2:4]) if is_darknet else shares[..., 2:4] * shares[..., 2:4] * 4
        boxes.append(corners(centres, growth * sizes).reshape(-1, 4))
        scores.append((shares[..., 5:] * shares[..., 4:5]).reshape(len(boxes[-1]), -1))
    tables = Tables("Dense", np.concatenate(boxes, 0), np.concatenate(scores, 0))
    return replace(tables, nms_iou=_DARKNET_IOU) if is_darknet else tables


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    levels = _levels(outputs, model)
    has_strides = len({level.shape[1] for level in levels}) == len(levels) > 1
    return has_strides and len({level.shape[3] for level in levels}) == 1 and levels[0].shape[3] > 5


def _fits_darknet(outputs: Outputs, model: ModelInfo) -> bool:
    return all(each.ndim == 4 for each in outputs) and _fits(outputs, model)


def _values(evidence: Evidence) -> np.ndarray:
    levels = (level for outputs in evidence.runs for level in _levels(outputs, evidence.model))
    return np.concatenate([level.reshape(-1, level.shape[3]) for level in levels])


def _study_darknet(evidence: Evidence) -> None:
    need(not are_scores(_values(evidence)), "the grids hold sigmoids, and not raw values")


def _study_yolov5(evidence: Evidence) -> Layout:
    values, first = _values(evidence), _levels(evidence.runs[0], evidence.model)[0][0]
    need(values.shape[1] > 5, "a row is too short for a box, an objectness and a score")
    is_placed = first[..., 0].size in cell_counts(evidence.model.size) and follows_grid(
        first[..., :2].reshape(-1, 2), evidence.model.size
    )
    need(not is_placed, "the boxes are positions, and not offsets from their cells")
    return {"sigmoids": are_scores(values)}


def _check_darknet_guess(evidence: Evidence, layout: Layout) -> None:
    """Both families' logits look alike, but under the wrong formulas an object changes as it crosses cells."""

    def reading(is_darknet: bool) -> Reading:
        def read(outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
            tables = _read(outputs, evidence.model, is_darknet=is_darknet)
            return tables.boxes, tables.scores.max(1)

        return read

    is_darknet = len(evidence.model.xy_scale) > 1 or best_follower(evidence, (True, False), reading) is not False
    need(is_darknet, "the boxes follow the picture better by YOLOv5's formulas")


def _check_yolov5_guess(evidence: Evidence, layout: Layout) -> None:
    objectness = np.median(_values(evidence)[:, 4])
    need(objectness < (0.2 if layout["sigmoids"] else -1.4), "most anchors would hold an object")


def _class_scores(marks: Outputs, outputs: Outputs, model: ModelInfo) -> list[np.ndarray]:
    if marks[0].ndim != 4:
        return [(anchor_rows(each, model.size) if each.ndim == 3 else each)[..., 5:] for each in marks]
    anchors = len(model.anchors) // (2 * len(marks)) or _USUAL_COUNT
    return [
        np.moveaxis(part[5:], 0, -1) for each in marks for part in np.split(channels_first(each, model.size), anchors)
    ]


DECODERS = [
    Decoder(
        "yolov3", partial(_read, is_darknet=True), _fits_darknet, _study_darknet, _check_darknet_guess, _class_scores
    ),
    Decoder("yolov5-raw", partial(_read, is_darknet=False), _fits, _study_yolov5, _check_yolov5_guess, _class_scores),
]
