"""A label stands for one value of one tensor. Data that is only moved keeps its labels."""

import math

import numpy as np

Shape = tuple[int, ...]

UNWRITTEN = 0
FIRST_COMPUTED = 257
"""Those below it stand for the 256 constants."""


def of_constants(values: np.ndarray) -> np.ndarray:
    return (values.astype(np.int32) + 129).astype(np.uint32)


def counted_from(first: int, shape: Shape) -> np.ndarray:
    return np.arange(first, first + math.prod(shape), dtype=np.uint32).reshape(shape)


def groups(size: int, group: int) -> int:
    return -(-size // group)


def padded_to(labels: np.ndarray, shape: Shape) -> np.ndarray:
    if labels.shape == shape:
        return labels
    whole = np.full(shape, UNWRITTEN, np.uint32)
    whole[tuple(map(slice, labels.shape))] = labels
    return whole


def interleaved(labels: np.ndarray, banks: int) -> np.ndarray:
    """For a convolution of stride 2: each group of `banks` channels is followed by those of the other three phases."""
    _, height, width, channels = labels.shape
    rows, columns, depth = groups(height, 2), groups(width, 2), groups(channels, banks)
    phases = padded_to(labels, (1, 2 * rows, 2 * columns, depth * banks)).reshape(rows, 2, columns, 2, depth, banks)
    return phases.transpose(0, 2, 4, 1, 3, 5).reshape(1, rows, columns, -1)[..., : channels + 3 * depth * banks]


def channels_before_interleaving(channels: int, banks: int) -> int:
    return channels - 3 * banks * groups(channels, 4 * banks)


def deinterleaved(labels: np.ndarray, size: Shape, banks: int) -> np.ndarray:
    _, rows, columns, channels = labels.shape
    depth = groups(channels, 4 * banks)
    phases = padded_to(labels, (1, rows, columns, 4 * depth * banks)).reshape(rows, columns, depth, 2, 2, banks)
    image = phases.transpose(0, 3, 1, 4, 2, 5).reshape(1, 2 * rows, 2 * columns, -1)
    return image[:, : size[0], : size[1], : channels_before_interleaving(channels, banks)]
