"""Any other model with NMS or TopK inside. Its boxes, scores and classes may be anywhere among its outputs' columns."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from graphfix.evaluate.decoders.anchors import as_corners
from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import are_fractions, are_whole, need
from graphfix.evaluate.decoders.evidence import Evidence, Outputs, Unsure
from graphfix.evaluate.decoders.movement import Reading, best_follower
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.labels.names import stated_class_count
from graphfix.evaluate.options import BOX_FORMATS
from graphfix.evaluate.predictions import Layout, ModelInfo
from graphfix.ir.scores import are_scores

_MOST_COLUMNS, _MOST_OUTPUTS, _MOST_ROWS = 8, 4, 1000
_NO_OBJECT = (
    "it may be a list of objects, but has none in these samples; "
    "give --calib or --data with pictures of what it finds, or name another --decoder"
)
Place = list[int]
"""An output, how many columns it has, and one of those."""


def columns(outputs: Outputs, place: Place, count: int = 1) -> np.ndarray:
    output, width, first = place
    return outputs[output].reshape(-1, width)[:, first : first + count]


def _read(outputs: Outputs, model: ModelInfo) -> Tables:
    layout = model.layout
    boxes = as_corners(
        columns(outputs, layout["boxes"], 4), layout["format"], model.size if layout["fractions"] else None
    )
    scores = columns(outputs, layout["scores"])
    classes = columns(outputs, layout["classes"]) if layout["classes"] else scores * 0
    return Tables("Listed", boxes, scores, classes, class_count=stated_class_count(model.metadata))


def _boxed(outputs: Outputs) -> list[int]:
    """Those that are wide enough for a box."""
    return [at for at, each in enumerate(outputs) if each.ndim in (2, 3) and 4 <= each.shape[-1] <= _MOST_COLUMNS]


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    is_small = len(outputs) <= _MOST_OUTPUTS and all(each.size <= _MOST_ROWS * _MOST_COLUMNS for each in outputs)
    return model.batch == 1 and is_small and bool(_boxed(outputs))


def _places(runs: list[Outputs]) -> list[Place]:
    """Of every column. An output that has not a row for each box, such as their count, has none."""
    need(boxed := _boxed(runs[0]), "it needs an output with a row for each box")
    first = max(boxed, key=lambda at: sum(outputs[at].size for outputs in runs))
    counts = np.array([outputs[first].size // outputs[first].shape[-1] for outputs in runs])
    if not counts.any():
        raise Unsure(_NO_OBJECT)
    places = []
    for at in range(len(runs[0])):
        sizes = np.array([outputs[at].size for outputs in runs])
        if 0 < (width := int(sizes.sum() // counts.sum())) <= _MOST_COLUMNS and (sizes == width * counts).all():
            places += [[at, width, column] for column in range(width)]
    return places


def _layouts(evidence: Evidence) -> Iterator[dict[str, object]]:
    places = _places(evidence.runs)
    values = np.concatenate([np.hstack([columns(outputs, each) for each in places]) for outputs in evidence.runs])
    for start, score in product(range(len(places) - 3), range(len(places))):
        rest = [at for at in range(len(places)) if at != score and not start <= at < start + 4]
        if places[start][0] != places[start + 3][0] or len(rest) != len(places) - 5:
            continue
        rows = values[values[:, score] > 0]  # The others are padding.
        if (
            len(rows)
            and are_scores(rows[:, score], 0.01)
            and not are_whole(rows[:, score])
            and are_whole(rows[:, rest])
        ):
            # An image's number in the batch is always 0.
            classes = max(rest, key=lambda at: rows[:, at].max(), default=None)
            yield {
                "boxes": places[start],
                "scores": places[score],
                "classes": None if classes is None else places[classes],
                "fractions": are_fractions(rows[:, start : start + 4]),
            }


def _study(evidence: Evidence) -> Layout:
    def reading(layout: Layout) -> Reading:
        def read(outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
            tables = _read(outputs, replace(evidence.model, layout=layout))
            return tables.boxes, tables.scores[:, 0]

        return read

    def has_sizes(layout: Layout) -> bool:
        boxes = np.concatenate([each[scores > 0] for each, scores in map(reading(layout), evidence.runs)])
        return bool(np.mean(boxes[:, 2:] >= boxes[:, :2]) > 0.9)

    formats = [evidence.box_format] if evidence.box_format else BOX_FORMATS
    ways = list(filter(has_sizes, (each | {"format": name} for each in _layouts(evidence) for name in formats)))
    if not ways and evidence.has_any(("NonMaxSuppression",)) and not any(each.any() for each in evidence.runs[0]):
        raise Unsure(_NO_OBJECT)
    need(ways, "its columns are not a box, a score and whole numbers")
    chosen = ways[0] if len(ways) == 1 and evidence.box_format else best_follower(evidence, ways, reading)
    if chosen is None:
        names = " or ".join(dict.fromkeys(str(each["format"]) for each in ways))
        raise Unsure(f"these samples do not show whether its boxes are {names}; say which with --box-format")
    return chosen


def _check_guess(evidence: Evidence, layout: Layout) -> None:
    need(evidence.has_any(("NonMaxSuppression", "TopK", "Loop", "If")) is not False, "its head chooses no objects")


DECODER = Decoder("listed", _read, _fits, _study, _check_guess, takes_any_shape=True)
