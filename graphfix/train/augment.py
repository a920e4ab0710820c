"""Makes new training inputs from the calibration samples."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from graphfix.data.inputs import Feeds, InputSpec

_CACHE_BYTES = 3 * 2**29
_STRETCH = 0.12
_MOSAIC_SHARE = 0.7


class Augmenter:
    """Zooms, stretches, shifts, mirrors and tints a model's one image input. Other inputs stay as they are.

    With `mosaics`, most inputs are four pictures, which shows a detector more objects for the same work.
    """

    def __init__(self, samples: Sequence[Feeds], *, mosaics: bool) -> None:
        first = samples[0]
        specs = [InputSpec(name, array.shape, array.dtype.name) for name, array in first.items()]
        images = [spec for spec in specs if spec.layout]
        self._image = images[0] if len(images) == 1 else None  # Several images may have to stay aligned.
        self._count, self._mosaics = len(samples), mosaics
        size = sum(array.nbytes for array in first.values())
        self._cached, self._lock = functools.lru_cache(_CACHE_BYTES // size)(samples.__getitem__), threading.Lock()

    def draw(self, rng: np.random.Generator) -> Feeds:
        feeds = self._pick(rng)
        if self._image is None:
            return feeds
        name, (width, height) = self._image.name, self._image.size
        if self._mosaics and min(height, width) > 3 and rng.random() < _MOSAIC_SHARE:
            top, left = (max(round(side * rng.uniform(0.3, 0.7)), 1) for side in (height, width))
            rows = [
                torch.cat([self._tile(rng, rows, columns) for columns in (left, width - left)], 3)
                for rows in (top, height - top)
            ]
            image = torch.cat(rows, 2)
        else:
            image = _view(self._pixels(feeds), rng, height, width, rng.uniform(0.85, 1.35))
        array = (image.permute(0, 2, 3, 1) if self._image.layout == "NHWC" else image).numpy()
        return feeds | {name: np.ascontiguousarray(array, feeds[name].dtype)}

    def _pick(self, rng: np.random.Generator) -> Feeds:
        with self._lock:
            return self._cached(int(rng.integers(self._count)))

    def _pixels(self, feeds: Feeds) -> torch.Tensor:
        assert self._image is not None
        image = torch.from_numpy(feeds[self._image.name].astype(np.float32))
        return image.permute(0, 3, 1, 2) if self._image.layout == "NHWC" else image

    def _tile(self, rng: np.random.Generator, height: int, width: int) -> torch.Tensor:
        picture = _without_borders(self._pixels(self._pick(rng)))
        fills = max(height / picture.shape[2], width / picture.shape[3])
        return _view(picture, rng, height, width, fills * 2 ** rng.uniform(0, 0.9))


def _without_borders(image: torch.Tensor) -> torch.Tensor:
    """Less the flat bars of a letterbox."""
    differs = image[0, 0] != image[0, 0, 0, 0]
    rows, columns = differs.any(1).nonzero(), differs.any(0).nonzero()
    return image[:, :, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else image


def _view(image: torch.Tensor, rng: np.random.Generator, height: int, width: int, zoom: float) -> torch.Tensor:
    """A random window of the zoomed image. Its values stay within the image's own range."""
    for axis, side in ((2, height), (3, width)):
        taken = min(max(round(side / zoom * rng.uniform(1 - _STRETCH, 1 + _STRETCH)), 1), image.shape[axis])
        image = image.narrow(axis, int(rng.integers(image.shape[axis] - taken + 1)), taken)
    low, high = image.min(), image.max()
    image = functional.interpolate(image, (height, width), mode="bilinear", antialias=zoom < 0.7)
    tint = rng.uniform(0.8, 1.2) * rng.uniform(0.95, 1.05, (image.shape[1], 1, 1))
    image = image.sub_(low).mul_(image.new_tensor(tint)).add_(low).clamp_(max=high)
    return image.flip(3) if rng.random() < 0.5 else image
