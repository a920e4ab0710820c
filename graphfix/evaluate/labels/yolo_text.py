"""YOLO text labels: a file for each image, and a line for each object, in fractions of the image."""

import re
from pathlib import Path

import numpy as np

from graphfix.data.text_files import read_text
from graphfix.errors import GraphfixError
from graphfix.evaluate.labels.dataset import TrueObject, Wanted, finite, whole

# Labelling tools let a box stray a little past the edge. Beyond this, the numbers are pixels.
MAX_FRACTION = 1.5


def read_yolo_objects(path: Path, wanted: Wanted) -> list[TrueObject]:
    objects = []
    lines = [line.partition("#")[0].strip() for line in read_text(path).splitlines()]
    seen = set()
    for number, line in enumerate(lines, 1):
        if not (words := _words(line)):
            continue
        try:
            label, values = whole(words[0]), finite(words[1:])
            parsed = _true_object(label, values, wanted)
        except ValueError as error:
            raise GraphfixError(f"{path}, line {number} ({line[:60]!r}): {error}.") from error
        # A repeated line is one object, as it is in training.
        if (key := (label, values.tobytes())) not in seen:
            seen.add(key)
            objects.append(parsed)
    return objects


def _words(line: str) -> list[str]:
    words = re.split(r"[\s;]+", line)
    has_decimal_commas = len(words) >= 5 and "." not in line and not any(w.endswith(",") for w in words)
    return re.findall(r"[^\s;,]+", line.replace(",", ".") if has_decimal_commas else line)


def _true_object(label: int, values: np.ndarray, wanted: Wanted) -> TrueObject:
    extra, joints = values[4:], wanted.joints
    keypoints, outlines = None, []
    if label < 0:
        raise ValueError("class numbers start at 0")
    if joints:
        if len(extra) not in (2 * joints, 3 * joints):
            raise ValueError(f"expected a class, a box and the model's {joints} keypoints")
        keypoints = extra.reshape(joints, -1)
        if keypoints.shape[1] == 2:
            keypoints = np.column_stack([keypoints, (keypoints > 0).any(1)])
    has_visibility = len(extra) % 3 == 0 and bool(np.isin(extra[2::3], (0, 1, 2)).all())
    if wanted.has_shapes and len(values) % 2 == 0:  # A polygon's points may well lie on the picture's edges.
        has_visibility = not len(extra)
    if len(values) >= 4 and (joints or has_visibility):
        placed, centre, sides = values[:4], values[:2], values[2:4]
        box = np.concatenate([centre - sides / 2, centre + sides / 2])
    elif len(values) >= 6 and len(values) % 2 == 0:
        placed = outline = values.reshape(-1, 2)
        box = np.concatenate([outline.min(0), outline.max(0)])
        outlines = [outline] if wanted.has_shapes else []
        if wanted.task == "oriented" and len(outline) != 4:
            raise ValueError("an oriented box is a class and its four corners")
    else:
        raise ValueError("expected class, centre x, centre y, width, height; or a class and a polygon")
    if np.abs(placed).max() > MAX_FRACTION or (box[2:] < box[:2]).any():
        raise ValueError("positions and sizes must be fractions of the image, from 0 to 1")
    return TrueObject(label, box, keypoints=keypoints, outlines=outlines)
