"""Resizes a picture to the bytes that OpenCV gives. One grey level can move a dynamically quantized model's box."""

import numpy as np

from graphfix.data.preprocess import ImageTransform

_ONE = 2048


class _Taps:
    """Along one axis: the two pixels that each result lies between, and the second's weight."""

    def __init__(self, length: int, count: int) -> None:
        centres = (np.arange(count) + 0.5) * (1 / (count / length))
        low, share = np.divmod((centres - 0.5).astype(np.float32), 1)
        self.low, self.high = (np.clip(low.astype(int) + step, 0, length - 1) for step in (0, 1))
        self.weights = np.rint(share * _ONE).astype(np.int32)


def resized(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if size == picture.shape[1::-1]:
        return picture
    across, down = _Taps(picture.shape[1], size[0]), _Taps(picture.shape[0], size[1])
    rows, places = np.unique([down.low, down.high], return_inverse=True)
    needed, right = picture[rows], across.weights.repeat(picture.shape[2])
    first, second = (needed.take(each, 1).reshape(len(rows), -1) for each in (across.low, across.high))
    wide = (first * (_ONE - right) + second * right) >> 4
    (above, below), lower = wide[places.reshape(2, -1)], down.weights[:, None]
    sums = (above * (_ONE - lower) >> 16) + (below * lower >> 16)
    return ((sums + 2) >> 2).astype(np.uint8).reshape(size[1], size[0], -1)


def padded(picture: np.ndarray, placement: ImageTransform, size: tuple[int, int], value: int) -> np.ndarray:
    """The whole picture lies on whole pixels of the result."""
    (left, top), result = map(int, placement.offset), np.full((size[1], size[0], picture.shape[2]), value, np.uint8)
    width, height = (round(side * scale) for side, scale in zip(picture.shape[1::-1], placement.scale, strict=True))
    result[top : top + height, left : left + width] = resized(picture, (width, height))
    return result
