"""Score one model on labelled images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphfix.data.images import read_image
from graphfix.data.inputs import LUMA
from graphfix.data.preprocess import AS_IT_IS
from graphfix.errors import GraphfixError
from graphfix.evaluate.class_choice import class_numbers
from graphfix.evaluate.label_doubts import Confusion
from graphfix.evaluate.labels.dataset import ClassKey, Dataset, Example, TrueObject
from graphfix.evaluate.labels.names import (
    OTHER,
    check_name_count,
    match_classes,
    names_in_metadata,
    read_names,
    source_classes,
)
from graphfix.evaluate.labels.targets import MaskReader, read_depth
from graphfix.evaluate.maps import UNSEEN, on_cells, resampled
from graphfix.evaluate.naming import names_of, text_of
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import OBJECT_TASKS, Joints, Objects, Picture, TextLine
from graphfix.evaluate.predictor import Predictor
from graphfix.evaluate.tallies import tally_for

_Pairing = Callable[[Example, np.ndarray], tuple[Any, Any] | None]
"""The truth and the prediction for an example and its picture. None leaves it out."""


class NothingToScore(GraphfixError):
    """The examples hold no label for the model's task."""


@dataclass(frozen=True)
class LabelledScore:
    metrics: dict[str, float]
    by_class: dict[str, float]
    images: int
    notes: list[str]
    other_order: str | None
    """What shows that the labels' classes are not numbered as the model's."""


def score_with_labels(
    predictor: Predictor,
    dataset: Dataset,
    examples: Sequence[Example],
    options: EvalOptions,
    advance: Callable[[], None],
) -> LabelledScore:
    if len(predictor.runner.inputs) > 1:
        raise GraphfixError("A model with several inputs cannot be fed from labelled images. Use a .npz file.")
    pairing, notes = _PAIRINGS.get(predictor.kind, _with_classes)(predictor, dataset, options)
    tally = tally_for(predictor.blank_prediction, dataset.joint_names, options.confidence)
    skipped, confusion, count = [], Confusion(), 0
    for example in examples:
        advance()
        try:
            picture = read_image(example.image)
        except GraphfixError as error:
            skipped.append(f"{error} It was skipped.")
            continue
        if (pair := pairing(example, picture)) is not None:
            try:
                tally.add(*pair)
            except GraphfixError as error:
                raise GraphfixError(f"{str(error).removesuffix('.')}, for {example.image}.") from error
            confusion.add(*pair)
            count += 1
    if not (metrics := tally.metrics()):
        cause = skipped[0] if len(skipped) == len(examples) else f"The model's task is {predictor.kind}."
        raise NothingToScore(f"The {dataset.origin} give nothing to score in {len(examples)} images. {cause}")
    if predictor.kind == "instances" and "mask AP" not in metrics:
        notes = [*notes, "The labels have no polygons, so only the boxes are scored."]
    names = _class_names(predictor, dataset, options) if tally.by_class() else {}
    by_class = {names.get(number, str(number)): points for number, points in tally.by_class().items()}
    if len(by_class) < len(tally.by_class()):
        by_class = {f"{names.get(number, '')} ({number})": points for number, points in tally.by_class().items()}
    other_order = confusion.other_order(names_in_metadata(predictor.info.metadata))
    return LabelledScore(metrics, by_class, count, [*dataset.notes, *notes, *skipped], other_order)


def _class_names(predictor: Predictor, dataset: Dataset, options: EvalOptions) -> dict[int, str]:
    """The model's own, or else those of the labels."""
    if predictor.kind not in OBJECT_TASKS:
        theirs = {key: name for key, name in dataset.classes.items() if isinstance(key, int)}
        return names_of(predictor, options.names) or ({} if source_classes(predictor.info.metadata) else theirs)
    numbers = class_numbers_of(predictor, dataset, options)[0]
    theirs = {number: dataset.classes.get(key, str(key)) for key, number in numbers.items()}
    return theirs if isinstance(predictor.blank_prediction, Joints) else theirs | names_of(predictor, options.names)


def _with_classes(predictor: Predictor, dataset: Dataset, options: EvalOptions) -> tuple[_Pairing, Sequence[str]]:
    numbers, notes = class_numbers_of(predictor, dataset, options)

    def pairing(example: Example, picture: np.ndarray) -> tuple[Any, Any] | None:
        if example.label is not None:
            return (numbers[example.label], predictor.on_picture(picture)) if example.label in numbers else None
        wanted = [each for each in example.objects_in(*picture.shape[1::-1]) if each.label in numbers]
        objects = [replace(each, label=numbers[each.label]) for each in wanted]
        top_down = isinstance(predictor.blank_prediction, Joints)
        return objects, _each_person(predictor, picture, objects) if top_down else predictor.on_picture(picture)

    return pairing, notes


def _of_its_size(values: np.ndarray, example: Example, picture: np.ndarray) -> np.ndarray:
    if values.shape != picture.shape[:2]:
        raise GraphfixError(
            f"{example.target} is not {picture.shape[1]}x{picture.shape[0]}, the size of {example.image}."
        )
    return values


def _with_depths(predictor: Predictor, dataset: Dataset, options: EvalOptions) -> tuple[_Pairing, Sequence[str]]:
    def pairing(example: Example, picture: np.ndarray) -> tuple[Any, Any]:
        assert example.target is not None
        truth = _of_its_size(read_depth(example.target, options.depth_scale), example, picture)
        return truth, predictor.on_picture(picture)

    return pairing, []


def _with_masks(predictor: Predictor, dataset: Dataset, options: EvalOptions) -> tuple[_Pairing, Sequence[str]]:
    numbers, _, count = source_classes(predictor.info.metadata) or (None, {}, predictor.class_count)
    if options.classes and not numbers:
        raise GraphfixError("--classes: this semantic model has all its classes, and the table gives each one's IoU.")
    read, own = MaskReader(dataset, count), np.arange(UNSEEN + 1, dtype=np.uint8)
    if numbers:
        own[:UNSEEN] = [numbers.index(each if each in numbers else OTHER) for each in range(UNSEEN)]

    def pairing(example: Example, picture: np.ndarray) -> tuple[Any, Any]:
        assert example.target is not None
        return own[_of_its_size(read(example.target), example, picture)], predictor.on_picture(picture)

    return pairing, []


def _with_pictures(predictor: Predictor, dataset: Dataset, options: EvalOptions) -> tuple[_Pairing, Sequence[str]]:
    def pairing(example: Example, picture: np.ndarray) -> tuple[Any, Any]:
        found = predictor.on_picture(picture)
        assert example.target is not None and isinstance(found, Picture)
        truth = read_image(example.target).astype(np.float32)
        size = truth.shape[1], truth.shape[0]
        if abs(size[0] * picture.shape[0] / (size[1] * picture.shape[1]) - 1) > 0.02:
            raise GraphfixError(f"{example.target} has another shape than {example.image}.")
        if found.pixels.shape[1:] != truth.shape[:2]:
            found = Picture(resampled(found.pixels, on_cells(AS_IT_IS, size, found.pixels.shape), size))
        return np.moveaxis(truth @ LUMA if len(found.pixels) == 1 else truth, 2, 0), found

    return pairing, []


def _with_texts(predictor: Predictor, dataset: Dataset, options: EvalOptions) -> tuple[_Pairing, Sequence[str]]:
    if not (characters := names_of(predictor, options.names)):
        raise GraphfixError("The model does not name its characters. Pass --names FILE, with one a line, in its order.")

    def pairing(example: Example, picture: np.ndarray) -> tuple[Any, Any]:
        line = predictor.on_picture(picture)
        assert isinstance(line, TextLine)
        return example.text, text_of(line, characters).strip()

    return pairing, []


_PAIRINGS = {"depth": _with_depths, "semantic": _with_masks, "image": _with_pictures, "text": _with_texts}


def class_numbers_of(
    predictor: Predictor, dataset: Dataset, options: EvalOptions
) -> tuple[Mapping[ClassKey, int], Sequence[str]]:
    blank = predictor.blank_prediction
    if isinstance(blank, Joints):
        return {each.label: 0 for example in dataset.examples for each in example.objects}, []
    metadata = predictor.info.metadata
    numbers, names, count = source_classes(metadata) or (None, names_in_metadata(metadata), predictor.class_count)
    names = read_names(options.names) if options.names else names
    check_name_count(names, options.names, count)
    matched, notes = match_classes(dataset, names, count)
    if numbers is None and not options.classes:
        return matched, notes
    chosen = class_numbers(options.classes, names, count) if options.classes else numbers or []
    own = {number: number for number in chosen} if numbers is None else {old: new for new, old in enumerate(numbers)}
    if missing := [names.get(number, number) for number in chosen if number not in own]:
        raise GraphfixError(f"A model was narrowed to other classes, and lacks {missing[0]!r}.")
    kept = {key: own[number] for key, number in matched.items() if number in chosen}
    return kept, [*notes, f"Only these classes are scored: {', '.join(str(names.get(n, n)) for n in chosen)}."]


def _each_person(predictor: Predictor, picture: np.ndarray, truth: Sequence[TrueObject]) -> Objects:
    people = [predictor.on_person(picture, each.box) for each in truth if each.has_joints]
    return Objects(
        np.reshape([person.boxes for person in people], (-1, 4)),
        np.ravel([person.scores for person in people]),
        np.zeros(len(people), int),
        np.concatenate([np.asarray(person.keypoints) for person in people]) if people else None,
    )
