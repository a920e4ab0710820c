"""The outputs of the source model and of the build, side by side, in the form that best shows them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from graphfix.data.inputs import Feeds, InputSpec
from graphfix.data.preprocess import Preprocess
from graphfix.evaluate.decoders import named_decoder
from graphfix.evaluate.labels.names import names_in_metadata
from graphfix.evaluate.predictions import ClassScores, Joints, ModelInfo, Objects, Prediction, channels_first
from graphfix.evaluate.task import Task
from graphfix.evaluate.without_labels import MIN_CONFIDENCE
from graphfix.report.model import CheckedSample
from graphfix.report.page.charts import Axis
from graphfix.report.page.pictures import heat_picture, input_picture

SHOWN = 3
_MOST_OBJECTS, _MOST_CLASSES, _MOST_OUTPUTS, _MOST_POINTS = 20, 5, 3, 400


@dataclass(frozen=True)
class Mark:
    """One detected object or pose, in the pixels of the model's input."""

    label: str
    kind: int
    box: list[float] | None
    points: list[list[float]]


@dataclass(frozen=True)
class Overlay:
    source: list[Mark]
    build: list[Mark]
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
    limits: tuple[float, float]
    channels: int
    view: Literal["maps"] = "maps"


@dataclass(frozen=True)
class Scatter:
    output: str
    points: list[tuple[float, float]]
    axis: Axis
    view: Literal["scatter"] = "scatter"


View = Overlay | Ranking | Maps | Scatter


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


def findings(
    outputs: Sequence[CheckedSample],
    image: InputSpec | None,
    metadata: Mapping[str, str],
    task: Task,
    *,
    is_partial: bool,
) -> tuple[Sequence[View | None], str]:
    """A view of each sample whose outputs decode to boxes, joints or classes, and a note for the page."""
    if is_partial:
        note = "These are the tensors before the model's selections and custom operators, where the check stops."
    elif image is None:
        note = "The model has no image input, so its outputs are shown raw."
    elif task.decoder is None:
        note = f"The outputs are shown raw. {task.reason}"
    else:
        try:
            return _decode(
                outputs, task.decoder, ModelInfo(image.size, metadata, task.anchors, task.xy_scale, image.shape[0])
            )
        except Exception as error:  # A user's decoder can raise anything, and a picture is not worth a build.
            note = f"The outputs are shown raw. {error}"
    return [None] * len(outputs), note


def previews(
    inputs: Sequence[Feeds],
    found: tuple[Sequence[View | None], str],
    outputs: Callable[[], Sequence[CheckedSample]],
    image: InputSpec | None,
    preprocess: Preprocess | None,
) -> Previews:
    samples = []
    for at, (feeds, view) in enumerate(zip(inputs, found[0], strict=True)):
        picture = input_picture(feeds[image.name], image, preprocess) if image else None
        if views := [view] if view else _raw_views(outputs()[at], image, 1 if at else _MOST_OUTPUTS):
            samples.append(Preview(picture, views))
    return Previews(samples, image.size if image else (1, 1), found[1])


def _decode(examples: Sequence[CheckedSample], decoder: str, model: ModelInfo) -> tuple[list[View | None], str]:
    names = names_in_metadata(model.metadata)
    views: list[View | None] = []
    for example in examples:
        sides = ([_finite(side[name]) for name in example.source] for side in (example.source, example.build))
        source, built = (named_decoder(decoder)(outputs, model) for outputs in sides)
        if isinstance(source, ClassScores) and isinstance(built, ClassScores):
            views.append(_ranking(source.scores, built.scores, names))
        else:
            is_drawn = isinstance(source, Objects | Joints)
            views.append(Overlay(_marks(source, names), _marks(built, names)) if is_drawn else None)
    shown = f", at a confidence of {MIN_CONFIDENCE} or more" if isinstance(views[0], Overlay) else ""
    return views, f"Read with the {decoder} decoder{shown}."


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.array(values, np.float32, ndmin=1), posinf=0, neginf=0)


def _marks(prediction: Prediction, names: dict[int, str]) -> list[Mark]:
    if isinstance(prediction, Joints):
        return [Mark("", 0, None, _confident(prediction.keypoints))]
    assert isinstance(prediction, Objects)
    marks = []
    for at in np.argsort(-prediction.scores, kind="stable")[:_MOST_OBJECTS]:
        if prediction.scores[at] >= MIN_CONFIDENCE:
            kind = int(prediction.classes[at])
            points = [] if prediction.keypoints is None else _confident(prediction.keypoints[at])
            label = f"{names.get(kind, f'class {kind}')} {prediction.scores[at]:.2f}"
            marks.append(Mark(label, kind, prediction.boxes[at].tolist(), points))
    return marks


def _confident(keypoints: np.ndarray) -> list[list[float]]:
    return keypoints[keypoints[:, 2] >= MIN_CONFIDENCE, :2].tolist()


def _ranking(source: np.ndarray, build: np.ndarray, names: dict[int, str]) -> Ranking:
    best = np.argsort(-source, kind="stable")[:_MOST_CLASSES].tolist()
    shown = dict.fromkeys([*best, int(build.argmax())])
    rows = [(names.get(at, f"class {at}"), float(source[at]), float(build[at])) for at in shown]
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
    pictures = {"Source": heat_picture(before, low, high), "Build": heat_picture(after, low, high)}
    pictures["Difference"] = heat_picture(np.abs(before - after), 0, high - low)
    return Maps(name, pictures, (low, high), len(source))


def _scatter(name: str, source: np.ndarray, build: np.ndarray) -> Scatter:
    """Points are taken evenly by rank, so that the largest values are always among them."""
    order = np.argsort(source, axis=None, kind="stable")
    chosen = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_POINTS)).astype(int)]
    pairs = np.stack([source.ravel()[chosen], build.ravel()[chosen]], 1)
    axis = Axis(float(pairs.min()), float(pairs.max()), 4, 156)
    return Scatter(name, [(axis(across), round(160 - axis(up), 1)) for across, up in pairs.tolist()], axis)
