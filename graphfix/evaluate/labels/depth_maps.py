"""True depth: a .npy file or 16-bit PNG for each image. Zero means not measured."""

from pathlib import Path

import numpy as np

from graphfix.data.images import open_image
from graphfix.errors import GraphfixError

DEPTH_SUFFIXES = (".npy", ".png")


def read_depth(path: Path, units_per_metre: float | None) -> np.ndarray:
    try:
        if path.suffix.lower() == ".npy":
            stored = np.load(path).squeeze()
        else:
            with open_image(path) as image:
                stored = np.asarray(image)
    except (OSError, ValueError, EOFError) as error:
        raise GraphfixError(f"Cannot read the depth map {path}: {error}") from error
    if stored.ndim != 2 or stored.dtype.kind not in "iuf":
        raise GraphfixError(f"{path} is {stored.dtype} {list(stored.shape)}, not one depth for each pixel.")
    if units_per_metre is None and stored.dtype.kind != "f":
        raise GraphfixError(
            f"{path} holds whole numbers in an unknown unit. Pass --depth-scale 1000 for millimetres, or 256 for KITTI."
        )
    return stored / (units_per_metre or 1.0)
