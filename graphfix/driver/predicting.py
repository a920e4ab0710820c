"""Runs models on pictures, and gives what they find."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Literal, overload

import numpy as np
from PIL import Image, ImageOps

from graphfix.data.dataset_yaml import images_of, is_yaml
from graphfix.data.images import IMAGE_SUFFIXES, MAX_PIXELS, as_rgb, find_files, prepare, read_image
from graphfix.data.inputs import Feeds
from graphfix.data.preprocess import UNKNOWN, Preprocess
from graphfix.data.video import is_video, read_frames
from graphfix.driver.opening import ModelOrBuild, Opened, open_any, predictors_of, with_the_builds_classes
from graphfix.errors import GraphfixError
from graphfix.evaluate.class_choice import class_numbers
from graphfix.evaluate.decoders.tables import Selection
from graphfix.evaluate.finding import MOST_SAMPLES
from graphfix.evaluate.labels.names import SOURCE_CLASSES
from graphfix.evaluate.naming import names_of
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import OBJECT_TASKS, Joints, Objects
from graphfix.evaluate.predictor import Predictor, Runner
from graphfix.report.result import Result

MARK = ".predicted"
"""Before the suffix of each file that `graphfix predict` draws. In a folder, those are not predicted on again."""
OnePicture = str | os.PathLike[str] | np.ndarray | Image.Image
Pictures = OnePicture | Sequence[OnePicture]


@overload
def predict(
    model: ModelOrBuild,
    source: Pictures,
    options: EvalOptions | None = None,
    *,
    preprocess: Preprocess | None = None,
    iou: float | None = None,
    stream: Literal[False] = False,
) -> list[Result]: ...
@overload
def predict(
    model: ModelOrBuild,
    source: Pictures,
    options: EvalOptions | None = None,
    *,
    preprocess: Preprocess | None = None,
    iou: float | None = None,
    stream: Literal[True],
) -> Iterator[Result]: ...
def predict(
    model: ModelOrBuild,
    source: Pictures,
    options: EvalOptions | None = None,
    *,
    preprocess: Preprocess | None = None,
    iou: float | None = None,
    stream: bool = False,
) -> list[Result] | Iterator[Result]:
    """One result for each picture: of a file, a folder, a video, an RGB array, a Pillow image, or a list of those.

    With `stream`, each is made as it is asked for, so that a long video fits in memory.
    """
    opened = open_any(model)
    setting = preprocess or (opened.usual_preprocess if opened.model else opened.preprocess)
    results = (each for (each,) in predictions([opened], [setting], source, options or EvalOptions(), iou))
    return results if stream else list(results)


@dataclass(frozen=True)
class _Frame:
    picture: np.ndarray
    path: Path | None = None
    number: int | None = None


def predictions(
    models: Sequence[Opened],
    settings: Sequence[Preprocess | None],
    source: Pictures,
    options: EvalOptions,
    iou: float | None = None,
    skipped: Callable[[GraphfixError], None] | None = None,
) -> Iterator[list[Result]]:
    """Each model's result, picture by picture. Without `skipped`, an unreadable file in a folder is an error."""
    if iou is not None and not 0 <= iou <= 1:
        raise GraphfixError(f"--iou must be from 0 to 1, not {iou:g}.")
    if None in settings:
        raise GraphfixError(UNKNOWN.removesuffix(", or give arrays"))
    if any(len(each.runner.inputs) > 1 for each in models):
        raise GraphfixError(
            "A model with several inputs cannot be fed from one picture. Use `graphfix infer` with a .npz."
        )
    frames = _Lookahead(_frames(source, skipped))

    def samples(runner: Runner, preprocess: Preprocess | None) -> list[Feeds]:
        images = [spec for spec in runner.inputs if spec.layout]
        return [
            {s.name: prepare(each.picture, s, preprocess or Preprocess())[0]} for each in frames.first for s in images
        ]

    options = with_the_builds_classes(options, models)
    views = [_View(each, options, iou) for each in predictors_of(models, settings, options, samples)]
    return ([view(frame) for view in views] for frame in frames)


class _View:
    def __init__(self, predictor: Predictor, options: EvalOptions, iou: float | None) -> None:
        self._predictor, self._names, self._kept = predictor, names_of(predictor, options.names), None
        predictor.selection = Selection(options.confidence, iou)
        if options.classes and SOURCE_CLASSES not in predictor.info.metadata:
            if predictor.kind not in OBJECT_TASKS:
                raise GraphfixError("--classes: this build has all its classes; build it again with that flag")
            self._kept = class_numbers(options.classes, self._names, predictor.class_count)

    def __call__(self, frame: _Frame) -> Result:
        found = self._predictor.on_picture(frame.picture)
        if isinstance(found, Joints):
            found = found.as_objects((0, 0, *frame.picture.shape[1::-1]))
            found = found.only(found.scores > self._predictor.selection.confidence)
        if isinstance(found, Objects) and self._kept is not None:
            found = found.only(np.isin(found.classes, self._kept))
        return Result(frame.picture, found, self._names, frame.path, frame.number)


class _Lookahead:
    """The first frames show a model's task, unless a build has it stored."""

    def __init__(self, frames: Iterator[_Frame]) -> None:
        self._frames = frames

    @cached_property
    def first(self) -> list[_Frame]:
        return list(islice(self._frames, MOST_SAMPLES))

    def __iter__(self) -> Iterator[_Frame]:
        return chain(vars(self).pop("first", ()), self._frames)


def _frames(source: Pictures, skipped: Callable[[GraphfixError], None] | None) -> Iterator[_Frame]:
    if isinstance(source, np.ndarray | Image.Image):
        yield _Frame(_picture(source))
    elif not isinstance(source, str | os.PathLike):
        yield from (frame for each in source for frame in _frames(each, skipped))
    elif not (path := Path(source)).exists():
        raise GraphfixError(f"There is no file or folder {path}.")
    elif path.is_dir() or is_yaml(path):
        yield from _folder(path, skipped)
    elif is_video(path):
        frames = (_Frame(picture, path, number) for number, picture in enumerate(read_frames(path)))
        if (first := next(frames, None)) is None:
            raise GraphfixError(f"{path} holds no frame that can be read")
        yield from chain([first], frames)
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        yield _Frame(read_image(path), path)
    else:
        raise GraphfixError(f"{path} is not an image, a folder or a video. For arrays, use `graphfix infer`.")


def _folder(folder: Path, skipped: Callable[[GraphfixError], None] | None) -> Iterator[_Frame]:
    is_empty = True
    for path in images_of(folder, "val") if is_yaml(folder) else find_files(folder):
        if not path.stem.endswith(MARK):
            try:
                picture = read_image(path)
            except GraphfixError as error:
                if skipped is None:
                    raise
                skipped(error)
                continue
            is_empty = False
            yield _Frame(picture, path)
    if is_empty:
        raise GraphfixError(f"There are no readable images in {folder} or its subfolders.")


def _picture(given: np.ndarray | Image.Image) -> np.ndarray:
    if isinstance(given, np.ndarray):
        is_shaped = given.ndim == 2 or (given.ndim == 3 and given.shape[2] in (1, 3, 4))
        if given.dtype != np.uint8 or not is_shaped or not given.size:
            raise GraphfixError(
                f"A picture is uint8 [height, width, 3] in RGB order, or grey; not {given.dtype} {list(given.shape)}."
            )
        given = Image.fromarray(given[..., 0] if given.shape[2:] == (1,) else given)
    if given.width * given.height > MAX_PIXELS:
        raise GraphfixError(f"The picture has over {MAX_PIXELS / 1e6:.0f} megapixels, which is the limit.")
    return as_rgb(ImageOps.exif_transpose(given))
