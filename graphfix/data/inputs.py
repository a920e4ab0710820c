"""A model's inputs, and which of them are images."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphfix.data.preprocess import Preprocess
from graphfix.errors import GraphfixError

Feeds = dict[str, np.ndarray]
MOST_IN_A_SETTING = 16
"""An input with no more values is taken for a size, a ratio or the like."""
LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


@dataclass(frozen=True)
class InputSpec:
    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def layout(self) -> Literal["NCHW", "NHWC"] | None:
        """The axis order of an image input with 1 or 3 channels; None for anything else."""
        if len(self.shape) != 4 or self.dtype == "bool":
            return None
        if self.shape[1] in (1, 3) and min(self.shape[2:]) > 1 and self.shape[3] != 3:
            return "NCHW"
        if self.shape[3] in (1, 3) and min(self.shape[1:3]) > 1:
            return "NCHW" if self.shape[1] == 3 else "NHWC"
        return None

    @property
    def channels(self) -> int:
        return self.shape[3 if self.layout == "NHWC" else 1]

    @property
    def size(self) -> tuple[int, int]:
        """An image input's (width, height)."""
        height, width = self.shape[1:3] if self.layout == "NHWC" else self.shape[2:]
        return width, height

    def describe(self) -> str:
        return f"{self.name!r} ({self.dtype} {list(self.shape)})"


def image_tensor(
    pixels: np.ndarray, spec: InputSpec, preprocess: Preprocess, precision: type[np.floating] = np.float32
) -> np.ndarray:
    """Turn [height, width, 3] RGB pixels (0-255) of the input's size into the tensor it takes."""
    if spec.channels == 1:
        if len(set(preprocess.mean)) > 1 or len(set(preprocess.std)) > 1:
            raise GraphfixError(f"Input {spec.describe()} has one channel: give one --mean and one --std.")
        pixels = np.rint(pixels @ LUMA).astype(np.uint8)
    elif preprocess.bgr:
        pixels = pixels[..., ::-1]
    planes = [table.take(pixels[..., at]) for at, table in enumerate(_level_tables(spec, preprocess, precision))]
    values = np.stack(planes, 0 if spec.layout == "NCHW" else -1)[None]
    return values if spec.shape[0] == 1 else values.repeat(spec.shape[0], 0)


def pixels_of(tensor: np.ndarray, spec: InputSpec, preprocess: Preprocess | None) -> np.ndarray:
    """[channels, height, width] from 0 to 255. Where the preprocessing is unknown, they go from black to white."""
    values = (tensor[0] if spec.layout == "NCHW" else tensor[0].transpose(2, 0, 1)).astype(np.float32)
    if preprocess is None or tensor.dtype.kind != "f":
        return (values - values.min()) * (255 / (float(np.ptp(values)) or 1))
    mean, std = (np.array(side[: spec.channels])[:, None, None] for side in (preprocess.mean, preprocess.std))
    return (values * std + mean) / preprocess.scale


def _level_tables(spec: InputSpec, preprocess: Preprocess, precision: type[np.floating]) -> np.ndarray:
    """For each channel, what its 256 levels become."""
    values: np.ndarray = np.tile(np.arange(256, dtype=precision), (spec.channels, 1))
    dtype = np.dtype(spec.dtype)
    is_integer = dtype.kind in "iu"
    if not (is_integer and preprocess.has_default_scaling):
        mean, std = (np.array(v[: spec.channels], precision)[:, None] for v in (preprocess.mean, preprocess.std))
        values = (values * precision(preprocess.scale) - mean) / std
    elif dtype == np.int8:
        values = values - 128
    if is_integer:
        values = np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)
