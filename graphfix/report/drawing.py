"""Draws a prediction on its picture."""

import colorsys
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from graphfix.config.messages import printable
from graphfix.evaluate.confidence import probabilities
from graphfix.evaluate.maps import UNSEEN
from graphfix.evaluate.naming import text_of
from graphfix.evaluate.options import MIN_CONFIDENCE
from graphfix.evaluate.predictions import ClassMap, ClassScores, DepthMap, Objects, Picture, Prediction, TextLine

Colour = tuple[int, int, int]
MOST_CLASSES = 5
_HEAT = np.array([(12, 10, 50), (70, 30, 130), (190, 60, 110), (250, 150, 50), (255, 245, 180)])
_WHITE: Colour = (255, 255, 255)
_SMALLEST_SIDE = 320
"""A smaller picture is enlarged, so that its labels can be read."""
_LIMBS = (
    *((5, 6), (5, 7), (7, 9), (6, 8), (8, 10), (5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16)),
    *((0, 1), (0, 2), (1, 3), (2, 4)),
)
"""Between COCO's 17 joints."""


def colour_of(number: int) -> Colour:
    red, green, blue = (round(255 * each) for each in colorsys.hsv_to_rgb((0.42 + 0.618 * number) % 1, 0.55, 1))
    return red, green, blue


def class_name(names: Mapping[int, str], number: int) -> str:
    return names.get(number, f"class {number}")


def heat(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """RGB, from dark to bright. NaN is dark."""
    position = np.nan_to_num((values - low) / (high - low or 1)) * (len(_HEAT) - 1)
    return np.stack([np.interp(position, range(len(_HEAT)), each) for each in _HEAT.T], -1).round().astype(np.uint8)


def rgb_of(prediction: Picture) -> np.ndarray:
    levels = np.rint(np.nan_to_num(prediction.pixels)).clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(levels, (3, *levels.shape[1:])).transpose(1, 2, 0))


def tinted(picture: np.ndarray, prediction: Objects | ClassMap) -> np.ndarray:
    """With each mask, or each class but the first, in its colour."""
    if isinstance(prediction, ClassMap):
        colours = np.array(list(map(colour_of, range(UNSEEN + 1))), np.uint8)[prediction.classes]
        is_tinted = (prediction.classes > 0) & (prediction.classes != UNSEEN)
        return np.where(is_tinted[..., None], picture // 2 + colours // 2, picture)
    result = picture.copy()
    for at in reversed(range(len(prediction.scores)) if prediction.masks else ()):
        left, top, right, bottom = (mask := prediction.mask(at)).box
        tint = np.array(colour_of(int(prediction.classes[at])), np.uint8) // 2
        result[top:bottom, left:right][mask.pixels] = picture[top:bottom, left:right][mask.pixels] // 2 + tint
    return result


def drawn(picture: np.ndarray, prediction: Prediction, names: Mapping[int, str], title: str = "") -> np.ndarray:
    """Both are in the picture's own pixels."""
    captions = [(title, _WHITE)] if title else []
    match prediction:
        case Objects():
            picture = tinted(picture, prediction)
        case ClassMap(classes):
            picture, counts = tinted(picture, prediction), np.bincount(classes.ravel(), minlength=UNSEEN)[:UNSEEN]
            largest = [int(at) for at in np.argsort(-counts, kind="stable") if at and counts[at]][: 2 * MOST_CLASSES]
            captions += [(f"{class_name(names, at)} {counts[at] / classes.size:.1%}", colour_of(at)) for at in largest]
        case ClassScores():
            chances = probabilities(prediction)
            best = np.argsort(-chances, kind="stable")[:MOST_CLASSES].tolist()
            captions += [(f"{class_name(names, at)} {chances[at]:.2f}", colour_of(at)) for at in best]
        case DepthMap(values, kind):
            low, high = np.nanmin(values), np.nanmax(values)
            picture = heat(values, *((low, high) if kind == "inverse" else (high, low)))
            captions.append((f"bright is near; {low:.3g} to {high:.3g}{' m' if kind == 'metric' else ''}", _WHITE))
        case Picture():
            picture = rgb_of(prediction)
        case TextLine(classes, score):
            picture = np.pad(picture, ((max(picture.shape[0], 24) * len([*captions, ""]), 0), (0, 0), (0, 0)))
            text = text_of(prediction, names) if names else " ".join(map(str, classes))
            captions.append((f"{text} ({score:.2f})", _WHITE))
    pen = _Pen(picture)
    if isinstance(prediction, Objects):
        pen.objects(prediction, names)
    pen.captions(captions)
    return np.asarray(pen.image)


def side_by_side(pictures: Sequence[np.ndarray]) -> np.ndarray:
    height = max(len(each) for each in pictures)
    return np.concatenate([np.pad(each, ((0, height - len(each)), (0, 0), (0, 0))) for each in pictures], 1)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


class _Pen:
    def __init__(self, picture: np.ndarray) -> None:
        self._zoom = max(_SMALLEST_SIDE // max(picture.shape[:2]), 1)
        self.image = Image.fromarray(picture.repeat(self._zoom, 0).repeat(self._zoom, 1))
        self._draw, side = ImageDraw.Draw(self.image), max(self.image.size)
        self._width, self._font = max(round(side / 400), 1), _font(max(side // 50, 11))

    def objects(self, found: Objects, names: Mapping[int, str]) -> None:
        outlines = np.nan_to_num(found.outlines * self._zoom).clip(-1e5, 1e5)
        for at in reversed(range(len(outlines))):
            colour = colour_of(number := int(found.classes[at]))
            self._draw.line(np.vstack([outlines[at], outlines[at, :2]]).ravel().tolist(), colour, self._width, "curve")
            if found.keypoints is not None:
                self._keypoints(found.keypoints[at] * (self._zoom, self._zoom, 1), colour)
            left, top = outlines[at, outlines[at, :, 1].argmin()]
            self._label(f"{class_name(names, number)} {found.scores[at]:.2f}", colour, left, top, is_above=True)

    def _keypoints(self, points: np.ndarray, colour: Colour) -> None:
        is_shown, radius = points[:, 2] >= MIN_CONFIDENCE, 1.5 * self._width
        for limb in map(list, _LIMBS if len(points) == 17 else ()):
            if is_shown[limb].all():
                self._draw.line(points[limb, :2].ravel().tolist(), colour, self._width)
        for x, y, _ in points[is_shown]:
            self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), _WHITE)

    def captions(self, lines: Sequence[tuple[str, Colour]]) -> None:
        top = 0.0
        for text, colour in lines:
            top += self._label(text, colour, 0, top)

    def _label(self, text: str, colour: Colour, left: float, top: float, *, is_above: bool = False) -> float:
        """Its height."""
        text = printable(text[:200])
        width, height = (
            self._draw.textlength(text, self._font) + 4,
            self._draw.textbbox((0, 0), "Ag", self._font)[3] + 2,
        )
        left, top = max(min(left, self.image.width - width), 0), max(top - height * is_above, 0)
        self._draw.rectangle((left, top, left + width, top + height), colour)
        self._draw.text((left + 2, top), text, "black", self._font)
        return height
