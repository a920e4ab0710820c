"""Generate pictures of circles, squares and triangles, with their boxes.

Run it to rewrite the calibration and validation folders: python models/draw_shapes.py
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

NAMES = ("circle", "square", "triangle")
SIZE = 128
# Separate random streams keep the three sets disjoint.
TRAIN_SEED, CALIB_SEED, VAL_SEED = 0, 1, 2

Box = tuple[int, int, int, int, int]  # class, left, top, right, bottom


def draw_scene(rng: np.random.Generator) -> tuple[Image.Image, list[Box]]:
    """One to four shapes that do not touch, on a smooth background."""
    ground = rng.uniform(40, 215, 3)
    blotches = np.clip(ground + rng.normal(0, 18, (4, 4, 3)), 0, 255).astype(np.uint8)
    image = Image.fromarray(blotches).resize((SIZE, SIZE), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    boxes: list[Box] = []
    for _ in range(rng.integers(2, 5)):
        side = int(rng.integers(18, 56))
        left, top = rng.integers(0, SIZE - side, 2).tolist()
        right, bottom = left + side, top + side
        if any(left <= b[3] and b[1] <= right and top <= b[4] and b[2] <= bottom for b in boxes):
            continue
        kind = int(rng.integers(len(NAMES)))
        colour = _colour_unlike(ground, rng)
        if NAMES[kind] == "circle":
            pen.ellipse((left, top, right - 1, bottom - 1), colour)
        elif NAMES[kind] == "square":
            pen.rectangle((left, top, right - 1, bottom - 1), colour)
        else:
            pen.polygon([(left, bottom - 1), (right - 1, bottom - 1), (left + side // 2, top)], colour)
        boxes.append((kind, left, top, right, bottom))
    return image, boxes


def _colour_unlike(ground: np.ndarray, rng: np.random.Generator) -> tuple[int, ...]:
    while True:
        colour = rng.integers(0, 256, 3)
        if np.abs(colour - ground).mean() > 60:
            return tuple(colour.tolist())


def _yolo_line(box: Box) -> str:
    kind, left, top, right, bottom = box
    numbers = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
    return " ".join([str(kind), *(f"{number / SIZE:.5f}" for number in numbers)]) + "\n"


def write_labelled(root: Path, count: int, seed: int) -> None:
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    for index in range(count):
        image, boxes = draw_scene(rng)
        image.save(root / f"images/{index:02}.jpg", quality=85, optimize=True)
        (root / f"labels/{index:02}.txt").write_text("".join(map(_yolo_line, boxes)))
    (root / "names.txt").write_text("\n".join(NAMES) + "\n")


def write_folders(root: Path) -> None:
    (root / "calib").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(CALIB_SEED)
    for index in range(48):
        draw_scene(rng)[0].save(root / f"calib/{index:02}.jpg", quality=85, optimize=True)
    write_labelled(root / "val", 40, VAL_SEED)


if __name__ == "__main__":
    write_folders(Path(__file__).parent / "shapes")
