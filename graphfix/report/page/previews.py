"""The outputs of the source model and of the build, side by side, in the form that best shows them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, cast

import numpy as np

from graphfix.data.inputs import Feeds, InputSpec
from graphfix.data.preprocess import AS_IT_IS, Preprocess
from graphfix.evaluate.maps import channels_first
from graphfix.evaluate.naming import text_of
from graphfix.evaluate.options import MIN_CONFIDENCE
from graphfix.evaluate.predictions import (
    ClassMap,
    ClassScores,
    DepthMap,
    Joints,
    Objects,
    Picture,
    Prediction,
    TextLine,
    in_picture,
)
from graphfix.report.drawing import class_name, colour_of, heat, rgb_of, tinted
from graphfix.report.model import CheckedSample
from graphfix.report.page.charts import Axis
from graphfix.report.page.pictures import data_url, rgb_input

SHOWN = 3
_SEEN_LEVELS = 16
_MOST_OBJECTS, _MOST_CLASSES, _MOST_OUTPUTS, _MOST_POINTS = 20, 5, 3, 400


@dataclass(frozen=True)
class Mark:
    """One detected object or pose, in the pixels of the model's input."""

    label: str
    colour: str
    box: list[float] | None
    points: list[list[float]]
    degrees: float = 0.0


@dataclass(frozen=True)
class Overlay:
    source: list[Mark]
    build: list[Mark]
    tinted: Sequence[str | None] = (None, None)
    """The picture with each side's masks."""
    view: Literal["overlay"] = "overlay"


@dataclass(frozen=True)
class Ranking:
    rows: list[tuple[str, float, float]]
    """A class, and its score in the source and in the build."""
    same_winner: bool
    view: Literal["ranking"] = "ranking"


@dataclass(frozen=True)
class Maps:
    output: str
    pictures: dict[str, str]
    legend: str
    view: Literal["maps"] = "maps"


@dataclass(frozen=True)
class Line:
    rows: list[tuple[str, str, float]]
    """Each side's name, text and score."""
    view: Literal["line"] = "line"


@dataclass(frozen=True)
class Scatter:
    output: str
    points: list[tuple[float, float]]
    axis: Axis
    view: Literal["scatter"] = "scatter"


View = Overlay | Ranking | Maps | Line | Scatter


@dataclass(frozen=True)
class Preview:
    picture: str | None
    views: Sequence[View]


@dataclass(frozen=True)
class Previews:
    samples: list[Preview] = field(default_factory=list)
    size: tuple[int, int] = (1, 1)
    note: str = ""
    """How the outputs were read, or why they are shown raw."""


def samples_to_show(responses: Sequence[bool], disagreements: Sequence[float]) -> list[int]:
    """The one where the two differ most, and then the first in which the source finds something."""
    worst = int(np.argmax(disagreements))
    return [worst, *sorted((at for at in range(len(responses)) if at != worst), key=lambda at: not responses[at])][
        :SHOWN
    ]


def decoded_previews(
    pictures: Sequence[np.ndarray], views: Sequence[View], decoder: str, *, starts_with_the_worst: bool
) -> Previews:
    shown = f", at a confidence of {MIN_CONFIDENCE} or more" if isinstance(views[0], Overlay) else ""
    worst = " The first is the one on which the two differ most." if starts_with_the_worst else ""
    samples = [Preview(data_url(picture), [view]) for picture, view in zip(pictures, views, strict=True)]
    return Previews(
        samples, (pictures[0].shape[1], pictures[0].shape[0]), f"Read with the {decoder} decoder{shown}.{worst}"
    )


def raw_previews(
    inputs: Sequence[Feeds],
    outputs: Sequence[CheckedSample],
    image: InputSpec | None,
    preprocess: Preprocess | None,
    note: str,
) -> Previews:
    samples = []
    for at, (feeds, example) in enumerate(zip(inputs, outputs, strict=True)):
        if views := _raw_views(example, image, 1 if at else _MOST_OUTPUTS):
            samples.append(Preview(data_url(rgb_input(feeds[image.name], image, preprocess)) if image else None, views))
    return Previews(samples, image.size if image else (1, 1), note)


def view_of(source: Prediction, build: Prediction, picture: np.ndarray, names: Mapping[int, str]) -> View:
    """All are in the pixels of the model's input."""
    size = picture.shape[1], picture.shape[0]
    match source, build:
        case ClassScores(), ClassScores():
            return _ranking(source.scores, build.scores, names)
        case DepthMap(), DepthMap():
            return _maps("", source.values[None], build.values[None])
        case TextLine(), TextLine():
            lines = {"Source": source, "Build": build}.items()
            return Line([(k, text_of(v, names) if names else str(list(v.classes)), v.score) for k, v in lines])
        case Picture(), Picture():
            errors = np.abs(source.pixels - build.pixels).max(0)
            sides = rgb_of(source), rgb_of(build), heat(errors, 0, _SEEN_LEVELS)
            return _three(sides, f"In the difference, bright is {_SEEN_LEVELS} levels of 255.")
        case ClassMap(), ClassMap():
            ours, theirs = (cast(ClassMap, in_picture(each, AS_IT_IS, size, size)) for each in (source, build))
            differs = ours.classes != theirs.classes
            found = ", ".join(class_name(names, int(at)) for at in np.unique(ours.classes)[:_MOST_OBJECTS] if at)
            sides = tinted(picture, ours), tinted(picture, theirs), heat(1.0 * differs, 0, 1)
            return _three(
                sides,
                f"Tinted: {found or 'nothing'}. The class of {differs.mean():.1%} of the pixels differs.",
            )
    layers = [data_url(tinted(picture, x)) if isinstance(x, Objects) and x.masks else None for x in (source, build)]
    return Overlay(_marks(source, names), _marks(build, names), layers)


def _three(sides: Sequence[np.ndarray], legend: str, output: str = "") -> Maps:
    return Maps(output, dict(zip(("Source", "Build", "Difference"), map(data_url, sides), strict=True)), legend)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.array(values, np.float32, ndmin=1), posinf=0, neginf=0)


def _marks(prediction: Prediction, names: Mapping[int, str]) -> list[Mark]:
    if isinstance(prediction, Joints):
        return [Mark("", _colour(0), None, _confident(prediction.keypoints))]
    assert isinstance(prediction, Objects)
    marks = []
    for at in np.argsort(-prediction.scores, kind="stable")[:_MOST_OBJECTS]:
        if prediction.scores[at] >= MIN_CONFIDENCE:
            kind = int(prediction.classes[at])
            points = [] if prediction.keypoints is None else _confident(prediction.keypoints[at])
            label = f"{class_name(names, kind)} {prediction.scores[at]:.2f}"
            degrees = 0.0 if prediction.angles is None else float(np.degrees(prediction.angles[at]))
            marks.append(Mark(label, _colour(kind), prediction.boxes[at].tolist(), points, degrees))
    return marks


def _colour(number: int) -> str:
    return f"#{bytes(colour_of(number)).hex()}"


def _confident(keypoints: np.ndarray) -> list[list[float]]:
    return keypoints[keypoints[:, 2] >= MIN_CONFIDENCE, :2].tolist()


def _ranking(source: np.ndarray, build: np.ndarray, names: Mapping[int, str]) -> Ranking:
    best = np.argsort(-source, kind="stable")[:_MOST_CLASSES].tolist()
    shown = dict.fromkeys([*best, int(build.argmax())])
    rows = [(class_name(names, at), float(source[at]), float(build[at])) for at in shown]
    return Ranking(rows, best[0] == int(build.argmax()))


def _raw_views(example: CheckedSample, image: InputSpec | None, most: int) -> list[View]:
    views: list[View] = []
    for name in [name for name in example.source if name in example.build]:
        wanted, got = np.asarray(example.source[name]), np.asarray(example.build[name])
        if len(views) < most and wanted.shape == got.shape and wanted.size and wanted.dtype.kind in "fiub":
            source, built = _finite(wanted), _finite(got)
            maps = [_as_maps(values, image.size) for values in (source, built)] if image else []
            views.append(_maps(name, *maps) if maps and maps[0].size else _scatter(name, source, built))
    return views


def _as_maps(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """[channels, height, width] if the output is shaped like the input image, and otherwise empty."""
    if values.ndim in (3, 4):
        maps = channels_first(values, size) if values.ndim == 4 else values[:1]
        if min(maps.shape[1:]) > 1 and 0.7 < maps.shape[1] * size[0] / (maps.shape[2] * size[1]) < 1.4:
            return maps
    return np.empty(0)


def _maps(name: str, source: np.ndarray, build: np.ndarray) -> Maps:
    before, after = source.max(0), build.max(0)
    low, high = float(before.min()), float(before.max())
    sides = heat(before, low, high), heat(after, low, high), heat(np.abs(before - after), 0, high - low)
    which = f", the largest of {len(source)} channels" if len(source) > 1 else "" if name else "Depth"
    return _three(sides, f"{which}: dark is {low:.3g}, bright is {high:.3g}. The difference has the same span.", name)


def _scatter(name: str, source: np.ndarray, build: np.ndarray) -> Scatter:
    """Points are taken evenly by rank, so that the largest values are always among them."""
    order = np.argsort(source, axis=None, kind="stable")
    chosen = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_POINTS)).astype(int)]
    pairs = np.stack([source.ravel()[chosen], build.ravel()[chosen]], 1)
    axis = Axis(float(pairs.min()), float(pairs.max()), 4, 156)
    return Scatter(name, [(axis(across), round(160 - axis(up), 1)) for across, up in pairs.tolist()], axis)
