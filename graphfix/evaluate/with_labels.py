"""Score one model on labelled images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphfix.data.images import read_image
from graphfix.errors import GraphfixError
from graphfix.evaluate.class_choice import class_numbers
from graphfix.evaluate.label_doubts import Confusion
from graphfix.evaluate.labels.dataset import ClassKey, Dataset, Example, TrueObject
from graphfix.evaluate.labels.depth_maps import read_depth
from graphfix.evaluate.labels.names import (
    check_name_count,
    match_classes,
    names_in_metadata,
    read_names,
    source_classes,
)
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import Joints, Objects
from graphfix.evaluate.predictor import Predictor
from graphfix.evaluate.tallies import tally_for


class NothingToScore(GraphfixError):
    """The examples hold no label for the model's task."""


@dataclass(frozen=True)
class LabelledScore:
    metrics: dict[str, float]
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
    numbers, notes = class_numbers_of(predictor, dataset, options)
    tally = tally_for(predictor.blank_prediction, dataset.joint_names)
    skipped, confusion = [], Confusion()
    for example in examples:
        advance()
        try:
            picture = read_image(example.image)
        except GraphfixError as error:
            skipped.append(f"{error} It was skipped.")
            continue
        height, width = picture.shape[:2]
        if example.depth:
            depth = read_depth(example.depth, options.depth_scale)
            if depth.shape != (height, width):
                raise GraphfixError(f"{example.depth} is not {width}x{height}, the size of {example.image}.")
            tally.add(depth, predictor.on_picture(picture))
            continue
        wanted = [each for each in example.objects_in(width, height) if each.label in numbers]
        objects = [replace(each, label=numbers[each.label]) for each in wanted]
        truth = objects if example.label is None else numbers[example.label]
        top_down = isinstance(predictor.blank_prediction, Joints)
        prediction = _each_person(predictor, picture, objects) if top_down else predictor.on_picture(picture)
        tally.add(truth, prediction)
        confusion.add(truth, prediction)
    if not (metrics := tally.metrics()):
        cause = skipped[0] if len(skipped) == len(examples) else f"The model's task is {predictor.task}."
        raise NothingToScore(f"The {dataset.origin} give nothing to score in {len(examples)} images. {cause}")
    other_order = confusion.other_order(names_in_metadata(predictor.info.metadata))
    return LabelledScore(metrics, len(examples) - len(skipped), [*dataset.notes, *notes, *skipped], other_order)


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
    if not isinstance(blank, Objects):
        raise GraphfixError(f"--classes is for detectors, and this model's task is {predictor.task}.")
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
