"""Score models side by side in their task's own metric."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from graphfix.data.images import read_image
from graphfix.data.inputs import Feeds
from graphfix.data.lazy_feeds import LazyFeeds
from graphfix.data.preprocess import UNKNOWN, Preprocess
from graphfix.data.quality import LOOKED_AT
from graphfix.data.samples import holds_arrays, image_feeds, read_samples
from graphfix.errors import GraphfixError
from graphfix.evaluate.finding import MOST_SAMPLES, predictors_for
from graphfix.evaluate.label_doubts import failure
from graphfix.evaluate.labels.discover import find_labels, images_near
from graphfix.evaluate.labels.names import SOURCE_CLASSES
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import NoTaskMetric, TaskKind
from graphfix.evaluate.predictor import Predictor, Runner
from graphfix.evaluate.with_labels import score_with_labels
from graphfix.evaluate.without_labels import score_without_labels

__all__ = ["EvalOptions", "NoTaskMetric", "Runner", "Score", "evaluate"]


@dataclass(frozen=True)
class Score:
    task: TaskKind
    decoder: str
    # In points (0 to 100, higher is better), except PSNR and the four depth errors. The headline is first.
    metrics: dict[str, float]
    images: int
    # Which labels were used. None means the first model's predictions.
    labels: str | None
    notes: tuple[str, ...] = ()
    # Why the model fails on these labels, if it does.
    doubt: str | None = None
    # The headline for each class that has labels, by name.
    by_class: dict[str, float] = field(default_factory=dict)

    @property
    def headline(self) -> str:
        return next(iter(self.metrics))

    @property
    def points(self) -> float:
        return self.metrics[self.headline]


def evaluate(
    runners: Sequence[Runner],
    data: Path | Sequence[Feeds],
    preprocess: Preprocess | Sequence[Preprocess | None] | None = Preprocess(),  # noqa: B008
    options: EvalOptions = EvalOptions(),  # noqa: B008
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    look: Callable[[Sequence[Feeds]], None] = lambda samples: None,
) -> list[Score]:
    """One score for each runner. `preprocess` is for all of them, or one each; None is unknown, and takes no images.

    `data` is a label file, a folder, or ready feeds. Where it has no labels, the first runner is the
    source model and its predictions stand in for them. Raises NoTaskMetric if outputs cannot be decoded.
    `look` gets some of the first runner's samples before any is scored.
    """
    given = preprocess if isinstance(preprocess, Sequence) else [preprocess] * len(runners)
    check_data(data, given)
    predictors = predictors_for(runners, given, options, partial(some_samples, data))
    return scores_of(predictors, data, options, progress, look)


def check_data(data: Path | Sequence[Feeds], settings: Sequence[Preprocess | None]) -> None:
    if isinstance(data, Path) and not data.exists():
        raise GraphfixError(f"There is no file or folder {data}.")
    if None in settings and isinstance(data, Path) and not holds_arrays(data):
        raise GraphfixError(UNKNOWN)


def some_samples(data: Path | Sequence[Feeds], runner: Runner, preprocess: Preprocess | None) -> Sequence[Feeds]:
    """Enough to find a model's task by."""
    if not isinstance(data, Path):
        names = [spec.name for spec in runner.inputs]
        return [dict(zip(names, data[at].values(), strict=False)) | data[at] for at in _spread(len(data), MOST_SAMPLES)]
    if holds_arrays(data):
        return read_samples(data, runner.inputs, Preprocess(), MOST_SAMPLES)[0]
    images = images_near(data) if all(spec.layout for spec in runner.inputs) else []
    some = filter(_is_readable, (images[at] for at in _spread(len(images), MOST_SAMPLES)))
    return image_feeds(list(some), runner.inputs, preprocess or Preprocess())


def scores_of(
    predictors: Sequence[Predictor],
    data: Path | Sequence[Feeds],
    options: EvalOptions,
    progress: Callable[[int, int], None] = lambda done, total: None,
    look: Callable[[Sequence[Feeds]], None] = lambda samples: None,
) -> list[Score]:
    """As `evaluate`, where the tasks are known."""
    source, *others = predictors
    if len(tasks := {predictor.kind for predictor in predictors}) > 1:
        raise GraphfixError(f"The models have different tasks: {' and '.join(sorted(tasks))}.")
    if isinstance(data, Path) and (dataset := find_labels(data, source.wanted)):
        examples = [dataset.examples[at] for at in _spread(len(dataset.examples), options.limit)]
        if len(source.runner.inputs) == 1:
            some = [examples[at].image for at in _spread(len(examples), LOOKED_AT)]
            look(image_feeds(list(filter(_is_readable, some)), source.runner.inputs, source.preprocess))
        advance, scores = _counter(progress, len(examples) * len(predictors)), []
        for predictor in predictors:
            got = score_with_labels(predictor, dataset, examples, options, advance)
            remarks, doubt = (*got.notes, *_about_sizes(predictors)), got.other_order or failure(got.metrics)
            name, labels = predictor.decoder.name, dataset.origin
            scores.append(Score(source.kind, name, got.metrics, got.images, labels, remarks, doubt, got.by_class))
        return scores

    if isinstance(data, Path):
        samples, notes = read_samples(data, source.runner.inputs, source.preprocess, options.limit)
    else:
        samples, notes = LazyFeeds(data.__getitem__, _spread(len(data), options.limit)), []
    if not others:
        raise GraphfixError(
            f"There are no {source.kind} labels in {data if isinstance(data, Path) else 'ready feeds'}. "
            "Give labels, or give the source model first to score agreement with it."
        )
    if len({predictor.info.metadata.get(SOURCE_CLASSES) for predictor in predictors}) > 1:
        raise GraphfixError("With no labels, every model needs the same classes.")
    if len({predictor.preprocess for predictor in predictors}) > 1:
        raise GraphfixError("With no labels, every model needs the same preprocessing.")
    look(samples)
    agreement = score_without_labels(predictors, samples, _counter(progress, len(samples) * len(predictors)))
    return [Score(source.kind, source.decoder.name, each, len(samples), None, tuple(notes)) for each in agreement]


def _about_sizes(predictors: Sequence[Predictor]) -> list[str]:
    if len(sizes := dict.fromkeys(f"{each.input.size[1]}x{each.input.size[0]}" for each in predictors)) == 1:
        return []
    return [
        f"The models' input sizes differ ({' and '.join(sizes)}, height first), so part of any change is from that."
    ]


def _is_readable(image: Path) -> bool:
    try:
        read_image(image, thumbnail=True)
    except GraphfixError:  # Scoring reports it.
        return False
    return True


def _spread(count: int, limit: int | None) -> list[int]:
    """Evenly spaced, because the first few images of a sorted set are often all of one class."""
    taken = min(count, limit or count)
    return [at * count // taken for at in range(taken)]


def _counter(progress: Callable[[int, int], None], total: int) -> Callable[[], None]:
    done = itertools.count(1)
    return lambda: progress(next(done), total)
