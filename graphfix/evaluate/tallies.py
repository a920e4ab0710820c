"""Running totals that turn (truth, prediction) pairs into a task's metrics. The headline comes first."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphfix.errors import GraphfixError
from graphfix.evaluate.geometry import outline_areas
from graphfix.evaluate.labels.dataset import TrueObject
from graphfix.evaluate.maps import UNSEEN
from graphfix.evaluate.object_metrics import Matches, Pair, Precisions, pckh
from graphfix.evaluate.options import MIN_CONFIDENCE
from graphfix.evaluate.predictions import (
    ClassMap,
    ClassScores,
    DepthMap,
    Objects,
    Picture,
    Prediction,
    TaskKind,
    joint_count,
    task_of,
)
from graphfix.evaluate.shapes import shape_overlaps

# Lower is better for these, and they are not in points.
DEPTH_ERRORS = ("abs rel", "sq rel", "RMSE", "RMSE log")
MIN_DEPTH = 1e-3
MOST_PSNR = 100
_NOUNS = {"detection": "box", "keypoints": "keypoint", "instances": "mask", "oriented": "oriented"}

Weighted = Callable[[np.ndarray], float]
"""The headline, with each added pair counted so many times."""


class Tally:
    """As it is, it takes the mean of a row of figures for each pair."""

    names: Sequence[str]

    def __init__(self) -> None:
        self._rows: list[Sequence[float]] = []

    def add(self, truth: Any, prediction: Any) -> None:
        self._rows.append(self._row(truth, prediction) or [np.nan] * len(self.names))

    def _row(self, truth: Any, prediction: Any) -> Sequence[float] | None:
        """None if the truth holds nothing to find."""
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        """Empty when the truth held nothing to find."""
        rows = [row for row in self._rows if not np.isnan(row[0])]
        return dict(zip(self.names, np.mean(rows, 0).tolist(), strict=True)) if rows else {}

    def by_class(self) -> dict[int, float]:
        """The headline for each class. It follows `metrics`."""
        return {}

    def weighted(self) -> Weighted:
        values = np.array([row[0] for row in self._rows])
        counts = ~np.isnan(values)
        return lambda weights: float(weights[counts] @ values[counts] / max(weights @ counts, 1))


def tally_for(prediction: Prediction, joint_names: Sequence[str] = (), confidence: float = MIN_CONFIDENCE) -> Tally:
    if (task := task_of(prediction)) in _NOUNS:
        joints = joint_count(prediction)
        names = joint_names if len(joint_names) == joints else [f"joint {n}" for n in range(joints)]
        return ObjectTally(task, names, confidence)
    others = {"classification": ClassTally, "depth": DepthTally, "semantic": ClassMapTally, "image": PictureTally}
    return others.get(task, TextTally)()


class ObjectTally(Tally):
    def __init__(self, task: TaskKind, joint_names: Sequence[str], confidence: float) -> None:
        self._task, self._joint_names, self._confidence = task, joint_names, confidence
        self._pairs: list[Pair] = []
        self._by_class: dict[int, float] = {}

    def add(self, truth: Sequence[TrueObject], prediction: Objects) -> None:
        joints = len(self._joint_names)
        for each in truth:
            if joints and each.keypoints is not None and len(each.keypoints) != joints:
                raise GraphfixError(f"The labels have {len(each.keypoints)} keypoints, but the model has {joints}.")
        if self._task not in ("instances", "oriented"):
            self._pairs.append(Pair(truth, prediction))
            return
        overlaps = (
            shape_overlaps(truth, prediction)
            if any(each.has_shape for each in truth) or prediction.masks is None
            else None
        )
        truth = [  # Masks and prototypes would fill the memory.
            replace(each, area=_area(each), mask=None, outlines=[each.box.reshape(2, 2)] * each.has_shape)
            for each in truth
        ]
        self._pairs.append(Pair(truth, replace(prediction, masks=None), overlaps))

    @property
    def _has_only_boxes(self) -> bool:
        return self._task == "instances" and not any(each.has_shape for pair in self._pairs for each in pair.truths)

    def _by_shape(self) -> list[Pair]:
        """Where most objects have a mask, one that has none is neither a hit nor a miss."""
        if self._task != "instances" or self._has_only_boxes:
            return self._pairs
        return [
            pair._replace(truths=[replace(each, ignored=each.ignored or not each.has_shape) for each in pair.truths])
            for pair in self._pairs
        ]

    def metrics(self) -> dict[str, float]:
        truths, joints = [each for pair in self._pairs for each in pair.truths if not each.ignored], self._joint_names
        if not any(each.has_joints or not joints for each in truths):
            return {}
        noun, found = (
            "box" if self._has_only_boxes else _NOUNS[self._task],
            Precisions(self._by_shape(), len(joints), by_size=True),
        )
        metrics, self._by_class = found.overall(noun), found.by_class()
        if noun == "mask":
            metrics |= Precisions([pair._replace(overlaps=None) for pair in self._pairs]).overall("box")
        return (
            metrics | found.by_size(noun) | found.at(self._confidence) | (pckh(self._pairs, joints) if joints else {})
        )

    def by_class(self) -> dict[int, float]:
        return self._by_class

    def weighted(self) -> Weighted:
        return Matches(self._by_shape(), len(self._joint_names)).average_precision


def _area(true: TrueObject) -> float | None:
    return true.area or sum(abs(float(outline_areas(each))) for each in true.outlines) or None


class ClassTally(Tally):
    names = "top-1", "top-5"

    def _row(self, truth: int, prediction: ClassScores) -> list[float]:
        # Ties are common in int8. They go to the lower class number, as with argmax.
        rank = np.argsort(-prediction.scores, kind="stable").tolist().index(truth)
        return [100.0 * (rank < 1), 100.0 * (rank < 5)]


class ClassMapTally(Tally):
    """Pixels are counted over the whole set, as in Pascal VOC. The mean is of the classes that the truth has."""

    def __init__(self) -> None:
        self._counts: list[np.ndarray] = []

    def add(self, truth: np.ndarray, prediction: ClassMap) -> None:
        is_counted = (truth != UNSEEN) & (prediction.classes != UNSEEN)
        true, found = truth[is_counted], prediction.classes[is_counted]
        self._counts.append(
            np.array([np.bincount(each, minlength=UNSEEN) for each in (true[true == found], true, found)])
        )

    def _shares(self, weights: np.ndarray) -> dict[int, float]:
        shared, true, found = np.tensordot(weights, self._counts, 1)
        return {int(at): 100 * shared[at] / (true[at] + found[at] - shared[at]) for at in np.flatnonzero(true)}

    def metrics(self) -> dict[str, float]:
        if not self._counts or not (shares := self.by_class()):
            return {}
        shared, true, _ = np.sum(self._counts, (0, 2))
        return {"mIoU": float(np.mean(list(shares.values()))), "pixels right": float(100 * shared / true)}

    def by_class(self) -> dict[int, float]:
        return {number: float(share) for number, share in self._shares(np.ones(len(self._counts))).items()}

    def weighted(self) -> Weighted:
        return lambda weights: float(np.mean(list(self._shares(weights).values()) or [0]))


class PictureTally(Tally):
    """In decibels, over all channels of each image."""

    names = ("PSNR",)

    def _row(self, truth: np.ndarray, prediction: Picture) -> list[float] | None:
        errors = prediction.pixels.clip(0, 255) - truth
        if not (errors := errors[~np.isnan(errors)]).size:
            return None
        return [min(10 * np.log10(255**2 / max(np.mean(errors**2, dtype=float), 1e-30)), MOST_PSNR)]


class TextTally(Tally):
    """Both sides are sequences: of characters, or of classes."""

    names = "lines right", "wrong", "length"

    def _row(self, truth: Sequence[object], prediction: Sequence[object]) -> list[float]:
        wrong = edit_distance(truth, prediction)
        return [100.0 * (not wrong), wrong, len(truth)]

    def metrics(self) -> dict[str, float]:
        if not (means := super().metrics()).get("length"):
            return {}
        return {
            "lines right": means["lines right"],
            "characters right": 100 * max(1 - means["wrong"] / means["length"], 0),
        }


def edit_distance(first: Sequence[object], second: Sequence[object]) -> int:
    row = list(range(len(second) + 1))
    for down, ours in enumerate(first, 1):
        above, row = row, [down]
        for across, theirs in enumerate(second):
            row.append(min(above[across] + (ours != theirs), above[across + 1] + 1, row[-1] + 1))
    return row[-1]


class DepthTally(Tally):
    """The metrics of Eigen et al., computed for each image and then averaged."""

    names = "delta1", "delta2", "delta3", *DEPTH_ERRORS

    def _row(self, truth: np.ndarray, prediction: DepthMap) -> list[float] | None:
        measured = np.isfinite(truth) & (truth > 0) & ~np.isnan(prediction.values)
        if not measured.any():
            return None
        true = truth[measured].astype(float)
        found = _aligned(prediction.values[measured].astype(float), true, prediction.kind)
        error, ratio = found - true, np.maximum(found / true, true / found)
        deltas = [100 * np.mean(ratio < 1.25**power) for power in (1, 2, 3)]
        errors = [np.mean(np.abs(error) / true), np.mean(error**2 / true)]
        errors += [np.sqrt(np.mean(error**2)), np.sqrt(np.mean(np.log(ratio) ** 2))]
        return [*deltas, *errors]


def _aligned(found: np.ndarray, true: np.ndarray, kind: str) -> np.ndarray:
    if kind == "inverse":
        # As MiDaS does: a scale and a shift, fitted in inverse depth.
        terms = np.column_stack([found, np.ones_like(found)])
        fitted = terms @ np.linalg.lstsq(terms, 1 / true)[0]
        return 1 / fitted.clip(1 / true.max())
    found = found.clip(MIN_DEPTH)
    return found * np.median(true) / np.median(found) if kind == "relative" else found
