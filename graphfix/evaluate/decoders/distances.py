"""Heads that give class scores and box distances as separate outputs, such as NanoDet's.

A distance goes from a cell's centre to a side of the box, in strides. It is one number, or logits over 0, 1, 2...
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from graphfix.evaluate.decoders.anchors import cell_counts, follows_grid, grid, sigmoid
from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import check_centred, need
from graphfix.evaluate.decoders.evidence import Evidence, Outputs
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.decoders.tracing import expectation
from graphfix.evaluate.geometry import centres_and_sides
from graphfix.evaluate.maps import channels_first
from graphfix.evaluate.predictions import ModelInfo
from graphfix.ir.scores import are_scores

_USUAL_BINS = (1, 8, 16, 17)


def _read(outputs: Outputs, model: ModelInfo) -> Tables:
    """Two outputs for each stride, or two for all strides, in any order."""
    levels = _levels(outputs, model.size)
    scores = [rows if are_scores(np.asarray(rows), slack=0.1) else sigmoid(rows) for rows, _ in levels]
    return Tables(
        "Dense", np.concatenate([_boxes(sides, model.size) for _, sides in levels], 0), np.concatenate(scores, 0)
    )


def _boxes(sides: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if _are_corners(np.asarray(sides), size):
        return sides
    if (bins := sides.shape[1] // 4) > 1:
        sides = expectation(sides.reshape(-1, 4, bins))
    cells, strides = grid(len(sides), size)
    return (sides * np.array([-1, -1, 1, 1]) + np.tile(cells + 0.5, 2)) * strides


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    pairs = _levels(outputs, model.size)
    # Any two feature maps have such shapes by chance, but not the low scores of a picture with nothing in it.
    is_empty = all(np.median(scores) < (0.1 if are_scores(scores, slack=0.1) else -2) for scores, _ in pairs)
    is_usual = all(sides.shape[1] // 4 in _USUAL_BINS for _, sides in pairs)
    return is_empty and is_usual and len({(scores.shape[1], sides.shape[1]) for scores, sides in pairs}) == 1


def _levels(outputs: Outputs, size: tuple[int, int]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The scores and the distances of each stride, with a row for each cell."""
    tables = [_cell_rows(output, size) for output in outputs]
    return [(tables[scores], tables[sides]) for scores, sides in _pair_levels(tables)]


def _pair_levels(tables: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """For each stride, which table has its scores and which its distances."""
    by_cells = defaultdict(list)
    for index, table in enumerate(tables):
        by_cells[len(table)].append(index)
    pairs = []
    for pair in by_cells.values():
        need(len(pair) == 2, "it needs two outputs for each stride")
        scores, sides = sorted(pair, key=lambda index: _looks_like_distances(np.asarray(tables[index])))
        need(tables[sides].shape[1] % 4 == 0, "it needs distances for four sides")
        pairs.append((scores, sides))
    return pairs


def _cell_rows(output: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    is_map = output.ndim == 4
    table = (maps := channels_first(output, size)).reshape(len(maps), -1).transpose(1, 0) if is_map else output[0]
    need(
        table.ndim == 2 and cell_counts(size) & set(table.shape),
        "it needs outputs with a value for each cell of a grid",
    )
    return table if len(table) in cell_counts(size) else table.transpose(1, 0)


def _looks_like_distances(table: np.ndarray) -> tuple[bool, bool, float]:
    return not are_scores(table, slack=0.1), table.shape[1] / 4 in _USUAL_BINS, float(np.median(table))


def _are_corners(sides: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether the model has turned its distances into corners itself."""
    return sides.shape[1] == 4 and follows_grid(sides[:, 2:], size) and follows_grid(sides[:, :2], size)


def _check(evidence: Evidence) -> None:
    model = evidence.model
    need(evidence.box_format in (None, "xyxy"), "its boxes are corners, which --box-format denies")
    for outputs in evidence.runs:
        for _, sides in _levels(outputs, model.size):
            if _are_corners(sides, model.size):
                check_centred(np.concatenate(centres_and_sides(sides), 1), model.size)
            elif sides.shape[1] == 4:
                need(not follows_grid(sides[:, :2], model.size), "the boxes are a position and a size")
                need(np.mean(sides >= 0) > 0.9, "many distances are below 0")
                need(not follows_grid(sides[:, 1::-1], model.size), "the boxes give y before x")


def _class_scores(marks: Outputs, outputs: Outputs, model: ModelInfo) -> list[np.ndarray]:
    return [
        np.moveaxis(channels_first(marks[at], model.size), 0, -1)
        if marks[at].ndim == 4
        else _cell_rows(marks[at], model.size)
        for at, _ in _pair_levels([_cell_rows(each, model.size) for each in outputs])
    ]


DECODER = Decoder("distances", _read, _fits, _check, class_scores=_class_scores)
