"""Camera frames, and the pictures that they stand for, without any graphfix code."""

import numpy as np
from PIL import Image

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CHROMA_FACTORS = {"bt601": (1.402, -0.344136, -0.714136, 1.772), "bt709": (1.5748, -0.187324, -0.468124, 1.8556)}


def smooth_picture(width, height, seed):
    """Its colours are mild, so that YUV holds them without clipping."""
    coarse = np.random.default_rng(seed).integers(60, 196, (1 + height // 3, 1 + width // 3, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR))


def with_gaps(plane):
    wide = np.full((len(plane), plane[0].size + 5), 255, np.uint8)
    wide[:, :-5] = plane.reshape(len(plane), -1)
    return wide[:, :-5].reshape(plane.shape)


def yuv_matrix(matrix, levels):
    """To RGB, from YUV less the second result. The numbers are the standards' own."""
    red_v, green_u, green_v, blue_u = CHROMA_FACTORS[matrix]
    to_rgb = np.array([[1, 0, red_v], [1, green_u, green_v], [1, blue_u, 0]])
    return (to_rgb, (0, 128, 128)) if levels == "full" else (to_rgb * 255 / (219, 224, 224), (16, 128, 128))


def as_yuv(picture, colours):
    to_rgb, black = yuv_matrix(*colours)
    return np.rint(picture @ np.linalg.inv(to_rgb).T + black).clip(0, 255).astype(np.uint8)


def yuv_frame(yuv, kind, colours):
    """The picture that the frame stands for, and the arguments of `Model.frame`."""
    (height, width), rows = yuv.shape[:2], 2 if kind.startswith("nv") else 1
    luma, chroma = yuv[..., 0], yuv[::rows, ::2, 1:]
    to_rgb, black = yuv_matrix(*colours)
    spread = np.dstack([luma.clip(black[0]), chroma.repeat(rows, 0).repeat(2, 1)[:height, :width]])
    shown = np.rint((spread - black) @ to_rgb.T).clip(0, 255).astype(np.uint8)
    frame = {"kind": kind, "colours": colours, "width": width}
    if rows == 2:
        second = chroma if kind == "nv12" else chroma[..., ::-1]
        return shown, frame | {"pixels": with_gaps(luma), "chroma": with_gaps(second)}
    pairs = [np.pad(luma, ((0, 0), (0, width % 2))), chroma.reshape(height, -1)]
    return shown, frame | {"pixels": with_gaps(np.dstack(pairs if kind == "yuyv" else pairs[::-1]))}
