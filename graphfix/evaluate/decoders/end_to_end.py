"""Models that choose their objects themselves, in Ultralytics' layout: two corners, a score, a class, and any more.

The more is keypoints, or weights for the prototypes of a second output. Or it is an angle, and the box is then a centre
and a size.
"""

from functools import partial

import numpy as np

from graphfix.evaluate.decoders.anchors import as_corners, corners
from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import are_fractions, are_whole, check_keypoints, need
from graphfix.evaluate.decoders.evidence import Evidence, Outputs
from graphfix.evaluate.decoders.movement import Reading, best_follower
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.decoders.yolo import (
    anchor_counts,
    anchor_rows,
    check_is_turned,
    is_a_detectors_table,
    table_and_prototypes,
)
from graphfix.evaluate.labels.names import stated_class_count
from graphfix.evaluate.options import BOX_FORMATS
from graphfix.evaluate.predictions import Layout, ModelInfo
from graphfix.ir.scores import are_scores

_WITH_ANGLE = 7


def _parts(outputs: Outputs, model: ModelInfo) -> tuple[np.ndarray, np.ndarray | None]:
    table, prototypes = table_and_prototypes(outputs, model.size) if len(outputs) > 1 else (outputs[0], None)
    need(table.ndim == 3, "it needs an output with three axes")
    more = table.shape[2] - 6
    is_known = more == len(prototypes) if prototypes is not None else more == 1 or (more >= 0 and more % 3 == 0)
    need(is_known, "it needs rows of 6 values, and then an angle, 3 for each keypoint or 1 for each prototype")
    return table[0], prototypes


def _read(outputs: Outputs, model: ModelInfo) -> Tables:
    rows, prototypes = _parts(outputs, model)
    listed = partial(
        Tables, "Listed", scores=rows[:, 4:5], classes=rows[:, 5:6], class_count=stated_class_count(model.metadata)
    )
    if prototypes is not None:
        return listed(rows[:, :4], details=rows[:, 6:], maps=prototypes)
    if rows.shape[1] == _WITH_ANGLE:
        return listed(np.concatenate([corners(rows[:, :2], rows[:, 2:4]), rows[:, 6:]], 1))
    joints = (rows.shape[1] - 6) // 3
    return listed(rows[:, :4], details=rows[:, 6:] if joints else None, keypoint_count=joints)


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    rows, prototypes = _parts(outputs, model)
    by_anchor = anchor_rows(rows[None], model.size)
    has_anchors_last = by_anchor.shape != rows.shape and len(by_anchor) in anchor_counts(model.size)
    if has_anchors_last or not len(rows) or not (prototypes is not None or is_a_detectors_table(outputs, model)):
        return False
    is_class = are_whole(rows[:, 5]) and rows[:, 5].min() >= -1
    # The score of a second class can round to zero too, but then the rows come in the order of their cells.
    return is_class and are_scores(rows[:, 4], slack=0.1) and bool((np.diff(rows[:, 4]) <= 0).all())


def _study(evidence: Evidence) -> None:
    rows = np.concatenate([_parts(outputs, evidence.model)[0] for outputs in evidence.runs])
    is_turned = rows.shape[1] == _WITH_ANGLE and len(evidence.blank) == 1
    need(evidence.box_format in (None, "cxcywh" if is_turned else "xyxy"), "its boxes are not as --box-format says")
    need(not len(rows) or are_scores(rows[:, 4], 0.1), "the fifth column is not a score")
    need(are_whole(rows[:, 5]), "the sixth column is not a class number")
    if len(rows := rows[rows[:, :4].any(axis=1)]):  # The others are padding.
        need(not are_fractions(rows[:, :4]), "the boxes lie from 0 to 1, and not in pixels")
        need(is_turned or np.mean(rows[:, 2:4] >= rows[:, :2]) > 0.9, "the boxes are not two corners")
        if rows.shape[1] > _WITH_ANGLE and len(evidence.blank) == 1:
            check_keypoints(rows[:, 6:].reshape(len(rows), -1, 3))


def _check_guess(evidence: Evidence, layout: Layout) -> None:
    def reading(box_format: str) -> Reading:
        def read(outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
            rows = _parts(outputs, evidence.model)[0]
            return as_corners(rows[:, :4], box_format, None), rows[:, 4]

        return read

    if "task" in evidence.model.metadata or evidence.box_format:
        return
    if len(evidence.blank) == 1 and evidence.blank[0].shape[2] == _WITH_ANGLE:
        check_is_turned(evidence, layout)
    else:
        better = best_follower(evidence, BOX_FORMATS, reading)
        need(better in (None, "xyxy"), f"the boxes follow the picture as {better} ones do")


DECODER = Decoder("end-to-end", _read, _fits, _study, _check_guess)
