"""Maps of values over a model's input, and how a picture's pixels are read from them, as in runtime/maps.cpp."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.data.preprocess import ImageTransform

UNSEEN = 255
"""The class of a pixel that the model never saw, or that has no label."""
Size = tuple[int, int]


def channels_first(output: np.ndarray, size: Size) -> np.ndarray:
    """[channels, height, width] from NCHW or NHWC."""
    return output[0] if has_channels_first(output.shape, size) else output[0].transpose(2, 0, 1)


def has_channels_first(shape: Sequence[int], size: Size) -> bool:
    """The spatial axes are the two shaped like the input."""
    if len(shape) != 4:
        raise ValueError("it needs outputs with four axes")
    return distortion(shape[2:], size) <= distortion(shape[1:3], size)


def distortion(sides: Sequence[int], size: Size) -> float:
    """How unlike the input's shape this height and width are."""
    return abs(np.log(max(sides[0], 1) * size[0] / (max(sides[1], 1) * size[1])))


def on_cells(placement: ImageTransform, canvas: Size, cells: Sequence[int]) -> ImageTransform:
    """Where a picture lies on a map of the shape `cells`, which covers the canvas that it is placed on."""
    return placement.then(ImageTransform((cells[-1] / canvas[0], cells[-2] / canvas[1]), (0, 0)))


@dataclass(frozen=True)
class _Taps:
    """Along one axis: the two cells that each pixel lies between, and how far it is towards the second."""

    low: np.ndarray
    high: np.ndarray
    weight: np.ndarray
    is_seen: np.ndarray

    @classmethod
    def of(cls, pixels: range, placement: ImageTransform, axis: int, length: int) -> "_Taps":
        centres = (np.arange(pixels.start, pixels.stop) + 0.5) * placement.scale[axis] + placement.offset[axis]
        position = (centres - 0.5).clip(0, length - 1)
        low = position.astype(int)
        is_seen = (centres >= 0) & (centres <= length)
        return cls(low, np.minimum(low + 1, length - 1), (position - low).astype(np.float32), is_seen)

    @property
    def nearest(self) -> np.ndarray:
        return np.where(self.weight > 0.5, self.high, self.low)


def _taps(shape: Sequence[int], placement: ImageTransform, columns: range, rows: range) -> tuple[_Taps, _Taps]:
    return _Taps.of(columns, placement, 0, shape[-1]), _Taps.of(rows, placement, 1, shape[-2])


def _between(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return first + (second - first) * weight


def _bilinear(values: np.ndarray, x: _Taps, y: _Taps, left: int = 0, top: int = 0) -> np.ndarray:
    """`values` start at that cell."""
    rows = _between(values.take(y.low - top, -2), values.take(y.high - top, -2), y.weight[:, None])
    return _between(rows.take(x.low - left, -1), rows.take(x.high - left, -1), x.weight)


def resampled(values: np.ndarray, placement: ImageTransform, size: Size) -> np.ndarray:
    """[..., height, width] at each pixel of a picture that lies so on the map. What is off the map is NaN."""
    x, y = _taps(values.shape, placement, range(size[0]), range(size[1]))
    result = _bilinear(values.astype(np.float32), x, y)
    result[..., ~y.is_seen, :] = result[..., ~x.is_seen] = np.nan
    return result


def resampled_classes(
    classes: np.ndarray, scores: np.ndarray | None, placement: ImageTransform, size: Size
) -> np.ndarray:
    """The best class of the resampled scores, or with no scores, the nearest cell's."""
    x, y = _taps(classes.shape, placement, range(size[0]), range(size[1]))
    result = classes.take(y.nearest, 0).take(x.nearest, 1)
    if scores is not None:  # A class that wins at four cells wins between them too.
        padded = np.pad(classes, (0, 1), "edge")
        is_border = (padded[1:, 1:] != classes) | (padded[1:, :-1] != classes) | (padded[:-1, 1:] != classes)
        rows, columns = np.nonzero(is_border.take(y.low, 0).take(x.low, 1))
        top, bottom, down = y.low[rows], y.high[rows], y.weight[rows]
        sides = (_between(scores[:, top, at], scores[:, bottom, at], down) for at in (x.low[columns], x.high[columns]))
        result[rows, columns] = _between(next(sides), next(sides), x.weight[columns]).argmax(0)
    result[~y.is_seen] = result[:, ~x.is_seen] = UNSEEN
    return result


@dataclass(frozen=True)
class Mask:
    """The pixels of one object, in a rectangle of its picture."""

    left: int
    top: int
    pixels: np.ndarray  # [height, width] of bool

    @classmethod
    def cut_from(cls, whole: np.ndarray) -> "Mask":
        rows, columns = np.flatnonzero(whole.any(1)), np.flatnonzero(whole.any(0))
        if not rows.size:
            return cls(0, 0, np.zeros((0, 0), bool))
        return cls(int(columns[0]), int(rows[0]), whole[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] > 0)

    @property
    def box(self) -> np.ndarray:
        return np.array([self.left, self.top, self.left + self.pixels.shape[1], self.top + self.pixels.shape[0]])

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.pixels))

    def shared_area(self, other: "Mask") -> int:
        start = np.maximum(self.box[:2], other.box[:2])
        end = np.maximum(np.minimum(self.box[2:], other.box[2:]), start)
        ours, theirs = (
            each.pixels[start[1] - each.top : end[1] - each.top, start[0] - each.left : end[0] - each.left]
            for each in (self, other)
        )
        return int(np.count_nonzero(ours & theirs))

    def whole(self, size: Size) -> np.ndarray:
        """[height, width] of a picture of this width and height."""
        result, (left, top, right, bottom) = np.zeros(size[::-1], bool), self.box
        result[top:bottom, left:right] = self.pixels
        return result

    def runs(self, size: Size) -> list[int]:
        """COCO's run lengths: down each column of the picture in turn, starting with the pixels outside."""
        columns, rows = np.nonzero(np.diff(self.pixels.T, axis=1, prepend=False, append=False))
        places, counts = np.unique((columns + self.left) * size[1] + rows + self.top, return_counts=True)
        changes = places[
            (counts == 1) & (places < size[0] * size[1])
        ]  # Twice is a run that goes on in the next column.
        return np.diff(changes, prepend=0, append=size[0] * size[1]).tolist()


@dataclass(frozen=True)
class Masks:
    """Of several objects, as in YOLACT: each is where its weighted sum of the prototypes is above 0, inside its box."""

    coefficients: np.ndarray  # [objects, prototypes]
    prototypes: np.ndarray  # [prototypes, height, width]
    placement: ImageTransform
    """Where the pixels that the boxes are given in lie on the prototypes."""
    size: Size

    def mask(self, index: int, box: np.ndarray) -> Mask:
        left, top, right, bottom = np.ceil(np.nan_to_num(box).reshape(2, 2).clip(0, self.size)).astype(int).ravel()
        if right <= left or bottom <= top:
            return Mask(0, 0, np.zeros((0, 0), bool))
        x, y = _taps(self.prototypes.shape, self.placement, range(left, right), range(top, bottom))
        cells = self.prototypes[:, y.low[0] : y.high[-1] + 1, x.low[0] : x.high[-1] + 1]
        sums = _bilinear(np.einsum("k,kyx->yx", self.coefficients[index], cells), x, y, x.low[0], y.low[0])
        return Mask(int(left), int(top), (sums > 0) & y.is_seen[:, None] & x.is_seen)
