"""Where a Resize reads from, whichever of ONNX's many spellings it uses."""

from __future__ import annotations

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
    image, result, attrs = node.inputs[0], node.outputs[0], node.attrs
    mode = attrs.get("mode", "nearest")
    if not (is_feature_map(image) and is_feature_map(result) and has_constant_parameters(node)):
        return None
    if mode not in ("nearest", "linear") or list(image.shape[:2]) != list(result.shape[:2]):
        return None
    scales = parameter(node, 2)
    given = {}
    if scales is not None and scales.size:
        given = dict(zip((a % 4 for a in attrs.get("axes", range(4))), scales.tolist(), strict=True))
    positions = []
    for axis in (2, 3):
        before, after = image.shape[axis], result.shape[axis]
        scale, index = given.get(axis, after / before), np.arange(after, dtype=np.float64)
        centred = (index + 0.5) / scale - 0.5
        position = {
            "half_pixel": centred,
            "pytorch_half_pixel": centred if after > 1 else np.zeros(1),
            "half_pixel_symmetric": centred + before / 2 * (1 - after / (scale * before)),
            "tf_half_pixel_for_nn": centred + 0.5,
            "asymmetric": index / scale,
            "align_corners": index * (before - 1) / max(after - 1, 1),
        }.get(attrs.get("coordinate_transformation_mode", "half_pixel"))
        if position is None or (attrs.get("antialias") and after < before):
            return None
        if mode == "nearest":
            position = _ROUNDINGS[attrs.get("nearest_mode", "round_prefer_floor")](position.round(9))
        positions.append(np.clip(position, 0, before - 1))
    return positions[0], positions[1]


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


def repeats_pixels(node: Node, factor: int) -> bool:
    """Whether each input pixel fills a `factor` x `factor` block, the last of which may be cut short."""
    positions = source_positions(node)
    return positions is not None and all(
        np.array_equal(axis, np.arange(len(axis)) // factor) and axis[-1] == size - 1
        for axis, size in zip(positions, node.inputs[0].shape[2:], strict=True)
    )
