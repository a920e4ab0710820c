"""Find, decode and resize image files."""

import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from graphfix.data import opencv_resize
from graphfix.data.inputs import InputSpec, image_tensor
from graphfix.data.preprocess import ImageTransform, Preprocess
from graphfix.errors import GraphfixError

# Pillow has no HEIF or JPEG XL decoder, but such photos are listed so that skipping them is reported.
_FORMATS = "avif bmp gif heic heif hif jfif jp2 jpeg jpg jxl pgm png pnm ppm tif tiff webp"
IMAGE_SUFFIXES = frozenset(f".{name}" for name in _FORMATS.split())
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
    """The tensor for a whole picture, as OpenCV and a division give it, and where the picture lies in it."""
    placement = preprocess.placement((picture.shape[1], picture.shape[0]), spec.size)
    if preprocess.fit == "crop":
        pixels = _smooth_crop(picture, placement, spec.size)
    else:
        pixels = opencv_resize.padded(picture, placement, spec.size, PAD_VALUE)
    return image_tensor(pixels, spec, preprocess, np.float64), placement


class ImageStore:
    """Decodes and resizes each of a run's images once, as far as its memory goes.

    Its rounding differs from that of `prepare`, and must stay: a stored checkpoint is named after these values.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths, self._pixels = paths, dict[object, np.ndarray]()

    def tensor(self, index: int, spec: InputSpec, preprocess: Preprocess) -> np.ndarray:
        if (pixels := self._pixels.get(key := (index, spec.size, preprocess.fit))) is None:
            picture = read_image(self.paths[index])
            placement = preprocess.placement((picture.shape[1], picture.shape[0]), spec.size)
            pixels = (_smooth_crop if preprocess.fit == "crop" else warp)(picture, placement, spec.size)
            if len(self._pixels) * pixels.nbytes < _STORED_BYTES:
                self._pixels[key] = pixels
        return image_tensor(pixels, spec, preprocess)


def warp(picture: np.ndarray, placement: ImageTransform, size: tuple[int, int]) -> np.ndarray:
    """Bilinear resampling with no antialiasing, as in OpenCV, which detectors are trained with."""
    values = picture
    inside = []
    for axis, xy in ((0, 1), (1, 0)):
        length = picture.shape[axis]
        centres = (np.arange(size[xy]) + 0.5 - placement.offset[xy]) / placement.scale[xy]
        inside.append((centres >= 0) & (centres <= length))
        position = np.clip(centres - 0.5, 0, length - 1)
        low = position.astype(int)
        weight = (position - low).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        high = values.take(np.minimum(low + 1, length - 1), axis) if weight.any() else None
        values = values.take(low, axis)
        if high is not None:
            values = values * (1 - weight) + high * weight
    pixels = values if values.dtype == np.uint8 else np.rint(values).astype(np.uint8)
    pixels[~inside[0]] = PAD_VALUE
    pixels[:, ~inside[1]] = PAD_VALUE
    return pixels


def _smooth_crop(picture: np.ndarray, placement: ImageTransform, size: tuple[int, int]) -> np.ndarray:
    """Antialiased, as in torchvision, which classifiers are trained with."""
    corner = -np.array(placement.offset) / placement.scale
    far_corner = np.minimum(corner + np.array(size) / placement.scale, picture.shape[1::-1])
    box = (corner[0], corner[1], far_corner[0], far_corner[1])
    return np.asarray(Image.fromarray(picture).resize(size, Image.Resampling.BILINEAR, box))
