"""COCO JSON labels, for boxes, keypoints and masks."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from graphfix.errors import GraphfixError
from graphfix.evaluate.labels.dataset import ClassKey, Dataset, Example, TrueObject, Wanted, finite, skim, whole
from graphfix.evaluate.labels.layout import ImageFinder

# MPII's head size is this share of the diagonal of the head's box.
HEAD_SHARE_OF_DIAGONAL = 0.6


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise GraphfixError(f"Cannot read {path} as JSON: {error}") from error


def looks_like_coco(path: Path) -> bool:
    """True of a damaged one too, which must be reported and not passed over."""
    return re.search(r'"(images|annotations|categories)"\s*:', skim(path)) is not None


def is_coco(document: Any) -> bool:
    keys = ("images", "annotations", "categories")
    return isinstance(document, dict) and all(isinstance(document.get(key), list) for key in keys)


def has_keypoints(document: dict[str, Any]) -> bool:
    return any(isinstance(each, dict) and each.get("keypoints") for each in document["annotations"])


def has_shapes(document: dict[str, Any]) -> bool:
    return any(isinstance(each, dict) and each.get("segmentation") for each in document["annotations"])


def read_coco(path: Path, document: Any, wanted: Wanted) -> Dataset:
    if not is_coco(document):
        raise GraphfixError(f"{path} is not COCO labels: it needs lists of images, annotations and categories.")
    finder = ImageFinder(path)
    entry: Any = None
    try:
        names = {}
        joint_names: list[str] = []
        for entry in document["categories"]:
            names[whole(entry["id"])] = str(entry["name"])
            joint_names = joint_names or entry.get("keypoints") or []
        objects = defaultdict(list)
        for entry in document["annotations"]:
            if whole(entry["category_id"]) not in names:
                raise ValueError("its category_id is not among the categories")
            objects[_image_key(entry["image_id"])].append(_true_object(entry, wanted))
        examples, seen = [], set()
        for entry in document["images"]:
            if (key := _image_key(entry["id"])) in seen:
                raise ValueError("another image has the same id")
            seen.add(key)
            width, height = finite([entry.get("width") or 0, entry.get("height") or 0])
            if image := finder.find(entry["file_name"]):
                examples.append(Example(image, objects[key], (width, height) if width * height > 0 else None))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise GraphfixError(f"{path} has a bad entry, {json.dumps(entry)[:120]}: {problem}.") from error
    notes = finder.notes(len(examples))
    if strays := sorted(objects.keys() - seen):
        notes.append(f"Image ids with annotations but no image entry: {len(strays)}, such as {strays[0]}.")
    classes: dict[ClassKey, str] = {number: names[number] for number in sorted(names)}
    examples.sort(key=lambda example: example.image)
    return Dataset(f"COCO labels in {path}", examples, classes, joint_names=joint_names, notes=notes)


def _image_key(value: object) -> str:
    """Exporters write the same id as 7, 7.0 and "7"."""
    return str(value).strip().removesuffix(".0")


def _true_object(entry: dict[str, Any], wanted: Wanted) -> TrueObject:
    box = finite(entry["bbox"])
    if box.shape != (4,) or box[2:].min() < 0:
        raise ValueError("bbox must be [left, top, width, height]")
    head_size = finite(entry.get("head_size") or 0).item()
    if entry.get("head_box"):
        head_size = HEAD_SHARE_OF_DIAGONAL * float(np.hypot(*finite(entry["head_box"])[2:]))
    shape = entry.get("segmentation") or [] if wanted.has_shapes else []
    if isinstance(shape, dict):
        shape = {"size": [whole(side) for side in shape["size"]], "counts": shape["counts"]}
    outlines = [] if isinstance(shape, dict) else [finite(each).reshape(-1, 2) for each in shape]
    return TrueObject(
        whole(entry["category_id"]),
        np.concatenate([box[:2], box[:2] + box[2:]]),
        ignored=bool(whole(entry.get("iscrowd") or 0)),
        keypoints=finite(entry["keypoints"]).reshape(-1, 3) if entry.get("keypoints") else None,
        area=finite(entry.get("area") or 0).item() or None,
        head_size=head_size or None,
        outlines=[each for each in outlines if len(each) > 2],
        mask=shape if isinstance(shape, dict) else None,
    )
