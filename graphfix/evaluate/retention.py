"""Estimates, with no labels, the share of its source's score that a build keeps.

Scored against its own predictions the source is perfect, so every small difference would count against the build,
though real labels would favour either as often. So the labels here are the source's predictions on another view of
each sample. The source misses those too, and the ratio of the two scores is what is kept.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from graphfix.data.images import read_image, warp
from graphfix.data.inputs import Feeds
from graphfix.data.preprocess import AS_IT_IS, ImageTransform
from graphfix.data.views import random_placement, viewed
from graphfix.evaluate.confidence import probabilities, responds
from graphfix.evaluate.disagreement import disagreement
from graphfix.evaluate.naming import spaces_of
from graphfix.evaluate.predictions import (
    OBJECT_TASKS,
    ClassMap,
    ClassScores,
    Joints,
    Objects,
    Picture,
    Prediction,
    TextLine,
    in_picture,
    joint_count,
)
from graphfix.evaluate.predictor import Predictor
from graphfix.evaluate.tallies import Tally, tally_for
from graphfix.evaluate.without_labels import as_answer, as_truth, comparable
from graphfix.ir.cores import aside

_MOST_VIEWS = 3
_RESAMPLINGS = 200
_FEWEST_OBJECTS = 10
_STRAY = 0.25
"""The share of samples that may make a model respond by chance: some photos do hold a word."""
_TELLING_MARGIN = 0.1
_THEIR_OWN_LABELS = ("depth", "text")
"""The first's metric forgives small differences as it is. The second counts a line by how sure the source is."""
_METRICS = {
    **{"detection": "box AP", "keypoints": "keypoint AP", "instances": "mask AP", "oriented": "oriented AP"},
    **{
        "classification": "top-1 accuracy",
        "depth": "delta1",
        "semantic": "mIoU",
        "image": "PSNR",
        "text": "lines right",
    },
}


@dataclass(frozen=True)
class Retention:
    metric: str
    share: float
    margin: float
    """Half the width of a 95% interval, from resampling the images."""
    images: int
    floor: float = 0.0
    """The share that an empty answer keeps, as all background does of the mIoU."""


@dataclass(frozen=True)
class Comparison:
    kept: Retention | None
    """None if the source finds too little to go by."""
    responses: list[bool]
    """For each sample, whether the source finds anything in it."""
    disagreements: list[float]
    is_silent: bool
    """Whether the samples hold nothing of what the model is for."""


@dataclass(frozen=True)
class _Sample:
    size: tuple[int, int]
    predict: Callable[[Predictor, ImageTransform], Prediction]
    """On the view that has the sample at this place."""


def compare(source: Predictor, build: Predictor, samples: Sequence[Feeds], runs: int) -> Comparison:
    """From two or more samples. The build is run at most `runs` times: on several views of each, if there are few."""
    return _compare(source, build, (_tensors(feeds, source) for feeds in samples), len(samples), runs)


def compare_on_pictures(source: Predictor, build: Predictor, paths: Sequence[Path], runs: int) -> Comparison:
    """The same, for models whose inputs differ in size."""
    return _compare(source, build, map(_picture, paths), len(paths), runs)


def _tensors(feeds: Feeds, source: Predictor) -> _Sample:
    images = [spec for spec in source.runner.inputs if spec.layout]

    @cache
    def view(placement: ImageTransform) -> Feeds:
        return feeds | {s.name: viewed(feeds[s.name], s, placement) for s in images if placement != AS_IT_IS}

    return _Sample(source.input.size, lambda predictor, placement: predictor.on_feeds(view(placement)))


def _picture(path: Path) -> _Sample:
    picture = read_image(path)
    size = picture.shape[1], picture.shape[0]
    return _Sample(size, lambda predictor, placement: predictor.on_picture(warp(picture, placement, size)))


class _ChanceTally(Tally):
    """An answer is as likely to be right as the label's view finds it."""

    names = ("chance",)

    def _row(self, truth: ClassScores, prediction: ClassScores) -> list[float]:
        return [float(probabilities(truth)[prediction.scores.argmax()])]


class _LineTally(Tally):
    """The source's line is as likely to be right as all its characters are."""

    names = ("chance",)

    def _row(self, truth: TextLine, prediction: Sequence[int]) -> list[float]:
        return [truth.score ** len(truth.classes) * (tuple(prediction) == truth.classes) if truth.classes else 0.0]


_BY_CHANCE = {"classification": _ChanceTally, "text": _LineTally}


def _compare(source: Predictor, build: Predictor, samples: Iterator[_Sample], count: int, runs: int) -> Comparison:
    count, task = min(count, runs), source.kind
    views = 1 if task in _THEIR_OWN_LABELS else min(runs // count, _MOST_VIEWS)
    tallies = [_BY_CHANCE[task]() if task in _BY_CHANCE else tally_for(source.blank_prediction) for _ in range(3)]
    responses, disagreements, objects, joints = [], [], 0, joint_count(source.blank_prediction)
    spaces = spaces_of([source, build])
    for seed, sample in enumerate(islice(samples, count)):
        for view, (label, *answers) in enumerate(_cases(source, build, sample, views, seed, spaces)):
            truth: Any = label if task in _BY_CHANCE else as_truth(label)
            for tally, answer in zip(tallies, [*answers, *_empty(label)], strict=False):
                tally.add(truth, as_answer(answer))
            objects += sum(each.has_joints or not joints for each in truth) if task in OBJECT_TASKS else 0
            if not view:
                responses.append(responds(answers[0]) or bool(joints and any(each.has_joints for each in truth)))
                disagreements.append(disagreement(*answers))
    is_silent = np.mean(responses) <= (_STRAY if task == "text" else 0)
    found = Comparison(None, responses, disagreements, bool(is_silent))
    if is_silent or (task in OBJECT_TASKS and objects < _FEWEST_OBJECTS):
        return found
    whole, kept, ones = tallies[0].weighted(), tallies[1].weighted(), np.ones(count * views)
    if not whole(ones):
        return found

    def share(weights: np.ndarray) -> float:
        return kept(repeated) / points if (points := whole(repeated := np.repeat(weights, views))) else np.nan

    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLINGS)
    # Student's t, because a handful of images understates its own spread.
    margin = float(stdtrit(count - 1, 0.975) * np.nanstd(list(map(share, draws))))
    if task == "text":  # The rule of three: that so many lines agree leaves that much room.
        margin = max(margin, min(3 / count, 1))
    if task == "semantic" and np.mean(responses) <= _STRAY and margin > _TELLING_MARGIN:
        return replace(found, is_silent=True)
    floor = min(tallies[2].weighted()(ones) / whole(ones), 1.0) if task in ("semantic", "image") else 0.0
    return replace(found, kept=Retention(_METRICS[task], min(share(np.ones(count)), 1.0), margin, count, floor))


def _empty(label: Prediction) -> list[Prediction]:
    """The answer of a model that no longer looks, for tasks whose metric still gives that some points."""
    if isinstance(label, ClassMap):
        return [ClassMap(np.zeros_like(label.classes))]
    return [Picture(np.full_like(label.pixels, 128))] if isinstance(label, Picture) else []


def _cases(
    source: Predictor, build: Predictor, sample: _Sample, count: int, seed: int, spaces: Collection[int]
) -> Iterator[tuple[Prediction, Prediction, Prediction]]:
    """A label, and the source's and the build's answers, in the sample's own pixels. The next view labels each."""
    rng = np.random.default_rng(seed)
    placements = [AS_IT_IS, *(random_placement(sample.size, rng) for _ in range(count))]

    def predictions(predictor: Predictor) -> Iterator[Prediction]:
        for placement in placements:
            yield _in_sample(sample.predict(predictor, placement), placement, sample.size, spaces)

    if source.kind in _THEIR_OWN_LABELS:
        wanted = next(predictions(source))
        yield wanted, wanted, next(predictions(build))
        return
    with aside(lambda: list(islice(predictions(build), count))) as built:
        found = list(predictions(source))
        yield from zip(found[1:], found, built.result(), strict=False)


def _in_sample(
    prediction: Prediction, placement: ImageTransform, size: tuple[int, int], spaces: Collection[int]
) -> Prediction:
    found = comparable(prediction, size, spaces)
    moved = in_picture(found, placement, size, size)
    if isinstance(prediction, Joints) and isinstance(found, Objects) and isinstance(moved, Objects):
        return replace(moved, boxes=found.boxes)
    return moved
