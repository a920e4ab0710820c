"""Measures what a build lost against its source, and refuses one that lost more than `--max-drop`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from graphfix.data.preprocess import UNKNOWN
from graphfix.data.samples import holds_arrays, read_samples
from graphfix.driver.simulation import Simulation
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError, TooMuchLost
from graphfix.report.model import Accuracy

if TYPE_CHECKING:  # Scoring is slow to import, and most builds have none.
    from graphfix.evaluate.scoring import Runner, Score

WITHOUT_LABELS = _PREDICTIONS, _OUTPUTS = "the source's predictions", "the source's outputs"


class AccuracyCheck:
    def __init__(self, source: Source, data: Path | None, max_drop: float | None) -> None:
        """Scores the source on labels at once, so that a mistake in them shows before the build and not after."""
        self._source, self._data, self._max_drop = source, data, max_drop
        self._on_labels: Score | None = None
        self._exported: float | None = None
        if data is None:
            return
        from graphfix.evaluate.labels.discover import find_labels

        if source.preprocess is None and not holds_arrays(data):
            raise GraphfixError(f"--data: {UNKNOWN}")
        predictor = source.predictor()
        if not find_labels(data, predictor.wanted):
            read_samples(data, predictor.runner.inputs, predictor.preprocess, 1)
            return
        (self._on_labels,) = self._score(data, predictor.runner)
        as_trained = self._on_labels
        if (exported := source.session_before_resizing) is not None:
            (as_trained,) = self._score(data, exported)
            self._exported = as_trained.points
        if as_trained.doubt:
            labels, why = as_trained.labels, as_trained.doubt
            raise GraphfixError(f"--data: the source model fails on the {labels}, so they can judge no build: {why}")

    def measure(self, files: Simulation) -> Accuracy | None:
        """None if there is neither `--data` nor `--max-drop`."""
        limit, held_back = self._max_drop, len(self._source.samples.check)
        if self._data is not None:
            if self._on_labels:
                source, (built,) = self._on_labels, self._score(self._data, files.build)
            else:
                source, built = self._score(self._data, self._source.session, files.build)
            against = f"the {source.labels}" if source.labels else _PREDICTIONS
            others = {
                name: (source.metrics[name], built.metrics[name])
                for name in list(source.metrics)[1:]
                if name in built.metrics
            }
            metric, images = source.headline, source.images
            return Accuracy(metric, source.points, built.points, images, against, limit, others, self._exported)
        if limit is None:
            return None
        if not (agreement := files.agreement):
            raise GraphfixError("--max-drop cannot be checked: no output could be compared with the source's")
        return Accuracy("agreement", 100.0, 100 * min(agreement.values()), held_back, _OUTPUTS, limit)

    def _score(self, data: Path, *runners: Runner) -> list[Score]:
        from graphfix.evaluate.scoring import scores_of

        return scores_of(list(map(self._source.predictor, runners)), data, self._source.scoring)

    def within_max_drop(self, files: Simulation) -> Accuracy | None:
        accuracy = self.measure(files)
        if accuracy is not None and accuracy.max_drop is not None and not accuracy.drop <= accuracy.max_drop:
            raise TooMuchLost(
                f"{accuracy.describe()}, and --max-drop allows {accuracy.max_drop:g}; the build was not written"
            )
        return accuracy
