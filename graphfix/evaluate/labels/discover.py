"""Find the labels that suit a task, given a label file or a folder."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from graphfix.data.dataset_yaml import DatasetYaml, Split, is_yaml, split_folder
from graphfix.data.images import IMAGE_SUFFIXES, find_files
from graphfix.data.text_files import read_yaml
from graphfix.errors import GraphfixError
from graphfix.evaluate.labels.class_table import TABLE_SUFFIXES, class_key, is_class_table, read_class_table
from graphfix.evaluate.labels.coco import has_keypoints, has_shapes, is_coco, looks_like_coco, read_coco, read_json
from graphfix.evaluate.labels.dataset import ClassKey, Dataset, Example, Wanted
from graphfix.evaluate.labels.layout import ImageFinder, files_by_key, pairing_key, twin_folders
from graphfix.evaluate.labels.names import numbered, read_names
from graphfix.evaluate.labels.targets import TARGETS, is_a_target, paired_with_targets, renumbering
from graphfix.evaluate.labels.text_lines import read_text_lines, text_beside_images
from graphfix.evaluate.labels.voc import read_voc_example
from graphfix.evaluate.labels.yolo_text import read_yolo_objects
from graphfix.evaluate.predictions import OBJECT_TASKS

NAME_FILES = ("data.yaml", "names.txt", "classes.txt", "obj.names")


def find_labels(path: Path, wanted: Wanted, split: Split = "val") -> Dataset | None:
    """None means that `path` holds samples with no labels for this task. `split` is for a dataset that has several."""
    if not path.exists():
        raise GraphfixError(f"There is no file or folder {path}.")
    task, suffix = wanted.task, path.suffix.lower()
    if path.is_dir():
        if task == "classification":
            return _class_folder(path, split)
        if task == "text":
            return read_text_lines(_only(tables)) if (tables := _tables(path)) else text_beside_images(path)
        if task in OBJECT_TASKS and (found := _coco_in(path, wanted)):
            return found
        if (described := DatasetYaml.within(path)) and described.has("val"):
            return _described_by_yaml(described, wanted, split)
        return _beside_the_images(path, wanted)
    if suffix in IMAGE_SUFFIXES or suffix in (".npy", ".npz"):
        return None
    if task in ("classification", "text"):
        if suffix in TABLE_SUFFIXES:
            return read_class_table(path) if task == "classification" else read_text_lines(path)
        files = "a .csv, .tsv or .txt table"
    elif is_yaml(path):
        return _described_by_yaml(DatasetYaml.read(path), wanted, split)
    elif task in OBJECT_TASKS and suffix == ".json":
        return read_coco(path, read_json(path), wanted)
    else:
        files = "a .json or .yaml file" if task in OBJECT_TASKS else "a .yaml file"
    raise GraphfixError(f"The model's task is {task}, so --data takes {files}, or a folder, not {path}.")


def images_near(path: Path) -> list[Path]:
    """Those that `path` may have labels for. They show a model's task, which says what labels to look for."""
    described = DatasetYaml.within(path) if path.is_dir() else DatasetYaml.read(path) if is_yaml(path) else None
    if described and described.has("val"):
        return described.images("val")
    if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
        return [path]
    root = twin_folders(path)[0] if path.is_dir() else ImageFinder(path).root
    return [image for image in find_files(root) if not is_a_target(image.relative_to(root))]


def _coco_in(folder: Path, wanted: Wanted) -> Dataset | None:
    paths = sorted({*folder.glob("[!.]*.json"), *folder.glob("[Aa]nnotations/[!.]*.json")})
    documents = {path: document for path in paths if looks_like_coco(path) and is_coco(document := read_json(path))}
    suited = [path for path, document in documents.items() if has_keypoints(document) == bool(wanted.joints)]
    suited = [path for path in suited if wanted.has_shapes and has_shapes(documents[path])] or suited
    if choices := suited or ([] if wanted.joints else list(documents)):
        path = _only(choices)
        return read_coco(path, documents[path], wanted)
    return None


def _described_by_yaml(described: DatasetYaml, wanted: Wanted, split: Split) -> Dataset:
    path, split = described.path, split if described.has(split) else "val"
    parts = [_entry(described, place, wanted, split) for place in described.places(split)]
    if len({part.numbered_as_model for part in parts}) > 1:
        raise GraphfixError(f"The `{split}` entries of {path} mix YOLO and VOC labels.")
    dataset = replace(
        parts[0],
        origin=parts[0].origin if len(parts) == 1 else f"labels that {path} names",
        examples=list({example.image: example for part in parts for example in part.examples}.values()),
        notes=[note for part in parts for note in part.notes],
        renumbered=renumbering(described),
    )
    classes: dict[ClassKey, str] = dict(numbered(described.document.get("names")).items())
    return replace(dataset, classes=classes) if classes and dataset.numbered_as_model else dataset


def _entry(described: DatasetYaml, place: Path, wanted: Wanted, split: Split) -> Dataset:
    folder = str(described.document.get("masks_dir", "")) if wanted.task == "semantic" else ""
    if place.is_dir():
        dataset = _beside_the_images(place, wanted, None, folder)
    else:
        dataset = _listed_images(place, described, wanted, folder)
    if not dataset:
        raise GraphfixError(f"{described.path} names {place} as `{split}`, but that has no images with labels.")
    return dataset


def _listed_images(listing: Path, described: DatasetYaml, wanted: Wanted, masks: str) -> Dataset | None:
    """A file with the path of an image on each line."""
    images, missing = described.listed(listing)
    notes = [f"Labelled images not found and left out: {len(missing)}, such as {missing[0]}."] if missing else []
    folders, only = dict.fromkeys(image.parent for image in images), set(images)
    labelled = {folder: _beside_the_images(folder, wanted, only, masks) for folder in folders}
    if (first := next(filter(None, labelled.values()), None)) is None:
        return None
    examples = [example for part in labelled.values() if part for example in part.examples]
    notes += [note for part in labelled.values() if part for note in part.notes]
    notes += [f"{folder} has no labels, so its images were left out." for folder, part in labelled.items() if not part]
    return replace(first, origin=f"labels of the images in {listing}", examples=examples, notes=notes)


def _beside_the_images(
    folder: Path, wanted: Wanted, only: Collection[Path] | None = None, masks: str = ""
) -> Dataset | None:
    if wanted.task in TARGETS:
        return paired_with_targets(folder, wanted.task, only, masks)
    return _file_per_image(folder, wanted, only)


def _file_per_image(folder: Path, wanted: Wanted, only: Collection[Path] | None) -> Dataset | None:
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
            Example(image, read_yolo_objects(files[key], wanted) if key in files else (), (1, 1))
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


def _tables(folder: Path) -> list[Path]:
    return [
        path for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() in TABLE_SUFFIXES and is_class_table(path)
    ]


def _class_folder(folder: Path, split: Split) -> Dataset | None:
    if tables := _tables(folder):
        return read_class_table(_only(tables))
    folder = split_folder(folder, split)
    images = [image.relative_to(folder) for image in find_files(folder)]
    names = sorted({image.parts[0] for image in images})
    if len(names) < 2 or any(len(image.parts) == 1 for image in images):
        return None
    examples = [Example(folder / image, label=class_key(image.parts[0])) for image in images]
    classes = {class_key(name): name for name in names}
    return Dataset(f"class folders in {folder}", examples, classes, numbered_as_model=True)


def _only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise GraphfixError(f"There are several label files: {', '.join(map(str, paths))}. Pass one as --data.")
    return paths[0]
