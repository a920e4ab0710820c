"""How far found masks and turned boxes overlap the true ones."""

from collections.abc import Sequence

import numpy as np
from pycocotools import mask as run_lengths

from graphfix.errors import GraphfixError
from graphfix.evaluate.geometry import bounds, outline_areas, outlines, shared_areas, shared_outline_areas
from graphfix.evaluate.labels.dataset import TrueObject
from graphfix.evaluate.maps import Mask, Size
from graphfix.evaluate.predictions import Objects

_LEAST_OVERLAP = 0.5
"""No metric counts less as a match."""


def shape_overlaps(truths: Sequence[TrueObject], found: Objects) -> np.ndarray:
    """[found, true]. It is 0 between classes. Of a crowd, it is the share of the found shape that lies inside."""
    is_rival = found.classes[:, None] == np.array([each.label for each in truths], int)
    if not is_rival.any():
        return np.zeros(is_rival.shape)
    shared, ours, theirs = (_turned if found.masks is None else _masks)(truths, found, is_rival)
    is_crowd = np.array([each.ignored for each in truths])
    return shared / np.maximum(np.where(is_crowd, ours[:, None], ours[:, None] + theirs - shared), 1e-9)


def _turned(truths: Sequence[TrueObject], found: Objects, is_rival: np.ndarray) -> tuple[np.ndarray, ...]:
    ours, theirs = found.outlines, np.array([_corners(each) for each in truths])
    is_near = np.array([shared_areas(box, bounds(ours)) > 0 for box in bounds(theirs)]).T
    shared, (rows, columns) = np.zeros(is_rival.shape), np.nonzero(is_rival & is_near)
    shared[rows, columns] = shared_outline_areas(ours[rows], theirs[columns])
    return shared, np.abs(outline_areas(ours)), np.abs(outline_areas(theirs))


def _corners(true: TrueObject) -> np.ndarray:
    outline = true.outlines[0] if true.outlines else outlines(true.box)
    if len(outline[: 4 if len(outline) == 5 and (outline[0] == outline[4]).all() else None]) != 4:
        raise GraphfixError(f"An oriented box has four corners, but a label has {len(outline)}.")
    return outline[:4]


def _masks(truths: Sequence[TrueObject], found: Objects, is_rival: np.ndarray) -> tuple[np.ndarray, ...]:
    """A found mask is made only if its box could hold enough of a true one."""
    assert found.masks is not None
    true = [true_mask(each, found.masks.size) for each in truths]
    shared, ours, theirs = np.zeros(is_rival.shape), np.zeros(len(is_rival)), np.array([each.area for each in true])
    enough = np.array([0 if each.ignored else _LEAST_OVERLAP for each in truths]) * theirs
    could_match = is_rival & (
        enough.clip(1) <= np.array([shared_areas(each.box, np.ceil(found.boxes)) for each in true]).T
    )
    for row in np.flatnonzero(could_match.any(1)).tolist():
        mask = found.mask(row)
        ours[row], shared[row, could_match[row]] = (
            mask.area,
            [mask.shared_area(true[at]) for at in np.flatnonzero(could_match[row])],
        )
    return shared, ours, theirs


def true_mask(true: TrueObject, size: Size) -> Mask:
    """Polygons are filled as COCO fills them. An object with no shape is its whole box."""
    if isinstance(true.mask, Mask):
        return true.mask
    if true.mask is None:
        polygons = [each.clip(-1, np.add(size, 1)).ravel().tolist() for each in true.outlines or [outlines(true.box)]]
        return Mask.cut_from(run_lengths.decode(run_lengths.merge(run_lengths.frPyObjects(polygons, *size[::-1]))))
    if true.mask["size"] != list(size[::-1]):
        raise GraphfixError(f"A mask's run lengths are for {true.mask['size']}, and its image is {list(size[::-1])}.")
    counts = true.mask["counts"]
    try:
        if not isinstance(counts, str) and (min(counts) < 0 or sum(counts) != size[0] * size[1]):
            raise ValueError("they do not add up to its pixels")
        stored = true.mask if isinstance(counts, str) else run_lengths.frPyObjects(true.mask, *size[::-1])
        return Mask.cut_from(run_lengths.decode(stored))
    except (TypeError, ValueError) as error:
        raise GraphfixError(f"A mask's run lengths are damaged: {error}.") from error
