"""Takes a few of a feature map's pixels, which is enough for most statistics."""

import numpy as np


def by_channel(values: np.ndarray) -> np.ndarray:
    return np.moveaxis(values, 1, 0).reshape(values.shape[1], -1)


def pixel_sample(values: np.ndarray, count: int, seed: int) -> np.ndarray:
    """[channels, at most `count`], at positions that depend only on shape and seed."""
    flat = by_channel(values)
    if flat.shape[1] <= count:
        return flat.copy()  # A view would pin the memory of the whole run.
    return flat.take(np.sort(np.random.default_rng(seed).integers(flat.shape[1], size=count)), axis=1)
