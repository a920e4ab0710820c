"""Other views of a sample: the same scene, mirrored, or smaller and moved, which a model sees as new pixels."""

import numpy as np

from graphfix.data.inputs import InputSpec
from graphfix.data.preprocess import ImageTransform

_ZOOMS = (0.85, 0.95)


def random_placement(size: tuple[int, int], rng: np.random.Generator) -> ImageTransform:
    """One that keeps the whole picture in sight."""
    zoom = float(rng.uniform(*_ZOOMS))
    left, top = (float(rng.uniform(0, side * (1 - zoom))) for side in size)
    return ImageTransform((zoom, zoom), (left, top))


def mirrored(tensor: np.ndarray, spec: InputSpec) -> np.ndarray:
    return np.ascontiguousarray(np.flip(tensor, 2 if spec.layout == "NHWC" else 3))


def viewed(tensor: np.ndarray, spec: InputSpec, placement: ImageTransform) -> np.ndarray:
    """Bilinear, with the edges repeated."""
    values = tensor.astype(np.float32)
    for axis, xy in zip((1, 2) if spec.layout == "NHWC" else (2, 3), (1, 0), strict=True):
        length = tensor.shape[axis]
        position = ((np.arange(length) + 0.5 - placement.offset[xy]) / placement.scale[xy] - 0.5).clip(0, length - 1)
        low = position.astype(int)
        weight = (position - low).astype(np.float32).reshape(-1, *[1] * (3 - axis))
        values = values.take(low, axis) * (1 - weight) + values.take(np.minimum(low + 1, length - 1), axis) * weight
    return (values if tensor.dtype.kind == "f" else np.rint(values)).astype(tensor.dtype)
