"""What a source's outputs mean: their decoder and their classes' names. It is found once, and the build stores it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import onnx

from graphfix.data.preprocess import NOT_GIVEN, Preprocess
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.evaluate.decoders import named_decoder
from graphfix.evaluate.labels.names import own_names
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import NoTaskMetric
from graphfix.evaluate.predictor import Predictor, find_reading
from graphfix.evaluate.reading import Reading
from graphfix.ir.runtime import Session


@dataclass(frozen=True)
class Meaning:
    reading: Reading
    scoring: EvalOptions
    """The user's, with the decoder that was found."""
    names: dict[int, str]
    """Those of `--names`, where the model's metadata does not have them yet."""
    preprocess: Preprocess

    def predictor(self, model: onnx.ModelProto) -> Predictor:
        if self.reading.decoder is None:
            raise NoTaskMetric(self.reading.reason)
        return Predictor(Session(model), self.preprocess, self.scoring)


def find_meaning(source: Source, scoring: EvalOptions, *, is_narrowed: bool) -> Meaning:
    if scoring.decoder is not None:
        named_decoder(scoring.decoder)  # A mistyped name is refused.
    try:
        reading = find_reading(Session(source.unnarrowed()), source.samples.fit, scoring)
    except GraphfixError as error:  # A custom operator.
        reading = Reading(None, str(error))
    meaning = Meaning(reading, replace(scoring, decoder=reading.decoder), {}, source.preprocess or NOT_GIVEN)
    if scoring.names is None or is_narrowed:
        return meaning
    count = meaning.predictor(source.runnable()).class_count if reading.decoder else None
    others = {entry.key: entry.value for entry in source.model.metadata_props if entry.key != "names"}
    return replace(meaning, names=own_names(others, scoring.names, count))
