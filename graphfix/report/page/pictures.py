"""Arrays as pictures that a page can hold."""

import base64
import io

import numpy as np
from PIL import Image

from graphfix.data.inputs import InputSpec
from graphfix.data.preprocess import Preprocess

_LARGEST_SIDE = 480
_COLOURS = np.array([(12, 10, 50), (70, 30, 130), (190, 60, 110), (250, 150, 50), (255, 245, 180)])


def input_picture(tensor: np.ndarray, spec: InputSpec, preprocess: Preprocess | None) -> str:
    """What the model saw. Where the preprocessing is unknown, the values are stretched from black to white."""
    values = (tensor[0].transpose(1, 2, 0) if spec.layout == "NCHW" else tensor[0]).astype(np.float32)
    if preprocess is None or tensor.dtype.kind != "f":
        values = _shares(values, values.min(), values.max()) * 255
    else:
        mean, std = (np.array(side[: spec.channels]) for side in (preprocess.mean, preprocess.std))
        values = (values * std + mean) / preprocess.scale
    values = values[..., ::-1] if preprocess and preprocess.bgr else values
    return _data_url(np.broadcast_to(values, (*values.shape[:2], 3)))


def heat_picture(values: np.ndarray, low: float, high: float) -> str:
    position = _shares(values, low, high) * (len(_COLOURS) - 1)
    return _data_url(np.stack([np.interp(position, range(len(_COLOURS)), channel) for channel in _COLOURS.T], -1))


def _shares(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (values - low) / (high - low or 1)


def _data_url(pixels: np.ndarray) -> str:
    image = Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8))
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    content = io.BytesIO()
    image.save(content, "WEBP", quality=80, method=0, lossless=max(image.size) <= 64)
    return "data:image/webp;base64," + base64.b64encode(content.getvalue()).decode()
