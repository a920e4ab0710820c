"""Frames and tensors, as the words and the bytes of a request."""

from collections.abc import Iterable, Sequence

import numpy as np

from graphfix.board.protocol import counted
from graphfix.data.colours import Colours

Input = tuple[list[object], bytes]
_RGB, _NV12 = 0, 3


def rgb_frame(picture: np.ndarray, region: Sequence[float] = ()) -> Input:
    return ["frame", _RGB, picture.shape[1], picture.shape[0], 0, 0, *counted(region)], picture.tobytes()


def nv12_frame(picture: np.ndarray, colours: Colours) -> Input:
    """Its sides must be even."""
    to_yuv = np.linalg.inv(colours.to_rgb)[:3].astype(np.float32)
    yuv = np.rint(picture @ to_yuv[:, :3].T + to_yuv[:, 3]).clip(0, 255).astype(np.uint8)
    matrix, levels = int(colours.matrix == "bt709"), int(colours.range == "full")
    words = ["frame", _NV12, picture.shape[1], picture.shape[0], matrix, levels, 0]
    return words, yuv[..., 0].tobytes() + yuv[::2, ::2, 1:].tobytes()


def tensors(arrays: Iterable[np.ndarray]) -> Input:
    return ["tensors"], b"".join(each.tobytes() for each in arrays)
