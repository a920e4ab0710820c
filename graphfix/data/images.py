"""Find, decode and resize image files."""

import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from graphfix.data.inputs import InputSpec, image_tensor
from graphfix.data.preprocess import ImageTransform, Preprocess
from graphfix.errors import GraphfixError

# Pillow has no HEIF or JPEG XL decoder, but such photos are listed so that skipping them is reported.
_FORMATS = "avif bmp gif heic heif hif jfif jp2 jpeg jpg jxl pgm png pnm ppm tif tiff webp"
IMAGE_SUFFIXES = frozenset(f".{name}" for name in _FORMATS.split())
_ONE = 2048
PAD_VALUE = 114
MAX_PIXELS = 65_000_000
_STRIP_PIXELS = 2**20
_STORED_BYTES = 2**28


def find_files(folder: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Matching files at any depth, sorted. Links are followed; hidden files are left out."""
    found: list[Path] = []
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() not in visited)
        found += (Path(parent, f) for f in files if f[0] != "." and Path(f).suffix.lower() in suffixes)
    return sorted(found)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Refuses one past the limit from its header. An error in decoding it names the file."""
    too_large = f"Cannot read image {path}: it has over {MAX_PIXELS / 1e6:.0f} megapixels, which is the limit."
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            stored = Image.open(path)
        with stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise GraphfixError(too_large)
            yield stored
    except UnidentifiedImageError as error:
        raise GraphfixError(f"Cannot read image {path}: not a known image format.") from error
    except Image.DecompressionBombError as error:
        raise GraphfixError(too_large) from error
    except (OSError, ValueError, SyntaxError) as error:
        raise GraphfixError(f"Cannot read image {path}: {error}.") from error


def read_image(path: Path, *, thumbnail: bool = False) -> np.ndarray:
    """Upright [height, width, 3] uint8 RGB. `thumbnail` proves a JPEG whole at a fraction of the cost."""
    with open_image(path) as image:
        if thumbnail:
            image.draft(None, (1, 1))
        if image.mode == "F":
            raise ValueError("floating-point pixels have no known range")
        if image.mode == "I" and image.format == "TIFF":  # In the other formats, that mode holds 16 bits.
            raise ValueError("signed and 32-bit pixels have no known range; save it with 8 or 16 unsigned bits")
        ImageOps.exif_transpose(image, in_place=True)
        pixels = np.empty((image.height, image.width, 3), np.uint8)
        rows = max(1, _STRIP_PIXELS // image.width)  # Each conversion makes copies, so convert a strip at a time.
        for top in range(0, image.height, rows):
            pixels[top : top + rows] = as_rgb(image.crop((0, top, image.width, min(top + rows, image.height))))
        return pixels


def as_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey to white.
        image = Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.asarray(image.convert("RGB"))


def prepare(picture: np.ndarray, spec: InputSpec, preprocess: Preprocess) -> tuple[np.ndarray, ImageTransform]:
    """The tensor for a whole picture, and where the picture lies in it."""
    pixels, placement = _fitted(picture, spec.size, preprocess)
    return image_tensor(pixels, spec, preprocess), placement


def _fitted(picture: np.ndarray, size: tuple[int, int], preprocess: Preprocess) -> tuple[np.ndarray, ImageTransform]:
    placement = preprocess.placement((picture.shape[1], picture.shape[0]), size)
    return (_smooth_crop if preprocess.fit == "crop" else warp)(picture, placement, size), placement


class ImageStore:
    """Decodes and resizes each of a run's images once, as far as its memory goes."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths, self._pixels = paths, dict[object, np.ndarray]()

    def tensor(self, index: int, spec: InputSpec, preprocess: Preprocess) -> np.ndarray:
        if (pixels := self._pixels.get(key := (index, spec.size, preprocess.fit))) is None:
            pixels = _fitted(read_image(self.paths[index]), spec.size, preprocess)[0]
            if len(self._pixels) * pixels.nbytes < _STORED_BYTES:
                self._pixels[key] = pixels
        return image_tensor(pixels, spec, preprocess)


def warp(picture: np.ndarray, placement: ImageTransform, size: tuple[int, int]) -> np.ndarray:
    """Bilinear resampling with no antialiasing, in OpenCV's integers, to the byte. Detectors are trained with it."""
    across, down = (_Taps(picture.shape[1 - xy], size[xy], placement, xy) for xy in (0, 1))
    if across.weights.any() or down.weights.any():
        rows, places = np.unique([down.low, down.high], return_inverse=True)
        needed, right = picture[rows], (across.weights * (across.low != across.high)).repeat(picture.shape[2])
        first, second = (needed.take(each, 1).reshape(len(rows), -1) for each in (across.low, across.high))
        wide = (first * (_ONE - right) + second * right) >> 4
        (above, below), lower = wide[places.reshape(2, -1)], down.weights[:, None]
        sums = (above * (_ONE - lower) >> 16) + (below * lower >> 16)
        pixels = (sums + 2 >> 2).astype(np.uint8).reshape(size[1], size[0], -1)
    else:
        pixels = picture[down.low].take(across.low, 1)
    pixels[~down.is_inside] = PAD_VALUE
    pixels[:, ~across.is_inside] = PAD_VALUE
    return pixels


class _Taps:
    """Along one axis: the two pixels that each result lies between, and the second's weight."""

    def __init__(self, length: int, count: int, placement: ImageTransform, xy: int) -> None:
        centres = (np.arange(count) + 0.5 - placement.offset[xy]) * (1 / placement.scale[xy])
        self.is_inside = (centres >= 0) & (centres <= length)
        low, share = np.divmod((centres - 0.5).clip(-1, length).astype(np.float32), 1)
        self.low, self.high = (np.clip(low.astype(int) + step, 0, length - 1) for step in (0, 1))
        self.weights = np.rint(share * _ONE).astype(np.int32)


def _smooth_crop(picture: np.ndarray, placement: ImageTransform, size: tuple[int, int]) -> np.ndarray:
    """Antialiased, as in torchvision, which classifiers are trained with."""
    corner = -np.array(placement.offset) / placement.scale
    far_corner = np.minimum(corner + np.array(size) / placement.scale, picture.shape[1::-1])
    box = (corner[0], corner[1], far_corner[0], far_corner[1])
    return np.asarray(Image.fromarray(picture).resize(size, Image.Resampling.BILINEAR, box))
