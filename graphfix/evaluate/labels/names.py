"""Class names, and which of a model's outputs each labelled class is."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import yaml

from graphfix.data.dataset_yaml import is_yaml
from graphfix.data.text_files import read_text, read_yaml
from graphfix.errors import GraphfixError
from graphfix.evaluate.labels.dataset import ClassKey, Dataset

IMAGENET_WITH_BACKGROUND = 1001
SOURCE_CLASSES, SOURCE_NAMES = "source_classes", "source_names"
"""In the metadata of a model that `--classes` narrowed, as JSON: each class's earlier number, and all earlier names.
For a model with no names, the second is how many classes it had."""
OTHER, OTHER_NAME = -1, "other"
"""The earlier number of a semantic map's first class, which takes the pixels of all that were dropped."""
CHARACTERS = "character"
"""In the metadata of a text reader: its alphabet, with a character on each line, as RapidOCR writes it."""


def read_names(path: Path) -> dict[int, str]:
    """From a name on each line, or from the `names` of a dataset YAML."""
    if is_yaml(path):
        names = numbered(read_yaml(path).get("names"))
    else:
        names = numbered([line.strip() for line in read_text(path).splitlines() if line.strip()])
    if not names:
        raise GraphfixError(f"{path} holds no class names.")
    return names


def names_in_metadata(metadata: Mapping[str, str]) -> dict[int, str]:
    """Ultralytics writes a Python dict and others write JSON. YAML reads both."""
    try:
        return numbered(yaml.load(metadata.get("names", ""), yaml.BaseLoader))
    except yaml.YAMLError:
        return {}


def stated_class_count(metadata: Mapping[str, str]) -> int | None:
    """For outputs that hold class numbers, and so do not show it."""
    return _count_in(metadata.get("names", ""))


@lru_cache(8)
def _count_in(names: str) -> int | None:
    return max(names_in_metadata({"names": names}), default=-1) + 1 or None


def as_metadata(names: Mapping[int, str]) -> str:
    return json.dumps({str(number): name for number, name in names.items()}, ensure_ascii=False)


def model_names(metadata: Mapping[str, str], file: Path | None, count: int | None) -> dict[int, str]:
    """Of a model that is not narrowed, from `--names` or else from its metadata. `count` is its number of classes."""
    names = read_names(file) if file else names_in_metadata(metadata)
    check_name_count(names, file, count)
    return names


def check_name_count(names: Mapping[int, str], file: Path | None, count: int | None) -> None:
    """One too many or too few may shift every name after it."""
    if count and names and max(names) != count - 1:
        where = file or "The model's metadata"
        raise GraphfixError(f"{where} names {len(names)} classes, but the model has {count}. Check --names.")


def own_names(metadata: Mapping[str, str], file: Path | None, count: int | None) -> dict[int, str]:
    """By the numbers that a build's outputs have. A file names the source's classes, or just those that were kept."""
    stored, narrowed = names_in_metadata(metadata), source_classes(metadata)
    names = read_names(file) if file else stored
    if file and narrowed and len(narrowed[0]) != len(names):
        check_name_count(names, file, narrowed[2])
        names = {new: names.get(old, OTHER_NAME if old == OTHER else str(old)) for new, old in enumerate(narrowed[0])}
    check_name_count(names, file, count)
    known = set(map(plain_name, stored.values())) if stored.keys() == names.keys() else set()
    for number, name in names.items():
        if plain_name(name) in known and plain_name(name) != plain_name(stored[number]):
            raise GraphfixError(
                f"{file} gives {name!r} to the class that the build calls {stored[number]!r}. Leave --names out, or "
                "build again with it"
            )
    return names


def alphabet(metadata: Mapping[str, str], file: Path | None, count: int, blank: int) -> dict[int, str]:
    """A text reader's character for each class. The list may leave out the blank, and a space at its end."""
    text = read_text(file) if file else metadata.get(CHARACTERS, "")
    characters = [line for line in re.split("\r?\n", text) if line] or list(names_in_metadata(metadata).values())
    if len(characters) == 1:
        characters = list(characters[0])
    if not characters:
        return {}
    if len(characters) == count - 2 and " " not in characters:
        characters.append(" ")
    if len(characters) == count - 1:
        characters.insert(blank, "")
    if len(characters) != count:
        where = file or "The model's metadata"
        raise GraphfixError(f"{where} has {len(characters)} characters, but the model has {count - 1}. Check --names.")
    return {number: each for number, each in enumerate(characters) if number != blank}


def source_classes(metadata: Mapping[str, str]) -> tuple[list[int], dict[int, str], int] | None:
    """Of a narrowed model: each class's earlier number, and the earlier names and count."""
    if SOURCE_CLASSES not in metadata:
        return None
    try:
        numbers, names = (json.loads(metadata[key]) for key in (SOURCE_CLASSES, SOURCE_NAMES))
        return list(map(int, numbers)), numbered(names), names if isinstance(names, int) else len(names)
    except (KeyError, TypeError, ValueError) as error:
        raise GraphfixError(f"The model's {SOURCE_CLASSES} and {SOURCE_NAMES} are damaged: {error}") from error


def numbered(names: object) -> dict[int, str]:
    if isinstance(names, dict) and all(key.isdecimal() for key in names):
        return {int(key): str(name) for key, name in names.items()}
    return dict(enumerate(map(str, names))) if isinstance(names, list) else {}


def match_classes(
    dataset: Dataset, model_names: Mapping[int, str], class_count: int | None
) -> tuple[dict[ClassKey, int], Sequence[str]]:
    """The model's class number for each labelled class, and notes on anything that was assumed."""
    used = {each.label for example in dataset.examples for each in example.objects}
    used |= {example.label for example in dataset.examples if example.label is not None}
    names = {key: dataset.classes.get(key, str(key)) for key in sorted(used, key=str)}
    by_name = {plain_name(name): number for number, name in model_names.items()}
    unknown = [name for name in names.values() if plain_name(name) not in by_name]
    # Some label sets use one name twice (ImageNet has two cranes), and only numbers tell those apart.
    repeated = len(by_name) < len(model_names)
    numbers = [key for key in used if isinstance(key, int)]
    only_numbers = dataset.numbered_as_model and len(numbers) == len(used)
    if not used or not (unknown or (only_numbers and (repeated or not dataset.classes))):
        return {key: by_name[plain_name(name)] for key, name in names.items()}, []

    class_count = class_count or len(model_names) or len(dataset.classes) or None
    notes = []
    if unknown and model_names and dataset.classes:
        notes.append(f"The model has no class {unknown[0]!r}, so classes were matched by position, not by name.")
    if only_numbers:
        if class_count and max(numbers) >= class_count:
            raise GraphfixError(
                f"Class {max(numbers)} is in the {dataset.origin}, but the model's last is {class_count - 1}."
            )
        shift = int(class_count == IMAGENET_WITH_BACKGROUND and max(numbers) < class_count - 1)
        if shift:
            notes.append("The model has 1001 classes, so its first was taken to be the background.")
        return {number: number + shift for number in numbers}, notes
    if len(dataset.classes) == class_count and used <= dataset.classes.keys():
        return {key: position for position, key in enumerate(dataset.classes)}, notes
    problem = (
        f"The model has no class named {', '.join(map(repr, unknown[:5]))}"
        if model_names
        else f"The model does not name its classes, so {unknown[0]!r} cannot be matched to one"
    )
    raise GraphfixError(
        f"{problem} (from the {dataset.origin}). Pass --names FILE, with the model's classes in order, one a "
        "line, spelled as in the labels."
    )


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
