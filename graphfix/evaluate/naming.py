"""The names of a model's classes, or its characters, by the numbers that its predictions have."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from graphfix.evaluate.decoders.text import blank_of
from graphfix.evaluate.labels.names import alphabet, own_names
from graphfix.evaluate.predictions import TextLine
from graphfix.evaluate.predictor import Predictor


def names_of(predictor: Predictor, file: Path | None = None) -> dict[int, str]:
    metadata, count = predictor.info.metadata, predictor.class_count
    if predictor.kind == "text" and count:
        return alphabet(metadata, file, count, blank_of(predictor.info.layout, count))
    if predictor.kind in ("depth", "image"):
        return {}
    if predictor.kind == "semantic" and count == 2 and len(names := own_names(metadata, file, None)) == 1:
        return {0: "background", 1: next(iter(names.values()))}
    return own_names(metadata, file, count)


def text_of(line: TextLine, characters: Mapping[int, str]) -> str:
    return "".join(characters.get(each, "\N{REPLACEMENT CHARACTER}") for each in line.classes)


def spaces_of(predictors: Sequence[Predictor]) -> set[int]:
    """The classes that any of these text readers knows to be spaces."""
    readers = (each for each in predictors if each.kind == "text")
    return {number for each in readers for number, character in names_of(each).items() if character.isspace()}
