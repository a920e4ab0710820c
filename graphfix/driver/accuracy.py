"""Measures what a build lost against its source, and refuses one that lost more than `--max-drop`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from graphfix.artifact import Build
from graphfix.config.options import Options
from graphfix.data.samples import read_samples
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError, TooMuchLost
from graphfix.evaluate.labels.discover import find_labels
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictor import Predictor, Runner
from graphfix.evaluate.scoring import Score, evaluate
from graphfix.evaluate.tallies import joint_count
from graphfix.ir.runtime import Session
from graphfix.report.model import Accuracy

WITHOUT_LABELS = _PREDICTIONS, _OUTPUTS = "the source's predictions", "the source's outputs"


class AccuracyCheck:
    def __init__(self, source: Source, options: Options, data: Path | None, scoring: EvalOptions) -> None:
        """Looks at `data` at once, so that a mistake in it shows before the build and not after."""
        self._source, self._data, self._scoring = source, data, scoring
        self._preprocess, self._max_drop = options.preprocess, options.max_drop
        self._source_score: Score | None = None
        if data is not None:
            predictor = Predictor(Session(source.runnable()), options.preprocess, scoring)
            if not find_labels(data, predictor.task, joint_count(predictor.blank_prediction)):
                read_samples(data, predictor.runner.inputs, options.preprocess, 1)

    def measure(self, build: Build, agreement: Mapping[str, float]) -> Accuracy | None:
        """None if there is neither `--data` nor `--max-drop`."""
        limit, held_back = self._max_drop, len(self._source.samples.check)
        if self._data is not None:
            source, built = self._score(build, self._data)
            against = f"the {source.labels}" if source.labels else _PREDICTIONS
            others = {name: (source.metrics[name], built.metrics[name]) for name in list(source.metrics)[1:]}
            return Accuracy(source.headline, source.points, built.points, source.images, against, limit, others)
        if limit is None:
            return None
        if not agreement:
            raise GraphfixError("--max-drop cannot be checked: no output could be compared with the source's")
        return Accuracy("agreement", 100.0, 100 * min(agreement.values()), held_back, _OUTPUTS, limit)

    def _score(self, build: Build, data: Path) -> tuple[Score, Score]:
        """Against labels, the source is scored only once."""
        known = self._source_score if self._source_score and self._source_score.labels else None
        runners: list[Runner] = [build] if known else [Session(self._source.runnable()), build]
        scores = evaluate(runners, data, self._preprocess, self._scoring)
        self._source_score = known or scores[0]
        return self._source_score, scores[-1]


def enforce(accuracy: Accuracy | None) -> None:
    if accuracy is not None and accuracy.max_drop is not None and not accuracy.drop <= accuracy.max_drop:
        raise TooMuchLost(
            f"{accuracy.describe()}, and --max-drop allows {accuracy.max_drop:g}; the build was not written"
        )
