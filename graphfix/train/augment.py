"""Makes new training inputs from the calibration samples."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from graphfix.data.inputs import Feeds, InputSpec
from graphfix.train.module import Values

_POOL = 24
"""Mosaics draw from so many samples before their own, which are all that stays in memory."""
_STRETCH = 0.12
_MOSAIC_SHARE = 0.7
_BOLD_DOUBLINGS = 1.3
"""Of the zoom."""
_RECOLOURED_SHARE, _SHUFFLED_SHARE, _TURNED_SHARE = 0.8, 0.4, 0.2


class Augmenter:
    """Zooms, stretches, shifts, mirrors and tints a model's one image input. Other inputs stay as they are.

    With `mosaics`, most inputs are four pictures, which shows a detector more objects for the same work.
    `bold` ones are zoomed further, recoloured and turned, to remind a classifier of classes that no sample shows.
    """

    def __init__(self, samples: Sequence[Feeds], device: torch.device, *, mosaics: bool, bold: bool = False) -> None:
        specs = [InputSpec(name, array.shape, array.dtype.name) for name, array in samples[0].items()]
        images = [spec for spec in specs if spec.layout]
        self._image = images[0] if len(images) == 1 else None  # Several images may have to stay aligned.
        self._samples, self._device, self._mosaics, self._bold = samples, device, mosaics, bold
        self._sample = functools.lru_cache(2 * _POOL)(self._read)

    def draw(self, number: int, seed: int = 0) -> Values:
        """The input of this number. They go through all samples in turn, so that none is left out."""
        rng, (feeds, _) = np.random.default_rng([seed, number]), self._sample(number % len(self._samples))
        if self._image is None:
            return feeds
        name, (width, height) = self._image.name, self._image.size
        if self._mosaics and min(height, width) > 3 and rng.random() < _MOSAIC_SHARE:
            top, left = (max(round(side * rng.uniform(0.3, 0.7)), 1) for side in (height, width))
            picks = iter(number - np.r_[0, rng.integers(_POOL, size=3)])
            rows = [
                torch.cat([self._tile(next(picks), rng, rows, columns) for columns in (left, width - left)], 3)
                for rows in (top, height - top)
            ]
            image = torch.cat(rows, 2)
        elif self._bold:
            image = _view(self._pixels(feeds), rng, height, width, 0.85 * 2 ** rng.uniform(0, _BOLD_DOUBLINGS))
            image = _recoloured(image, rng) if rng.random() < _RECOLOURED_SHARE else image
            image = _turned(image, rng) if rng.random() < _TURNED_SHARE else image
        else:
            image = _view(self._pixels(feeds), rng, height, width, rng.uniform(0.85, 1.35))
        image = image.permute(0, 2, 3, 1) if self._image.layout == "NHWC" else image
        return feeds | {name: image.to(feeds[name].dtype).contiguous()}

    def _read(self, index: int) -> tuple[Values, torch.Tensor | None]:
        """And its picture with no borders, if mosaics need that."""
        feeds = {name: torch.tensor(array, device=self._device) for name, array in self._samples[index].items()}
        return feeds, _without_borders(self._pixels(feeds)) if self._mosaics and self._image else None

    def _pixels(self, feeds: Values) -> torch.Tensor:
        assert self._image is not None
        image = feeds[self._image.name].float()
        return image.permute(0, 3, 1, 2) if self._image.layout == "NHWC" else image

    def _tile(self, number: int, rng: np.random.Generator, height: int, width: int) -> torch.Tensor:
        picture = self._sample(int(number) % len(self._samples))[1]
        assert picture is not None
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
    image = (image - low).mul_(image.new_tensor(tint)).add_(low).clamp_(max=high)
    return image.flip(3) if rng.random() < 0.5 else image


def _recoloured(image: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """With another contrast and saturation, and at times with its colours in another order."""
    grey, mean = image.mean(1, keepdim=True), image.mean()
    colours = image - grey
    if rng.random() < _SHUFFLED_SHARE:
        colours = colours[:, rng.permutation(image.shape[1]).tolist()]
    changed = mean + (grey - mean) * rng.uniform(0.7, 1.4) + colours * rng.uniform(0.3, 1.8)
    return changed.clamp_(image.min(), image.max())


def _turned(image: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """On its side, if it is square, or upside down."""
    return image.transpose(2, 3) if image.shape[2] == image.shape[3] and rng.random() < 0.6 else image.flip(2)
