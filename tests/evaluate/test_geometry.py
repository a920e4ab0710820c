"""Overlaps and masks, against slow and plain ways to get them."""

import numpy as np
import pytest
from pycocotools import mask as run_lengths
from scipy.ndimage import map_coordinates

from graphfix.data.preprocess import ImageTransform
from graphfix.evaluate.geometry import gaussian_overlaps, outline_areas, outlines, shared_outline_areas
from graphfix.evaluate.maps import Mask, resampled, resampled_classes
from graphfix.evaluate.predictions import Objects
from graphfix.evaluate.tallies import edit_distance

seeds = pytest.mark.parametrize("seed", range(5))


def covered(outline, points):
    edges = np.roll(outline, -1, 0) - outline
    offsets = points[:, None] - outline
    return (edges[:, 0] * offsets[..., 1] >= edges[:, 1] * offsets[..., 0]).all(1)


@seeds
def test_turned_boxes_share_what_a_count_of_points_says(seed):
    rng = np.random.default_rng(seed)
    boxes = np.hstack([rng.uniform(2, 5, (12, 2)), rng.uniform(6, 8, (12, 2))])
    shapes = outlines(boxes, rng.uniform(-2, 2, 12) * (np.arange(12) > 3))
    points = np.stack(np.meshgrid(*[np.arange(0.01, 10, 0.02)] * 2), -1).reshape(-1, 2)
    counted = [
        0.02**2 * (covered(a, points) & covered(b, points)).sum()
        for a, b in zip(shapes[::2], shapes[1::2], strict=True)
    ]
    np.testing.assert_allclose(shared_outline_areas(shapes[::2], shapes[1::2, ::-1]), counted, atol=0.08)
    np.testing.assert_allclose(shared_outline_areas(shapes, shapes), outline_areas(shapes), 1e-5)
    assert not shared_outline_areas(shapes, shapes + 20).any()


def test_a_box_is_the_same_when_its_sides_swap():
    box, others = (
        np.array([0, 2, 10, 8, 0.3]),
        np.array([[2, 0, 8, 10, 0.3 + np.pi / 2], [0, 2, 10, 8, 0.3 + np.pi / 2]]),
    )
    same, crossed = gaussian_overlaps(box, others)
    assert same == pytest.approx(1, abs=1e-3) and crossed == pytest.approx(1 - np.sqrt(1 - 120 / 136), abs=1e-3)


@seeds
def test_a_turned_box_leaves_a_stretch_with_its_centre_side_and_area(seed):
    rng = np.random.default_rng(seed)
    placement = ImageTransform(tuple(rng.uniform(0.3, 3, 2)), (4, 9))
    found = Objects(np.array([[10.0, 20, 50, 30]]), np.ones(1), np.zeros(1), angles=rng.uniform(-1.5, 1.5, 1))
    sheared, moved = (
        (found.outlines[0] - placement.offset) / placement.scale,
        found.in_picture(placement, (9, 9)).outlines[0],
    )
    for measure in (lambda x: x.mean(0), lambda x: x[1] - x[0], outline_areas):
        np.testing.assert_allclose(measure(moved), measure(sheared))


@seeds
@pytest.mark.parametrize("rows", [slice(0, 9), slice(2, 7)])
def test_run_lengths_are_cocos(seed, rows):
    whole = np.zeros((9, 12), bool)
    whole[rows, seed:] = np.random.default_rng(seed).random((9, 12))[rows, seed:] < 0.2 * seed + 0.2
    mask = Mask.cut_from(whole)
    packed = run_lengths.frPyObjects({"size": [9, 12], "counts": mask.runs((12, 9))}, 9, 12)
    assert packed == run_lengths.encode(np.asfortranarray(whole, np.uint8)) and (mask.whole((12, 9)) == whole).all()
    assert mask.shared_area(Mask(3, 1, np.ones((4, 30), bool))) == whole[1:5, 3:].sum()


@seeds
def test_classes_are_the_best_of_the_resampled_scores(seed):
    rng = np.random.default_rng(seed)
    scores, placement = (
        rng.normal(size=(4, 6, 7)).astype(np.float32),
        ImageTransform(tuple(rng.uniform(0.1, 0.2, 2)), (0, 0)),
    )
    y, x = np.meshgrid(*((np.arange(30) + 0.5) * scale - 0.5 for scale in placement.scale[::-1]), indexing="ij")
    expected = np.array([map_coordinates(each, [y, x], order=1, mode="nearest") for each in scores])
    np.testing.assert_allclose(resampled(scores, placement, (30, 30)), expected, atol=1e-5)
    assert (
        resampled_classes(scores.argmax(0).astype(np.uint8), scores, placement, (30, 30)) == expected.argmax(0)
    ).all()


def test_edit_distance():
    assert [edit_distance(*each) for each in [("kitten", "sitting"), ("", "ab"), ("ab", ""), ("ab", "ab")]] == [
        3,
        2,
        2,
        0,
    ]
