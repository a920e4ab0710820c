"""Models that choose their objects themselves. A row is two corners, a score, a class, and any keypoints."""

from collections.abc import Sequence

import numpy as np

from graphfix.evaluate.decoders.base import Decoder, Outputs, Tables
from graphfix.evaluate.decoders.evidence import FEWEST_PIXELS, check_keypoints, need
from graphfix.evaluate.decoders.yolo import anchor_counts, anchor_rows, is_a_detectors_table
from graphfix.evaluate.predictions import ModelInfo
from graphfix.ir.scores import are_scores


def _read(outputs: Outputs, model: ModelInfo) -> Tables:
    rows = outputs[0][0]
    joints = (rows.shape[1] - 6) // 3
    return Tables("Listed", rows[:, :4], rows[:, 4:5], rows[:, 5:6], rows[:, 6:] if joints else None, joints)


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    if not is_a_detectors_table(outputs, model):
        return False
    rows, by_anchor = outputs[0][0], anchor_rows(outputs[0], model.size)
    has_anchors_last = by_anchor.shape != rows.shape and len(by_anchor) in anchor_counts(model.size)
    if has_anchors_last or rows.shape[1] < 6 or rows.shape[1] % 3 or not len(rows):
        return False
    is_class = (rows[:, 5] >= -1) & (rows[:, 5] == np.rint(rows[:, 5]))
    # The score of a second class can round to zero too, but then the rows come in the order of their cells.
    return bool(is_class.all()) and are_scores(rows[:, 4], slack=0.1) and bool((np.diff(rows[:, 4]) <= 0).all())


def _check(runs: Sequence[Outputs], model: ModelInfo) -> None:
    need(runs[0][0].ndim == 3 and runs[0][0].shape[2] in range(6, 1000, 3), "it needs rows of 6 values, or 3 more each")
    rows = np.concatenate([outputs[0][0] for outputs in runs])
    need(not len(rows) or are_scores(rows[:, 4], 0.1), "the fifth column is not a score")
    need((rows[:, 5] == np.rint(rows[:, 5])).all(), "the sixth column is not a class number")
    if len(rows := rows[rows[:, :4].any(axis=1)]):  # The others are padding.
        need(np.abs(rows[:, :4]).max() > FEWEST_PIXELS, "the boxes lie from 0 to 1, and not in pixels")
        need(np.mean(rows[:, 2:4] >= rows[:, :2]) > 0.9, "the boxes are not two corners")
        if rows.shape[1] > 6:
            check_keypoints(rows[:, 6:].reshape(len(rows), -1, 3))


DECODER = Decoder("end-to-end", _read, _fits, _check, gives_tables=True)
