"""COCO's average precision for boxes, masks, turned boxes and keypoints; precision and recall; and PCKh."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from graphfix.evaluate.geometry import areas, overlaps
from graphfix.evaluate.labels.dataset import PERSON_SHARE_OF_BOX, TrueObject
from graphfix.evaluate.predictions import Objects

_ANY_SIZE = [-np.inf, np.inf]
_SIZES = {"small": [0, 32**2], "medium": [32**2, 96**2], "large": [96**2, np.inf]}
"""COCO's, by area in the picture's pixels."""


class Pair(NamedTuple):
    """Of one image."""

    truths: Sequence[TrueObject]
    """Labelled with the model's class numbers."""
    found: Objects
    overlaps: np.ndarray | None = None
    """[found, true], where they are not those of the boxes or the keypoints."""


class Precisions:
    def __init__(self, pairs: Sequence[Pair], joints: int = 0, *, by_size: bool = False) -> None:
        """`by_size` takes three times as long."""
        self._scorer = scorer = _matched(pairs, joints, [_ANY_SIZE, *(_SIZES.values() if by_size else ())])
        with contextlib.redirect_stdout(io.StringIO()):
            scorer.accumulate()
        self._values = 100 * np.ma.masked_less(scorer.eval["precision"][..., 0], 0)  # [IoUs, recalls, classes, sizes]

    def overall(self, noun: str) -> dict[str, float]:
        return {f"{noun} AP": float(self._values[..., 0].mean()), f"{noun} AP50": float(self._values[0, ..., 0].mean())}

    def by_size(self, noun: str) -> dict[str, float]:
        sizes = zip(_SIZES, np.moveaxis(self._values, -1, 0)[1:], strict=False)
        return {f"{noun} AP {name}": float(values.mean()) for name, values in sizes if values.count()}

    def by_class(self) -> dict[int, float]:
        classes = zip(self._scorer.params.catIds, np.moveaxis(self._values[..., 0], -1, 0), strict=True)
        return {int(number): float(values.mean()) for number, values in classes if values.count()}

    def at(self, confidence: float) -> dict[str, float]:
        """Over all objects of the labelled classes, with a match at an overlap of a half."""
        hits = found = true = 0
        for each in (each for each in self._scorer.evalImgs if each and each["aRng"] == _ANY_SIZE):
            counts = (np.array(each["dtScores"]) > confidence) & ~each["dtIgnore"][0].astype(bool)
            hits, found = hits + int(np.sum(each["dtMatches"][0][counts] > 0)), found + int(counts.sum())
            true += int(np.sum(each["gtIgnore"] == 0))
        return {"precision": 100 * hits / max(found, 1), "recall": 100 * hits / max(true, 1)}


class Matches:
    """COCO's matches of found to true objects, from which AP can be had quickly for any resampling of the images."""

    def __init__(self, pairs: Sequence[Pair], joints: int) -> None:
        by_class = defaultdict(list)
        for each in filter(None, _matched(pairs, joints, [_ANY_SIZE]).evalImgs):
            by_class[each["category_id"]].append(each)
        self._classes = []
        for results in by_class.values():
            truths = np.zeros(len(pairs))
            for each in results:
                truths[each["image_id"]] = np.count_nonzero(each["gtIgnore"] == 0)
            best_first = np.argsort(-np.concatenate([each["dtScores"] for each in results]), kind="stable")
            images = np.concatenate([[each["image_id"]] * len(each["dtScores"]) for each in results]).astype(int)
            matched, ignored = (np.hstack([each[key] for each in results]) > 0 for key in ("dtMatches", "dtIgnore"))
            hits = (matched & ~ignored)[:, best_first]
            end = np.flatnonzero(hits.any(0)).max(initial=-1) + 1  # What follows the last hit changes nothing.
            self._classes.append((truths, images[best_first][:end], hits[:, :end], ~ignored[:, best_first][:, :end]))

    def average_precision(self, weights: np.ndarray) -> float:
        """With each image counted so many times."""
        areas_under = []
        for truths, images, hits, counted in self._classes:
            if count := truths @ weights:
                gains = hits * weights[images]
                precision = gains.cumsum(1) / np.maximum((counted * weights[images]).cumsum(1), 1e-9)
                envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
                areas_under.append((envelope * gains).sum(1).mean() / count)
        return float(np.mean(areas_under)) if areas_under else 0.0


class _Scorer(COCOeval):
    pairs: Sequence[Pair]

    def computeIoU(self, imgId: int, catId: int) -> Any:
        truths, found = self._gts[imgId, catId], self._dts[imgId, catId]
        if (given := self.pairs[imgId].overlaps) is None or not (truths and found):
            return super().computeIoU(imgId, catId)
        best_first = sorted(found, key=lambda each: -each["score"])[: self.params.maxDets[-1]]
        return given[np.ix_([each["row"] for each in best_first], [each["row"] for each in truths])]


def _matched(pairs: Sequence[Pair], joints: int, sizes: list[list[float]]) -> COCOeval:
    truths = [
        _true_entry(image, each, joints) | {"row": row}
        for image, pair in enumerate(pairs)
        for row, each in enumerate(pair.truths)
    ]
    found = [entry for image, pair in enumerate(pairs) for entry in _found_entries(image, pair.found)]
    classes = sorted({entry["category_id"] for entry in truths})
    with contextlib.redirect_stdout(io.StringIO()):
        scorer = _Scorer(
            _index(truths, len(pairs), classes), _index(found, len(pairs), classes), "keypoints" if joints else "bbox"
        )
        scorer.pairs, settings = pairs, scorer.params
        settings.areaRng, settings.maxDets = sizes, settings.maxDets[-1:]
        if joints and joints != len(settings.kpt_oks_sigmas):
            settings.kpt_oks_sigmas = np.full(joints, 1 / joints)
        scorer.evaluate()
    return scorer


def _index(entries: list[dict[str, Any]], images: int, classes: list[int]) -> COCO:
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": number} for number in classes],
        # pycocotools reads an id of 0 as "no match".
        "annotations": [{**entry, "id": number} for number, entry in enumerate(entries, 1)],
    }
    index.createIndex()
    return index


def _entry(image: int, label: int, box: np.ndarray) -> dict[str, Any]:
    left, top, right, bottom = box.tolist()
    width, height = right - left, bottom - top
    return {"image_id": image, "category_id": label, "bbox": [left, top, width, height], "area": width * height}


def _true_entry(image: int, true: TrueObject, joints: int) -> dict[str, Any]:
    entry = {**_entry(image, int(true.label), true.box), "iscrowd": int(true.ignored)}
    entry["area"] = true.area or entry["area"]
    if joints:
        points = np.zeros((joints, 3)) if true.keypoints is None else true.keypoints
        entry["keypoints"] = points.ravel().tolist()
        entry["num_keypoints"] = int((points[:, 2] > 0).sum())
        entry["area"] = true.area or PERSON_SHARE_OF_BOX * float(areas(true.box))
    return entry


def _found_entries(image: int, found: Objects) -> list[dict[str, Any]]:
    entries = []
    for at, box in enumerate(found.boxes):
        entries.append({**_entry(image, int(found.classes[at]), box), "score": float(found.scores[at]), "row": at})
        if found.keypoints is not None:
            entries[-1]["keypoints"] = found.keypoints[at].ravel()
    return entries


def pckh(pairs: Sequence[Pair], joint_names: Sequence[str]) -> dict[str, float]:
    """The share of labelled joints found within half a head size, for people whose head size is given."""
    hits, labelled = np.zeros((2, len(joint_names)))
    for truths, found, _ in pairs:
        for true in truths:
            if not true.head_size or true.keypoints is None or true.ignored:
                continue
            visible = true.keypoints[:, 2] > 0
            labelled += visible
            overlap = overlaps(true.box, found.boxes)
            if found.keypoints is not None and overlap.max(initial=0) >= 0.5:
                distance = np.hypot(*(found.keypoints[overlap.argmax()] - true.keypoints)[:, :2].T)
                hits += visible & (distance <= 0.5 * true.head_size)
    if not labelled.any():
        return {}
    rows = [("PCKh@0.5", hits.sum(), labelled.sum())]
    rows += zip((f"PCKh {name}" for name in joint_names), hits, labelled, strict=True)
    return {name: 100 * float(hit / count) for name, hit, count in rows if count}
