"""The decoder for heads that give class scores and box distances as separate outputs, such as NanoDet's.

A distance goes from a cell's centre to a side of the box, in strides. It is one number, or logits over 0, 1, 2...
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, softmax

from graphfix.evaluate.anchors import cell_counts, follows_grid, grid, suppress
from graphfix.evaluate.predictions import ModelInfo, Objects, channels_first
from graphfix.ir.scores import are_scores

_USUAL_BINS = (8, 16, 17)


def distances(outputs: Sequence[np.ndarray], model: ModelInfo) -> Objects:
    """Two outputs for each stride, or two for all strides, in any order."""
    boxes, scores = [], []
    for level_scores, sides in levels(outputs, model.size):
        corners = _corners(sides, model.size)
        boxes.append(np.concatenate([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1))
        scores.append(level_scores if are_scores(level_scores, slack=0.1) else expit(level_scores))
    return suppress(np.concatenate(boxes), np.concatenate(scores))[0]


def fits(outputs: Sequence[np.ndarray], model: ModelInfo) -> bool:
    try:
        pairs = levels(outputs, model.size)
    except ValueError:
        return False
    # Any two feature maps have such shapes by chance, but not the low scores of a picture with nothing in it.
    is_empty = all(np.median(scores) < (0.1 if are_scores(scores, slack=0.1) else -2) for scores, _ in pairs)
    is_usual = all(sides.shape[1] // 4 in (1, *_USUAL_BINS) for _, sides in pairs)
    return is_empty and is_usual and len({(scores.shape[1], sides.shape[1]) for scores, sides in pairs}) == 1


def levels(outputs: Sequence[np.ndarray], size: tuple[int, int]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The scores and the distances of each stride, with a row for each cell."""
    tables = [cell_rows(output, size) for output in outputs]
    return [(tables[scores], tables[sides]) for scores, sides in pair_levels(tables)]


def pair_levels(tables: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """For each stride, which table has its scores and which its distances."""
    by_cells = defaultdict(list)
    for index, table in enumerate(tables):
        by_cells[len(table)].append(index)
    pairs = []
    for pair in by_cells.values():
        if len(pair) != 2:
            raise ValueError("it needs two outputs for each stride")
        scores, sides = sorted(pair, key=lambda index: _looks_like_distances(tables[index]))
        if tables[sides].shape[1] % 4:
            raise ValueError("it needs distances for four sides")
        pairs.append((scores, sides))
    return pairs


def cell_rows(output: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if output.ndim == 4:
        maps = channels_first(output, size)
        output = maps.reshape(1, len(maps), -1).transpose(0, 2, 1)
    if output.ndim != 3 or not cell_counts(size) & set(output.shape[1:]):
        raise ValueError("it needs outputs with a value for each cell of a grid")
    return output[0] if output.shape[1] in cell_counts(size) else output[0].T


def _looks_like_distances(table: np.ndarray) -> tuple[bool, bool, float]:
    has_usual_width = table.shape[1] / 4 in (1, *_USUAL_BINS)
    return not are_scores(table, slack=0.1), has_usual_width, float(np.median(table))


def are_corners(sides: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether the model has turned its distances into corners itself."""
    return sides.shape[1] == 4 and follows_grid(sides[:, 2:], size) and follows_grid(sides[:, :2], size)


def _corners(sides: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if are_corners(sides, size):
        return sides
    if (bins := sides.shape[1] // 4) > 1:
        sides = softmax(sides.reshape(-1, 4, bins), -1) @ np.arange(bins)
    cells, strides = grid(len(sides), size)
    return np.concatenate([cells + 0.5 - sides[:, :2], cells + 0.5 + sides[:, 2:]], 1) * strides
