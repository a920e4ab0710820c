"""Labels that are a file for each image, and are maps themselves: depths, masks of classes, and pictures."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from graphfix.data.dataset_yaml import DatasetYaml
from graphfix.data.images import IMAGE_SUFFIXES, find_files, open_image
from graphfix.errors import GraphfixError
from graphfix.evaluate.labels.dataset import Dataset, Example
from graphfix.evaluate.labels.layout import IMAGE_FOLDERS, files_by_key, pairing_key
from graphfix.evaluate.maps import UNSEEN
from graphfix.evaluate.predictions import TaskKind

_LOOKED_AT = 64


@dataclass(frozen=True)
class _Kind:
    noun: str
    suffixes: Collection[str]
    folders: tuple[str, ...]
    """In lower case, as are those of the images."""
    image_folders: tuple[str, ...] = tuple(name.lower() for name in IMAGE_FOLDERS)


TARGETS: dict[TaskKind, _Kind] = {
    "depth": _Kind("depth map", (".npy", ".png"), ("depth",)),
    "semantic": _Kind("mask", (".png",), ("masks", "segmentationclass", "annotations", "labels")),
    "image": _Kind(
        "target", IMAGE_SUFFIXES, ("targets", "hr", "clean", "gt", "high"), ("images", "inputs", "lr", "noisy", "low")
    ),
}


def is_a_target(relative: Path) -> bool:
    return any(part.lower() in kind.folders for kind in TARGETS.values() for part in relative.parts[:-1])


def _inside(folder: Path, names: Collection[str], suffixes: Collection[str]) -> Path | None:
    present = {each.name.lower(): each for each in folder.iterdir() if each.is_dir()} if folder.is_dir() else {}
    return next((present[name] for name in names if name in present and find_files(present[name], suffixes)), None)


def _roots(folder: Path, kind: _Kind, names: Collection[str]) -> tuple[Path, Path] | None:
    """The images' folder and the targets', given either, one below either, or the folder that holds both."""
    if targets := _inside(folder, names, kind.suffixes):
        return _inside(folder, kind.image_folders, IMAGE_SUFFIXES) or folder, targets
    for place in [folder.absolute(), *folder.absolute().parents][:3]:
        below, name = folder.absolute().relative_to(place), place.name.lower()
        if name in kind.image_folders and (targets := _inside(place.parent, names, kind.suffixes)):
            return folder, targets / below
        if name in names and (images := _inside(place.parent, kind.image_folders, IMAGE_SUFFIXES)):
            return images / below, folder
    return None


def paired_with_targets(folder: Path, task: TaskKind, only: Collection[Path] | None, named: str) -> Dataset | None:
    """`named` is the targets' folder, if a dataset's YAML says it."""
    kind = TARGETS[task]
    if (roots := _roots(folder, kind, [named.lower()] if named else kind.folders)) is None:
        return None
    (image_root, target_root), noun = roots, kind.noun
    targets = files_by_key(target_root, kind.suffixes)
    images = [each for each in find_files(image_root) if target_root not in each.parents and (not only or each in only)]
    examples = [
        Example(each, target=targets[key]) for each in images if (key := pairing_key(each, image_root)) in targets
    ]
    if not examples:
        raise GraphfixError(f"No {noun} in {target_root} has the name of an image under {image_root}.")
    notes = [f"Images with no {noun}, left out: {bare}."] if (bare := len(images) - len(examples)) else []
    return Dataset(f"{noun}s in {target_root}", examples, numbered_as_model=True, notes=notes)


def renumbering(described: DatasetYaml) -> dict[int, int]:
    mapping = described.document.get("label_mapping") or {}
    try:
        return {int(old) % 256: UNSEEN if new == "ignore_label" else int(new) % 256 for old, new in mapping.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise GraphfixError(f"The label_mapping of {described.path} must give a number for each number.") from error


def read_depth(path: Path, units_per_metre: float | None) -> np.ndarray:
    """Zero means not measured."""
    try:
        if path.suffix.lower() == ".npy":
            stored = np.load(path).squeeze()
        else:
            with open_image(path) as image:
                stored = np.asarray(image)
    except (OSError, ValueError, EOFError) as error:
        raise GraphfixError(f"Cannot read the depth map {path}: {error}") from error
    if stored.ndim != 2 or stored.dtype.kind not in "iuf":
        raise GraphfixError(f"{path} is {stored.dtype} {list(stored.shape)}, not one depth for each pixel.")
    if units_per_metre is None and stored.dtype.kind != "f":
        raise GraphfixError(
            f"{path} holds whole numbers in an unknown unit. Pass --depth-scale 1000 for millimetres, or 256 for KITTI."
        )
    return stored / (units_per_metre or 1.0)


class MaskReader:
    """A pixel's value is its class, and 255 is no label. For two classes, a set may be black and white instead."""

    def __init__(self, dataset: Dataset, class_count: int | None) -> None:
        self._dataset, self._count = dataset, class_count

    @cached_property
    def _is_black_and_white(self) -> bool:
        """One mask cannot tell: it may hold just the background and some pixels with no label."""
        examples = self._dataset.examples[:: 1 + len(self._dataset.examples) // _LOOKED_AT]
        counts = sum(np.bincount(_values(each.target).ravel(), minlength=256) for each in examples if each.target)
        return self._count == 2 and not self._dataset.renumbered and bool(np.sum(counts[128:]) > 20 * counts[1])  # type: ignore[index]

    def __call__(self, path: Path) -> np.ndarray:
        values = _values(path)
        if self._is_black_and_white:
            return (values > 127).astype(np.uint8)
        classes = np.array([self._dataset.renumbered.get(each, each) for each in range(256)], np.uint8)[values]
        if self._count and (last := classes[classes != UNSEEN].max(initial=0)) >= self._count:
            raise GraphfixError(f"Class {last} is in {path}, but the model's last is {self._count - 1}.")
        return classes


def _values(path: Path) -> np.ndarray:
    with open_image(path) as image:
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
        if image.mode in ("RGB", "RGBA", "LA"):
            values = _from_colours(image, path)
    if values.max() > UNSEEN:
        raise GraphfixError(f"{path} has values up to {values.max()}, and a class is a number below {UNSEEN}.")
    return values.astype(np.uint8)


def _from_colours(image: Image.Image, path: Path) -> np.ndarray:
    """Greys are numbers. Pascal VOC's colours spread a number's bits over the channels' highest ones."""
    colours = np.asarray(image.convert("RGB")).astype(int)
    if (colours == colours[..., :1]).all() and not np.isin(np.unique(colours), (0, 128)).all():
        return colours[..., 0]
    if (colours & 31).any():
        raise GraphfixError(
            f"{path} is in colours that name no class. Save each pixel's class number, in grey or a palette."
        )
    return np.sum([(colours[..., bit % 3] >> (7 - bit // 3) & 1) << bit for bit in range(8)], 0)
