"""Where a Resize reads from, whichever of ONNX's many spellings it uses."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from graphfix.ir.nodes import Node, has_constant_parameters, is_feature_map, parameter

_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
}


def source_positions(node: Node) -> tuple[np.ndarray, np.ndarray] | None:
    """The input row of each output row, and the same for columns; whole numbers for `nearest`.

    None unless this is a plain nearest or linear resize of height and width.
    """
    image, result = node.inputs[0], node.outputs[0]
    if not (is_feature_map(image) and is_feature_map(result) and has_constant_parameters(node)):
        return None
    is_plain = node.attrs.get("mode", "nearest") in ("nearest", "linear")
    if not is_plain or list(image.shape[:2]) != list(result.shape[:2]):
        return None
    rows, columns = (_positions(node, axis) for axis in (2, 3))
    if rows is None or columns is None:
        return None
    return rows.clip(0, image.shape[2] - 1), columns.clip(0, image.shape[3] - 1)


def _positions(node: Node, axis: int) -> np.ndarray | None:
    """They may lie beyond the edges."""
    attrs, scales, rank = node.attrs, parameter(node, 2), len(node.inputs[0].shape)
    given = {}
    if scales is not None and scales.size:
        given = dict(zip((a % rank for a in attrs.get("axes", range(rank))), scales.tolist(), strict=True))
    before, after = node.inputs[0].shape[axis], node.outputs[0].shape[axis]
    is_nearest = attrs.get("mode", "nearest") == "nearest"
    # Which pixel is nearest can hang on the last bit, and onnxruntime works in float32.
    number = np.float32 if is_nearest else np.float64
    scale, index = number(given.get(axis, after / before)), np.arange(after, dtype=number)
    centred = (index + 0.5) / scale - 0.5
    position = {
        "half_pixel": centred,
        "pytorch_half_pixel": centred if after > 1 else np.zeros(1),
        "half_pixel_symmetric": centred + before / 2 * (1 - after / (scale * before)),
        "tf_half_pixel_for_nn": (index + 0.5) / scale,
        "asymmetric": index / scale,
        "align_corners": index * (before - 1) / max(after - 1, 1),
    }.get(attrs.get("coordinate_transformation_mode", "half_pixel"))
    if position is None or (attrs.get("antialias") and after < before):
        return None
    if attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch" and after % before:
        return None
    if scale == 1:
        return index.astype(np.float64)
    rounding = _ROUNDINGS[attrs.get("nearest_mode", "round_prefer_floor")]
    return rounding(position.astype(np.float64)) if is_nearest else position


def interpolation_matrices(node: Node) -> dict[int, np.ndarray] | None:
    """For each axis that a nearest, linear or cubic resize changes, how much each input line gives each output line."""
    matrices, attrs = {}, node.attrs
    for axis, size in enumerate(node.inputs[0].shape):
        if (positions := _positions(node, axis)) is None:
            return None
        lines = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
        distances = np.abs(lines - positions[:, None])
        weights = (1 - distances).clip(0)
        if attrs.get("mode") == "cubic":
            a, d = attrs.get("cubic_coeff_a", -0.75), distances
            weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
            if attrs.get("exclude_outside"):
                weights *= (lines >= 0) & (lines < size)
                weights /= weights.sum(axis=1, keepdims=True)
        if not np.array_equal(positions, np.arange(size)):
            matrices[axis] = np.zeros((len(positions), size))
            np.add.at(matrices[axis], (np.arange(len(positions))[:, None], lines.clip(0, size - 1)), weights)
    return matrices


def sampling(node: Node) -> Literal["asymmetric", "half_pixel", "align_corners"] | None:
    """Which of TFLite's forms reads the same places. Nearest is only ever asymmetric, rounded down."""
    positions, is_nearest = source_positions(node), node.attrs.get("mode", "nearest") == "nearest"
    if positions is None:
        return None
    forms: dict[Literal["asymmetric", "half_pixel", "align_corners"], Callable[[np.ndarray, int], np.ndarray]] = {
        "asymmetric": lambda index, size: index * size // len(index) if is_nearest else index * size / len(index),
        "half_pixel": lambda index, size: (index + 0.5) * size / len(index) - 0.5,
        "align_corners": lambda index, size: index * (size - 1) / max(len(index) - 1, 1),
    }
    axes = list(zip(positions, node.inputs[0].shape[2:], strict=True))
    for name, form in forms.items():
        if is_nearest and name != "asymmetric":
            continue
        if all(np.allclose(axis, form(np.arange(len(axis)), size).clip(0, size - 1)) for axis, size in axes):
            return name
    return None


def is_sized_alike(node: Node) -> bool:
    """Whether it is a plain resize that would read the same places if it gave its sizes in place of its scales."""
    scales = parameter(node, 2)
    if source_positions(node) is None or scales is None or not scales.size:
        return source_positions(node) is not None
    axes = node.attrs.get("axes", range(4))
    return np.allclose(scales, [node.outputs[0].shape[axis] / node.inputs[0].shape[axis] for axis in axes])


def repeats_pixels(node: Node, factor: int) -> bool:
    """Whether each input pixel fills a `factor` x `factor` block, the last of which may be cut short."""
    positions = source_positions(node)
    return positions is not None and all(
        np.array_equal(axis, np.arange(len(axis)) // factor) and axis[-1] == size - 1
        for axis, size in zip(positions, node.inputs[0].shape[2:], strict=True)
    )
