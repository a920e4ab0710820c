"""Estimates, with no labels, the share of its source's score that a build keeps.

Scored against its own predictions the source is perfect, so every small difference would count against the build,
though real labels would favour either as often. So the labels here are the source's predictions on another view of
each sample. The source misses those too, and the ratio of the two scores is what is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, cast

import numpy as np
from scipy.special import stdtrit

from graphfix.data.inputs import Feeds
from graphfix.data.preprocess import ImageTransform
from graphfix.data.views import random_placement, viewed
from graphfix.evaluate.confidence import probabilities
from graphfix.evaluate.labels.dataset import TrueObject
from graphfix.evaluate.object_metrics import Matches
from graphfix.evaluate.predictions import ClassScores, DepthMap, Joints, Objects, Prediction
from graphfix.evaluate.predictor import Predictor
from graphfix.evaluate.tallies import DepthTally, joint_count
from graphfix.evaluate.without_labels import MIN_CONFIDENCE, as_truth, comparable

_MOST_VIEWS = 8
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
    margin: float | None
    """Half the width of a 95% interval, from resampling the images. None for a single image."""
    images: int


@dataclass(frozen=True)
class _Case:
    """One view of one sample. Positions are in the sample's own pixels."""

    label: Objects | ClassScores | DepthMap
    source: Objects | ClassScores | DepthMap
    build: Objects | ClassScores | DepthMap


def retention(source: Predictor, build: Predictor, samples: Sequence[Feeds], runs: int) -> Retention | None:
    """The build is run at most `runs` times: on several views of each sample, if there are few.

    None if the source finds too little in them to go by.
    """
    samples = samples[:runs]
    views = 1 if source.task == "depth" else min(runs // len(samples), _MOST_VIEWS)
    cases = [case for at, feeds in enumerate(samples) for case in _cases(source, build, feeds, views, seed=at)]
    scores = {"classification": _class_scores, "depth": _depth_scores}.get(source.task, _object_scores)(cases)
    if scores is None or not scores[0](np.ones(len(cases))):
        return None

    def share(weights: np.ndarray) -> float:
        whole, kept = (score(np.repeat(weights, views)) for score in scores)
        return kept / whole if whole else np.nan

    count = len(samples)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLINGS)
    # Student's t, because a handful of images understates its own spread.
    margin = float(stdtrit(count - 1, 0.975) * np.nanstd(list(map(share, draws)))) if count > 1 else None
    return Retention(_METRICS[source.task], min(share(np.ones(count)), 1.0), margin, count)


def _cases(source: Predictor, build: Predictor, feeds: Feeds, count: int, seed: int) -> Iterator[_Case]:
    """Each view is labelled by the next."""
    rng, image = np.random.default_rng(seed), source.input
    placements = [_AS_IT_IS, *(random_placement(image.size, rng) for _ in range(count))]
    views = [feeds]
    for placement in placements[1:]:
        views.append(feeds | {s.name: viewed(feeds[s.name], s, placement) for s in source.runner.inputs if s.layout})

    def predictions(predictor: Predictor) -> Iterator[Objects | ClassScores | DepthMap]:
        for view, placement in zip(views, placements, strict=True):
            yield _in_sample(predictor.on_feeds(view), placement, image.size)

    if source.task == "depth":  # Its metric forgives small differences as it is.
        wanted = next(predictions(source))
        yield _Case(wanted, wanted, next(predictions(build)))
        return
    with ThreadPoolExecutor(1) as aside:
        built = aside.submit(list, islice(predictions(build), count))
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
    right = np.array(
        [
            chance[[case.source.scores.argmax(), case.build.scores.argmax()]]
            for chance, case in zip(chances, cases, strict=True)
        ]
    )
    return right[:, 0].dot, right[:, 1].dot


def _depth_scores(cases: Sequence[Any]) -> tuple[_Score, _Score] | None:
    tallies = [DepthTally() for _ in cases]
    for tally, case in zip(tallies, cases, strict=True):
        tally.add(case.label.values, case.build)
    metrics = [tally.metrics() for tally in tallies]
    return np.array([100.0 * bool(m) for m in metrics]).dot, np.array([m.get("delta1", 0.0) for m in metrics]).dot
