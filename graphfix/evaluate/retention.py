"""Estimates, with no labels, the share of its source's score that a build keeps.

Scored against its own predictions the source is perfect, so every small difference would count against the build,
though real labels would favour either as often. So the labels here are the source's predictions on another view of
each sample. The source misses those too, and the ratio of the two scores is what is kept.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
from scipy.special import stdtrit

from graphfix.data.images import read_image, warp
from graphfix.data.inputs import Feeds
from graphfix.data.preprocess import ImageTransform
from graphfix.data.views import random_placement, viewed
from graphfix.evaluate.confidence import probabilities
from graphfix.evaluate.labels.dataset import TrueObject
from graphfix.evaluate.object_metrics import Matches
from graphfix.evaluate.predictions import ClassScores, DepthMap, Joints, Objects, Prediction, points_in_picture
from graphfix.evaluate.predictor import Predictor
from graphfix.evaluate.tallies import DepthTally, joint_count
from graphfix.evaluate.without_labels import MIN_CONFIDENCE, as_truth, comparable
from graphfix.ir.cores import aside

_MOST_VIEWS = 3
_RESAMPLINGS = 200
_FEWEST_OBJECTS = 10
_AS_IT_IS = ImageTransform((1.0, 1.0), (0.0, 0.0))
_METRICS = {"detection": "box AP", "keypoints": "keypoint AP", "classification": "top-1 accuracy", "depth": "delta1"}

_Score = Callable[[np.ndarray], float]
"""Of a model, with each case counted so many times."""


@dataclass(frozen=True)
class Retention:
    metric: str
    share: float
    margin: float
    """Half the width of a 95% interval, from resampling the images."""
    images: int


@dataclass(frozen=True)
class _Sample:
    size: tuple[int, int]
    predict: Callable[[Predictor, ImageTransform], Prediction]
    """On the view that has the sample at this place."""


@dataclass(frozen=True)
class _Case:
    """One view of one sample. Positions are in the sample's own pixels."""

    label: Objects | ClassScores | DepthMap
    source: Objects | ClassScores | DepthMap
    build: Objects | ClassScores | DepthMap


def retention(source: Predictor, build: Predictor, samples: Sequence[Feeds], runs: int) -> Retention | None:
    """From two or more samples. The build is run at most `runs` times: on several views of each, if there are few.

    None if the source finds too little in them to go by.
    """
    return _retention(source, build, (_tensors(feeds, source) for feeds in samples), len(samples), runs)


def retention_on_pictures(source: Predictor, build: Predictor, paths: Sequence[Path], runs: int) -> Retention | None:
    """The same, for models whose inputs differ in size."""
    return _retention(source, build, map(_picture, paths), len(paths), runs)


def _tensors(feeds: Feeds, source: Predictor) -> _Sample:
    images = [spec for spec in source.runner.inputs if spec.layout]

    @cache
    def view(placement: ImageTransform) -> Feeds:
        return feeds | {s.name: viewed(feeds[s.name], s, placement) for s in images if placement != _AS_IT_IS}

    return _Sample(source.input.size, lambda predictor, placement: predictor.on_feeds(view(placement)))


def _picture(path: Path) -> _Sample:
    picture = read_image(path)
    size = picture.shape[1], picture.shape[0]

    def predict(predictor: Predictor, placement: ImageTransform) -> Prediction:
        found = predictor.on_picture(warp(picture, placement, size))
        if isinstance(found, Joints):
            return Joints(
                points_in_picture(found.keypoints, predictor.preprocess.placement(size, predictor.input.size))
            )
        return found

    return _Sample(size, predict)


def _retention(
    source: Predictor, build: Predictor, samples: Iterator[_Sample], count: int, runs: int
) -> Retention | None:
    count = min(count, runs)
    views = 1 if source.task == "depth" else min(runs // count, _MOST_VIEWS)
    cases = [case for at, each in enumerate(islice(samples, count)) for case in _cases(source, build, each, views, at)]
    scores = {"classification": _class_scores, "depth": _depth_scores}.get(source.task, _object_scores)(cases)
    if scores is None or not scores[0](np.ones(len(cases))):
        return None

    def share(weights: np.ndarray) -> float:
        whole, kept = (score(np.repeat(weights, views)) for score in scores)
        return kept / whole if whole else np.nan

    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLINGS)
    # Student's t, because a handful of images understates its own spread.
    margin = float(stdtrit(count - 1, 0.975) * np.nanstd(list(map(share, draws))))
    return Retention(_METRICS[source.task], min(share(np.ones(count)), 1.0), margin, count)


def _cases(source: Predictor, build: Predictor, sample: _Sample, count: int, seed: int) -> Iterator[_Case]:
    """Each view is labelled by the next."""
    rng = np.random.default_rng(seed)
    placements = [_AS_IT_IS, *(random_placement(sample.size, rng) for _ in range(count))]

    def predictions(predictor: Predictor) -> Iterator[Objects | ClassScores | DepthMap]:
        for placement in placements:
            yield _in_sample(sample.predict(predictor, placement), placement, sample.size)

    if source.task == "depth":  # Its metric forgives small differences as it is.
        wanted = next(predictions(source))
        yield _Case(wanted, wanted, next(predictions(build)))
        return
    with aside(lambda: list(islice(predictions(build), count))) as built:
        found = list(predictions(source))
        yield from map(_Case, found[1:], found, built.result())


def _in_sample(
    prediction: Prediction, placement: ImageTransform, size: tuple[int, int]
) -> Objects | ClassScores | DepthMap:
    found = comparable(prediction, size)
    if not isinstance(found, Objects):
        return found
    moved = found.in_picture(placement, size)
    return replace(moved, boxes=found.boxes) if isinstance(prediction, Joints) else moved


def _object_scores(cases: Sequence[Any]) -> tuple[_Score, _Score] | None:
    truths = [cast(list[TrueObject], as_truth(case.label)) for case in cases]
    joints = joint_count(cases[0].label)
    if sum(each.has_joints or not joints for truth in truths for each in truth) < _FEWEST_OBJECTS:
        return None
    source = Matches([(truth, case.source) for truth, case in zip(truths, cases, strict=True)], joints)
    build = Matches([(truth, case.build) for truth, case in zip(truths, cases, strict=True)], joints)
    return source.average_precision, build.average_precision


def _class_scores(cases: Sequence[Any]) -> tuple[_Score, _Score] | None:
    """An answer is as likely to be right as the label's view finds it."""
    chances = [probabilities(case.label) for case in cases]
    if max(chance.max() for chance in chances) < MIN_CONFIDENCE:
        return None
    winners = ([case.source.scores.argmax(), case.build.scores.argmax()] for case in cases)
    right = np.array([chance[pair] for chance, pair in zip(chances, winners, strict=True)])
    return right[:, 0].dot, right[:, 1].dot


def _depth_scores(cases: Sequence[Any]) -> tuple[_Score, _Score] | None:
    tallies = [DepthTally() for _ in cases]
    for tally, case in zip(tallies, cases, strict=True):
        tally.add(case.label.values, case.build)
    metrics = [tally.metrics() for tally in tallies]
    return np.array([100.0 * bool(m) for m in metrics]).dot, np.array([m.get("delta1", 0.0) for m in metrics]).dot
