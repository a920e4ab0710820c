"""Arrays as pictures that a page can hold."""

import base64
import io

import numpy as np
from PIL import Image

from graphfix.data.inputs import InputSpec, pixels_of
from graphfix.data.preprocess import Preprocess
from graphfix.evaluate.predictions import Picture
from graphfix.report.drawing import rgb_of

_LARGEST_SIDE = 480


def rgb_input(tensor: np.ndarray, spec: InputSpec, preprocess: Preprocess | None) -> np.ndarray:
    """What the model saw."""
    values = pixels_of(tensor, spec, preprocess)
    return rgb_of(Picture(values[::-1] if preprocess and preprocess.bgr else values))


def data_url(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    content = io.BytesIO()
    image.save(content, "WEBP", quality=80, method=0, lossless=max(image.size) <= 64)
    return "data:image/webp;base64," + base64.b64encode(content.getvalue()).decode()
