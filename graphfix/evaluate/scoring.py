"""Score models side by side in their task's own metric."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from graphfix.data.images import read_image
from graphfix.data.inputs import Feeds
from graphfix.data.lazy_feeds import LazyFeeds
from graphfix.data.preprocess import UNKNOWN, Preprocess
from graphfix.data.quality import LOOKED_AT
from graphfix.data.samples import holds_arrays, image_feeds, read_samples
from graphfix.errors import GraphfixError
from graphfix.evaluate.label_doubts import failure
from graphfix.evaluate.labels.discover import find_labels
from graphfix.evaluate.labels.names import SOURCE_CLASSES
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import NoTaskMetric, TaskKind
from graphfix.evaluate.predictor import Predictor, Runner
from graphfix.evaluate.tallies import joint_count
from graphfix.evaluate.with_labels import score_with_labels
from graphfix.evaluate.without_labels import score_without_labels

__all__ = ["EvalOptions", "NoTaskMetric", "Runner", "Score", "evaluate"]


@dataclass(frozen=True)
class Score:
    task: TaskKind
    decoder: str
    # In points (0 to 100, higher is better), except the four depth errors. The headline is first.
    metrics: dict[str, float]
    images: int
    # Which labels were used. None means the first model's predictions.
    labels: str | None
    notes: tuple[str, ...] = ()
    # Why the model fails on these labels, if it does.
    doubt: str | None = None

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
    if None in given and isinstance(data, Path) and data.exists() and not holds_arrays(data):
        raise GraphfixError(UNKNOWN)
    settings = [each or Preprocess() for each in given]
    source = Predictor(runners[0], settings[0], options)
    others = [Predictor(*pair, options, source) for pair in zip(runners[1:], settings[1:], strict=True)]
    predictors = [source, *others]
    if len(tasks := {predictor.task for predictor in predictors}) > 1:
        raise GraphfixError(f"The models have different tasks: {' and '.join(sorted(tasks))}.")
    for other in others:  # A build keeps the names that its source was given.
        if other.output_shapes == source.output_shapes and "names" in other.info.metadata:
            source.info = replace(source.info, metadata={"names": other.info.metadata["names"], **source.info.metadata})

    dataset = None
    if isinstance(data, Path):
        dataset = find_labels(data, source.task, joint_count(source.blank_prediction))
    if dataset:
        examples = [dataset.examples[at] for at in _spread(len(dataset.examples), options.limit)]
        if len(source.runner.inputs) == 1:
            some = [examples[at].image for at in _spread(len(examples), LOOKED_AT)]
            samples: Sequence[Feeds] = image_feeds(list(filter(_is_readable, some)), source.runner.inputs, settings[0])
            look(samples)
            source.check(samples)
        advance = _counter(progress, len(examples) * len(predictors))
        scores = []
        for predictor in predictors:
            got = score_with_labels(predictor, dataset, examples, options, advance)
            name, doubt = predictor.decoder.name, got.other_order or failure(got.metrics)
            scores.append(Score(source.task, name, got.metrics, got.images, dataset.origin, tuple(got.notes), doubt))
        return scores

    if isinstance(data, Path):
        samples, notes = read_samples(data, source.runner.inputs, source.preprocess, options.limit)
    else:
        samples, notes = LazyFeeds(data.__getitem__, _spread(len(data), options.limit)), []
    if not others:
        raise GraphfixError(
            f"There are no {source.task} labels in {data if isinstance(data, Path) else 'ready feeds'}. "
            "Give labels, or give the source model first to score agreement with it."
        )
    if len({predictor.info.metadata.get(SOURCE_CLASSES) for predictor in predictors}) > 1:
        raise GraphfixError("With no labels, every model needs the same classes.")
    if len(set(settings)) > 1:
        raise GraphfixError("With no labels, every model needs the same preprocessing.")
    look(samples)
    source.check(samples)
    agreement = score_without_labels(predictors, samples, _counter(progress, len(samples) * len(predictors)))
    return [Score(source.task, source.decoder.name, each, len(samples), None, tuple(notes)) for each in agreement]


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
