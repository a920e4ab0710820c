"""Running totals that turn (truth, prediction) pairs into a task's metrics. The headline comes first."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from graphfix.errors import GraphfixError
from graphfix.evaluate.labels.dataset import TrueObject
from graphfix.evaluate.object_metrics import box_metrics, keypoint_metrics
from graphfix.evaluate.predictions import ClassScores, DepthMap, Joints, Objects, Prediction

# Lower is better for these, and they are not in points.
DEPTH_ERRORS = ("abs rel", "sq rel", "RMSE", "RMSE log")
MIN_DEPTH = 1e-3


class Tally(Protocol):
    def add(self, truth: Any, prediction: Any) -> None: ...
    def metrics(self) -> dict[str, float]:
        """Empty when the truth held nothing to find."""


def tally_for(prediction: Prediction, joint_names: Sequence[str] = ()) -> Tally:
    if isinstance(prediction, ClassScores):
        return ClassTally()
    if isinstance(prediction, DepthMap):
        return DepthTally()
    joints = joint_count(prediction)
    return ObjectTally(joint_names if len(joint_names) == joints else [f"joint {n}" for n in range(joints)])


def joint_count(prediction: Prediction) -> int:
    if isinstance(prediction, Objects | Joints) and prediction.keypoints is not None:
        return prediction.keypoints.shape[-2]
    return 0


class ObjectTally:
    def __init__(self, joint_names: Sequence[str]) -> None:
        self._joint_names = joint_names
        self._pairs: list[tuple[Sequence[TrueObject], Objects]] = []

    def add(self, truth: Sequence[TrueObject], prediction: Objects) -> None:
        joints = len(self._joint_names)
        for each in truth:
            if joints and each.keypoints is not None and len(each.keypoints) != joints:
                raise GraphfixError(f"The labels have {len(each.keypoints)} keypoints, but the model has {joints}.")
        self._pairs.append((truth, prediction))

    def metrics(self) -> dict[str, float]:
        truths = [each for truth, _ in self._pairs for each in truth if not each.ignored]
        if self._joint_names:
            return keypoint_metrics(self._pairs, self._joint_names) if any(t.has_joints for t in truths) else {}
        return box_metrics(self._pairs) if truths else {}


class ClassTally:
    def __init__(self) -> None:
        self._ranks: list[int] = []

    def add(self, truth: int, prediction: ClassScores) -> None:
        # Ties are common in int8. They go to the lower class number, as with argmax.
        self._ranks.append(np.argsort(-prediction.scores, kind="stable").tolist().index(truth))

    def metrics(self) -> dict[str, float]:
        if not self._ranks:
            return {}
        return {f"top-{k}": 100 * float(np.less(self._ranks, k).mean()) for k in (1, 5)}


class DepthTally:
    """The metrics of Eigen et al., computed for each image and then averaged."""

    def __init__(self) -> None:
        self._rows: list[list[float]] = []

    def add(self, truth: np.ndarray, prediction: DepthMap) -> None:
        measured = np.isfinite(truth) & (truth > 0) & ~np.isnan(prediction.values)
        if not measured.any():
            return
        true = truth[measured].astype(float)
        found = _aligned(prediction.values[measured].astype(float), true, prediction.kind)
        error, ratio = found - true, np.maximum(found / true, true / found)
        deltas = [100 * np.mean(ratio < 1.25**power) for power in (1, 2, 3)]
        errors = [np.mean(np.abs(error) / true), np.mean(error**2 / true)]
        errors += [np.sqrt(np.mean(error**2)), np.sqrt(np.mean(np.log(ratio) ** 2))]
        self._rows.append([*deltas, *errors])

    def metrics(self) -> dict[str, float]:
        if not self._rows:
            return {}
        names = ("delta1", "delta2", "delta3", *DEPTH_ERRORS)
        return dict(zip(names, np.mean(self._rows, 0).tolist(), strict=True))


def _aligned(found: np.ndarray, true: np.ndarray, kind: str) -> np.ndarray:
    if kind == "inverse":
        # As MiDaS does: a scale and a shift, fitted in inverse depth.
        terms = np.column_stack([found, np.ones_like(found)])
        fitted = terms @ np.linalg.lstsq(terms, 1 / true)[0]
        return 1 / fitted.clip(1 / true.max())
    found = found.clip(MIN_DEPTH)
    return found * np.median(true) / np.median(found) if kind == "relative" else found
