"""COCO average precision for boxes and keypoints, and PCKh."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from graphfix.evaluate.labels.dataset import PERSON_SHARE_OF_BOX, TrueObject
from graphfix.evaluate.predictions import Objects, areas, overlaps

# For each image, the true objects (labelled with the model's class numbers) and the predicted ones.
Pairs = Sequence[tuple[Sequence[TrueObject], Objects]]


def box_metrics(pairs: Pairs) -> dict[str, float]:
    overall, at_half = _average_precision(pairs, joints=0)
    return {"box AP": overall, "box AP50": at_half}


def keypoint_metrics(pairs: Pairs, joint_names: Sequence[str]) -> dict[str, float]:
    overall, at_half = _average_precision(pairs, len(joint_names))
    return {"keypoint AP": overall, "keypoint AP50": at_half, **_pckh(pairs, joint_names)}


def _average_precision(pairs: Pairs, joints: int) -> tuple[float, float]:
    scorer = _matched(pairs, joints)
    with contextlib.redirect_stdout(io.StringIO()):
        scorer.accumulate()
    precision = np.ma.masked_less(scorer.eval["precision"], 0)
    return 100 * float(precision.mean()), 100 * float(precision[0].mean())


class Matches:
    """COCO's matches of found to true objects, from which AP can be had quickly for any resampling of the images."""

    def __init__(self, pairs: Pairs, joints: int) -> None:
        by_class = defaultdict(list)
        for each in filter(None, _matched(pairs, joints).evalImgs):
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


def _matched(pairs: Pairs, joints: int) -> COCOeval:
    truths = [_true_entry(image, each, joints) for image, (true, _) in enumerate(pairs) for each in true]
    found = [entry for image, (_, seen) in enumerate(pairs) for entry in _found_entries(image, seen)]
    classes = sorted({entry["category_id"] for entry in truths})
    with contextlib.redirect_stdout(io.StringIO()):
        scorer = COCOeval(
            _index(truths, len(pairs), classes), _index(found, len(pairs), classes), "keypoints" if joints else "bbox"
        )
        settings = scorer.params
        # Only the figures for all sizes are reported, and the others cost three times as much again.
        settings.areaRng, settings.maxDets = [[-np.inf, np.inf]], settings.maxDets[-1:]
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
    if joints:
        points = np.zeros((joints, 3)) if true.keypoints is None else true.keypoints
        entry["keypoints"] = points.ravel().tolist()
        entry["num_keypoints"] = int((points[:, 2] > 0).sum())
        entry["area"] = true.area or PERSON_SHARE_OF_BOX * float(areas(true.box))
    return entry


def _found_entries(image: int, found: Objects) -> list[dict[str, Any]]:
    entries = []
    for at, box in enumerate(found.boxes):
        entries.append({**_entry(image, int(found.classes[at]), box), "score": float(found.scores[at])})
        if found.keypoints is not None:
            entries[-1]["keypoints"] = found.keypoints[at].ravel()
    return entries


def _pckh(pairs: Pairs, joint_names: Sequence[str]) -> dict[str, float]:
    """The share of labelled joints found within half a head size, for people whose head size is given."""
    hits, labelled = np.zeros((2, len(joint_names)))
    for truths, found in pairs:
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
