"""Measures what a build lost against its source, and refuses one that lost more than `--max-drop`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import onnx

from graphfix.build_folder import Build
from graphfix.data.samples import read_samples
from graphfix.errors import GraphfixError, TooMuchLost
from graphfix.evaluate.labels.discover import find_labels
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictor import Predictor, Runner
from graphfix.evaluate.scoring import evaluate
from graphfix.evaluate.tallies import joint_count
from graphfix.ir.runtime import open_model
from graphfix.options import Options
from graphfix.report.model import Accuracy


class Gate:
    def __init__(self, model: onnx.ModelProto, options: Options, data: Path | None, scoring: EvalOptions) -> None:
        """Looks at `data` at once, so that a mistake in it shows before the build and not after."""
        self._model, self._options, self._data, self._scoring = model, options, data, scoring
        if data is not None:
            source = Predictor(open_model(model, options.input_shapes), options.preprocess, scoring)
            if not find_labels(data, source.task, joint_count(source.blank_prediction)):
                read_samples(data, source.runner.inputs, options.preprocess, 1)

    def check(self, build: Build, agreement: Mapping[str, float], held_back: int) -> Accuracy | None:
        """None if there is neither `--data` nor `--max-drop`. Raises TooMuchLost if the drop is over the limit."""
        limit = self._options.max_drop
        if self._data is not None:
            runners: list[Runner] = [open_model(self._model, self._options.input_shapes), build]
            source, built = evaluate(runners, self._data, self._options.preprocess, self._scoring)
            against = f"the {source.labels}" if source.labels else "the source's predictions"
            accuracy = Accuracy(source.headline, source.points, built.points, source.images, against, limit)
        elif limit is None:
            return None
        elif agreement:
            points = 100 * min(agreement.values())
            accuracy = Accuracy("agreement", 100.0, points, held_back, "the source's outputs", limit)
        else:
            raise GraphfixError("--max-drop cannot be checked: no output could be compared with the source's")
        if limit is not None and not accuracy.drop <= limit:
            raise TooMuchLost(f"{accuracy.describe()}, and --max-drop allows {limit:g}; the build was not written")
        return accuracy
