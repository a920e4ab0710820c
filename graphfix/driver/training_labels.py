"""Reads `--labels` for recovery, and keeps the images that the build is scored on out of it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphfix.data.images import find_files, prepare, read_image, warp
from graphfix.data.inputs import Feeds, image_tensor
from graphfix.data.preprocess import UNKNOWN, ImageTransform
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError, read_file
from graphfix.evaluate.dense import dense_decoder
from graphfix.evaluate.labels.dataset import ClassKey, Example, TrueObject
from graphfix.evaluate.labels.discover import find_labels
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import Objects, joint_count
from graphfix.evaluate.predictor import Predictor
from graphfix.evaluate.with_labels import NothingToScore, class_numbers_of, score_with_labels
from graphfix.ir.network import Network
from graphfix.train.labelled import Labelled, Truth

_ZOOMS, _SHIFT = (0.75, 1.3), 0.1
_CHECKED = 64
_LEAST_SEEN = 0.4
"""An object with less of its box left in the picture is neither a hit nor a miss."""


def read_labels(path: Path, data: Path | None, source: Source) -> Labelled:
    if source.preprocess is None:
        raise GraphfixError(f"--labels: {UNKNOWN}")
    predictor, scoring = source.predictor(), source.scoring
    decoder, dataset = _decoder(source.network(), predictor), find_labels(path, predictor.wanted, "train")
    if not dataset or len(dataset.examples) < 2:
        raise GraphfixError(f"--labels: {path} does not hold {predictor.kind} labels for two or more images")
    numbers = class_numbers_of(predictor, dataset, scoring)[0]
    dataset = replace(
        dataset, examples=[each for each in dataset.examples if each.label is None or each.label in numbers]
    )
    examples = [dataset.examples[at] for at in np.random.default_rng(0).permutation(len(dataset.examples))]
    contents = {_digest(example.image): example.image for example in examples}
    if data is not None:
        scored = find_labels(data, predictor.wanted)
        images = [each.image for each in scored.examples] if scored else find_files(data) if data.is_dir() else [data]
        if twice := [image for image in images if image.is_file() and _digest(image) in contents]:
            raise GraphfixError(
                f"--labels and --data share {len(twice)} of their images, such as {contents[_digest(twice[0])]}. "
                "A score on images that were trained on would flatter the build"
            )
    # Training is what a model that merely scores low needs, so only the classes' order is checked.
    with suppress(NothingToScore):
        if why := score_with_labels(predictor, dataset, examples[:_CHECKED], scoring, lambda: None).other_order:
            raise GraphfixError(f"--labels: they would teach the model wrong classes, since {why}")

    def read(index: int, rng: np.random.Generator | None) -> tuple[Feeds, Truth]:
        return _sample(examples[index], numbers, predictor, rng)

    images_digest = hashlib.sha256("".join(contents).encode()).hexdigest()
    return Labelled(len(examples), read, decoder, images_digest, _truths_digest(examples, numbers, scoring))


def _truths_digest(examples: Sequence[Example], numbers: Mapping[ClassKey, int], scoring: EvalOptions) -> str:
    def plain(each: TrueObject) -> list[object]:
        points = None if each.keypoints is None else each.keypoints.tolist()
        return [numbers.get(each.label), each.box.tolist(), each.ignored, points]

    truths = [[None if e.label is None else numbers[e.label], *map(plain, e.objects)] for e in examples]
    return hashlib.sha256(json.dumps([truths, scoring.decoder, scoring.anchors, scoring.xy_scale]).encode()).hexdigest()


def _digest(image: Path) -> str:
    return hashlib.sha256(read_file(image)).hexdigest()


def _decoder(network: Network, predictor: Predictor) -> Network | None:
    name = predictor.decoder.name
    if len(network.inputs) == 1 and predictor.kind == "classification":
        return None
    if len(network.inputs) == 1 and predictor.kind != "oriented" and (decoded := dense_decoder(network, predictor)):
        return decoded.network
    raise GraphfixError(
        "--labels is for classifiers, and for detectors of upright boxes that score every anchor, with one input; "
        f"this model's decoder is {name}"
    )


def _sample(
    example: Example, numbers: Mapping[ClassKey, int], predictor: Predictor, rng: np.random.Generator | None
) -> tuple[Feeds, Truth]:
    """Never mirrored, which can change a label."""
    picture, spec, preprocess = read_image(example.image), predictor.input, predictor.preprocess
    if rng is None:
        tensor, placement = prepare(picture, spec, preprocess)
    else:
        usual = preprocess.placement(picture.shape[1::-1], spec.size)
        zoom = rng.uniform(*_ZOOMS)
        size = np.array(spec.size)
        offset = (np.array(usual.offset) - size / 2) * zoom + size * rng.uniform(0.5 - _SHIFT, 0.5 + _SHIFT, 2)
        placement = ImageTransform((usual.scale[0] * zoom, usual.scale[1] * zoom), (offset[0], offset[1]))
        tensor = image_tensor(warp(picture, placement, spec.size), spec, preprocess)
    if example.label is not None:
        return {spec.name: tensor}, numbers[example.label]
    objects = [each for each in example.objects_in(*picture.shape[1::-1]) if each.label in numbers]
    corners = np.reshape([each.box for each in objects], (-1, 2, 2)) * placement.scale + placement.offset
    seen = corners.clip(0, spec.size)
    counts = np.ptp(seen, axis=1).prod(axis=1) > _LEAST_SEEN * np.ptp(corners, axis=1).prod(axis=1)
    counts &= np.array([not each.ignored for each in objects], bool)
    truth = Objects(seen.reshape(-1, 4), 1.0 * counts, np.array([numbers[each.label] for each in objects], int))
    if joints := joint_count(predictor.blank_prediction):
        points = [np.zeros((joints, 3)) if each.keypoints is None else each.keypoints for each in objects]
        moved = np.reshape(points, (-1, joints, 3)) * (*placement.scale, 1) + (*placement.offset, 0)
        truth = replace(truth, keypoints=moved)
    return {spec.name: tensor}, truth
