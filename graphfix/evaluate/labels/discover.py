"""Find the labels that suit a task, given a label file or a folder."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from graphfix.data.images import IMAGE_SUFFIXES, find_files
from graphfix.errors import GraphfixError
from graphfix.evaluate.labels.class_table import TABLE_SUFFIXES, class_key, is_class_table, read_class_table
from graphfix.evaluate.labels.coco import has_keypoints, is_coco, looks_like_coco, read_coco, read_json
from graphfix.evaluate.labels.dataset import ClassKey, Dataset, Example, read_text
from graphfix.evaluate.labels.depth_maps import DEPTH_SUFFIXES
from graphfix.evaluate.labels.layout import ImageFinder, files_by_key, pairing_key, twin_folders
from graphfix.evaluate.labels.names import numbered, read_names, read_yaml
from graphfix.evaluate.labels.voc import read_voc_example
from graphfix.evaluate.labels.yolo_text import read_yolo_objects
from graphfix.evaluate.predictions import TaskKind

NAME_FILES = ("data.yaml", "names.txt", "classes.txt", "obj.names")


def find_labels(path: Path, task: TaskKind, joints: int = 0) -> Dataset | None:
    """None means that `path` holds samples with no labels for this task."""
    if not path.exists():
        raise GraphfixError(f"There is no file or folder {path}.")
    if path.is_dir():
        if task == "depth":
            return _depth_folder(path)
        return _class_folder(path) if task == "classification" else _object_folder(path, joints)
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES or suffix in (".npy", ".npz"):
        return None
    if task == "classification" and suffix in TABLE_SUFFIXES:
        return read_class_table(path)
    if task in ("detection", "keypoints") and suffix == ".json":
        return read_coco(path, read_json(path))
    if task in ("detection", "keypoints") and suffix in (".yaml", ".yml"):
        return _described_by_yaml(path, joints)
    files = {"classification": "a .csv, .tsv or .txt table, or ", "depth": ""}.get(task, "a .json or .yaml file, or ")
    raise GraphfixError(f"The model's task is {task}, so --data takes {files}a folder, not {path}.")


def _object_folder(folder: Path, joints: int) -> Dataset | None:
    paths = sorted({*folder.glob("[!.]*.json"), *folder.glob("[Aa]nnotations/[!.]*.json")})
    documents = {path: document for path in paths if looks_like_coco(path) and is_coco(document := read_json(path))}
    suited = [path for path, document in documents.items() if has_keypoints(document) == bool(joints)]
    if choices := suited or ([] if joints else list(documents)):
        path = _only(choices)
        return read_coco(path, documents[path])
    if (folder / "data.yaml").is_file() and "val" in read_yaml(folder / "data.yaml"):
        return _described_by_yaml(folder / "data.yaml", joints)
    return _file_per_image(folder, joints)


def _described_by_yaml(path: Path, joints: int) -> Dataset:
    document = read_yaml(path)
    entries = document.get("val")
    entries = [entries] if isinstance(entries, str) else entries
    if not isinstance(entries, list) or not entries or not all(entry and isinstance(entry, str) for entry in entries):
        raise GraphfixError(f"{path} needs a `val` entry: a folder of images, a file that lists them, or several.")
    parts = [_val_entry(path, str(document.get("path", "")), entry.replace("\\", "/"), joints) for entry in entries]
    if len({part.numbered_as_model for part in parts}) > 1:
        raise GraphfixError(f"The `val` entries of {path} mix YOLO and VOC labels.")
    dataset = replace(
        parts[0],
        origin=parts[0].origin if len(parts) == 1 else f"labels that {path} names",
        examples=list({example.image: example for part in parts for example in part.examples}.values()),
        notes=[note for part in parts for note in part.notes],
    )
    classes: dict[ClassKey, str] = dict(numbered(document.get("names")).items())
    return replace(dataset, classes=classes) if classes and dataset.numbered_as_model else dataset


def _val_entry(path: Path, root: str, written: str, joints: int) -> Dataset:
    # `root` is often from another computer, and Roboflow starts `val` with a needless "../".
    places = [path.parent / root / written, path.parent / written.removeprefix("../")]
    place = next((place for place in places if place.exists()), None)
    dataset = place and (_file_per_image(place, joints) if place.is_dir() else _listed_images(place, path, joints))
    if not dataset:
        raise GraphfixError(f"{path} names {written} as `val`, but {place or places[0]} has no images with labels.")
    return dataset


def _listed_images(listing: Path, yaml_file: Path, joints: int) -> Dataset | None:
    """A file with the path of an image on each line."""
    lines = [line.strip().replace("\\", "/") for line in read_text(listing).splitlines() if line.strip()]
    beside = yaml_file.absolute().parent
    finder = ImageFinder(listing, beside if listing.resolve().is_relative_to(beside.resolve()) else None)
    found = (path if (path := listing.parent / line).is_file() else finder.find(line) for line in lines)
    images = dict.fromkeys(Path(os.path.normpath(image.absolute())) for image in found if image)
    notes = finder.notes(len(images))
    labelled = {
        folder: _file_per_image(folder, joints, images) for folder in dict.fromkeys(image.parent for image in images)
    }
    if (first := next(filter(None, labelled.values()), None)) is None:
        return None
    examples = [example for part in labelled.values() if part for example in part.examples]
    notes += [note for part in labelled.values() if part for note in part.notes]
    notes += [f"{folder} has no labels, so its images were left out." for folder, part in labelled.items() if not part]
    return replace(first, origin=f"labels of the images in {listing}", examples=examples, notes=notes)


def _file_per_image(folder: Path, joints: int, only: Collection[Path] | None = None) -> Dataset | None:
    image_root, label_root = twin_folders(folder)
    images = [
        (pairing_key(image, image_root), image) for image in find_files(image_root) if only is None or image in only
    ]
    keys = {key for key, _ in images}
    places = [place / name for place in (label_root, label_root.absolute().parent) for name in NAME_FILES]
    names_file = next((place for place in places if place.is_file() and _has_names(place)), None)
    for suffix in (".txt", ".xml"):
        files = {key: path for key, path in files_by_key(label_root, [suffix]).items() if key in keys}
        if not files:
            continue
        names = read_names(names_file) if names_file else {}
        bare = len(images) - sum(key in files for key, _ in images)
        if suffix == ".xml":
            examples = [read_voc_example(files[key], image) for key, image in images if key in files]
            notes = [f"Images with no XML file, left out: {bare}."] if bare else []
            return Dataset(f"VOC labels in {label_root}", examples, {n: n for n in names.values()}, notes=notes)
        examples = [
            Example(image, read_yolo_objects(files[key], joints) if key in files else (), (1, 1))
            for key, image in images
        ]
        notes = [f"Images with no label file, counted as empty: {bare}."] if bare else []
        origin = f"YOLO labels in {label_root}"
        return Dataset(origin, examples, dict(names.items()), numbered_as_model=True, notes=notes)
    texts = find_files(label_root, (".txt", ".xml")) if only is None else []
    if strays := [path for path in texts if path.parent.name.lower() in ("labels", "annotations")]:
        raise GraphfixError(f"No label file, such as {strays[0]}, has the name of an image under {image_root}.")
    return None


def _has_names(path: Path) -> bool:
    return path.suffix != ".yaml" or bool(numbered(read_yaml(path).get("names")))


def _class_folder(folder: Path) -> Dataset | None:
    files = sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in TABLE_SUFFIXES)
    if tables := [path for path in files if is_class_table(path)]:
        return read_class_table(_only(tables))
    images = [image.relative_to(folder) for image in find_files(folder)]
    names = sorted({image.parts[0] for image in images})
    if len(names) < 2 or any(len(image.parts) == 1 for image in images):
        return None
    examples = [Example(folder / image, label=class_key(image.parts[0])) for image in images]
    classes = {class_key(name): name for name in names}
    return Dataset(f"class folders in {folder}", examples, classes, numbered_as_model=True)


def _depth_folder(folder: Path) -> Dataset | None:
    image_root, label_root = twin_folders(folder)
    if label_root.name != "depth" and (label_root / "depth").is_dir():
        label_root /= "depth"
    if label_root.name != "depth":
        return None
    maps = files_by_key(label_root, DEPTH_SUFFIXES)
    images = [image for image in find_files(image_root) if label_root not in image.parents]
    examples = [Example(image, depth=maps.get(pairing_key(image, image_root))) for image in images]
    paired = [example for example in examples if example.depth]
    if not paired:
        raise GraphfixError(f"No depth map in {label_root} has the name of an image under {image_root}.")
    bare = len(examples) - len(paired)
    notes = [f"Images with no depth map, left out: {bare}."] if bare else []
    return Dataset(f"depth maps in {label_root}", paired, notes=notes)


def _only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise GraphfixError(f"There are several label files: {', '.join(map(str, paths))}. Pass one as --data.")
    return paths[0]
