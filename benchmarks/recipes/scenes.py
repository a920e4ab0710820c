"""Cluttered scenes with small five-pointed stars, among other shapes of their size and colours."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

NAME = "star"
SMALLEST, LARGEST = 12, 40
"""The diameters of the shapes, in pixels."""
_FINER, _PIXELS_A_SHAPE, _PIXELS_A_PATCH, _STAR_SHARE = 2, 3000, 900, 0.3
_STAR = [1, 0.42] * 5
_OTHERS = ([1] * 3, [1] * 4, [1] * 5, [1] * 16, [1, 0.35] * 3, [1, 0.4] * 4, [1, 0.7] * 8)
"""The distance of each corner from the centre: polygons, a disc, and stars of 3, 4 and 8 points."""


def draw_scene(rng: np.random.Generator, side: int, crowding: float = 1) -> tuple[bytes, np.ndarray]:
    """A JPEG file, and the left, top, right and bottom of each star."""
    wash = rng.integers(0, 256, (side // 64 + 2, side // 64 + 2, 3), np.uint8)
    image = Image.fromarray(wash).resize((_FINER * side,) * 2, Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)
    for _ in range(side**2 // _PIXELS_A_PATCH):
        corners = _FINER * (rng.uniform(0, side, 2) + rng.normal(0, 2 ** rng.uniform(2, 5.5), (rng.integers(3, 6), 2)))
        colour = tuple(rng.integers(0, 256, 3).tolist())
        if rng.random() < 0.4:
            pen.line(corners.ravel().tolist(), colour, int(rng.integers(1, 6)))
        else:
            pen.polygon(corners.ravel().tolist(), colour)
    under, taken, stars = np.asarray(image), np.zeros((0, 3)), []
    for _ in range(int(crowding * side**2 / _PIXELS_A_SHAPE)):
        radius = SMALLEST / 2 * (LARGEST / SMALLEST) ** rng.random()
        centre = rng.uniform(radius, side - radius, 2)
        if (np.hypot(*(taken[:, :2] - centre).T) < taken[:, 2] + radius).any():
            continue
        taken = np.vstack([taken, [*centre, radius]])
        reach = _STAR if rng.random() < _STAR_SHARE else _OTHERS[rng.integers(len(_OTHERS))]
        angles = 2 * np.pi * (rng.random() + np.arange(len(reach)) / len(reach))
        corners = centre + radius * (np.array([np.cos(angles), np.sin(angles)]) * reach).T
        ground = under[tuple((_FINER * centre[::-1]).astype(int))]
        pen.polygon((_FINER * corners - 0.5).ravel().tolist(), _colour_unlike(ground, rng))
        stars += [[*corners.min(0), *corners.max(0)]] * (reach is _STAR)
    image.reduce(_FINER).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue(), np.array(stars, np.float32).reshape(-1, 4)


def _colour_unlike(ground: np.ndarray, rng: np.random.Generator) -> tuple[int, ...]:
    while np.abs((colour := rng.integers(0, 256, 3)) - ground).mean() < 60:
        pass
    return tuple(colour.tolist())


def write_labelled(root: Path, count: int, seed: int, side: int) -> None:
    """With YOLO's text labels."""
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for index in range(count):
        jpeg, boxes = draw_scene(np.random.default_rng([seed, index]), side)
        rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / side
        (root / f"images/{index:04}.jpg").write_bytes(jpeg)
        (root / f"labels/{index:04}.txt").write_text(
            "".join("0 {:.5f} {:.5f} {:.5f} {:.5f}\n".format(*x) for x in rows)
        )
    (root / "names.txt").write_text(NAME + "\n")
