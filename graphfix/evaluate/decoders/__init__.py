"""Finds the decoder for a model: by name, by import path, or from its outputs. Each built-in one is a file here."""

import pkgutil
from importlib.metadata import entry_points

from graphfix.errors import GraphfixError
from graphfix.evaluate.decoders import classes, darknet, depth, distances, end_to_end, heatmaps, yolo
from graphfix.evaluate.decoders.base import Decoder, Outputs
from graphfix.evaluate.predictions import ModelInfo, NoTaskMetric

ENTRY_POINT_GROUP = "graphfix.decoders"
_DECODERS = darknet.DECODER, distances.DECODER, classes.DECODER, end_to_end.DECODER, *yolo.DECODERS
BUILT_IN: dict[str, Decoder] = {each.name: each for each in (*_DECODERS, *depth.DECODERS, heatmaps.DECODER)}
"""In the order in which they are tried on a model's outputs."""


def named_decoder(name: str) -> Decoder:
    if name in BUILT_IN:
        return BUILT_IN[name]
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names and ":" not in name:
        choices = ", ".join([*BUILT_IN, *sorted(installed.names)])
        raise GraphfixError(f"Unknown decoder {name!r}. Choose from {choices}, or give module:function.")
    try:
        return Decoder(name, installed[name].load() if name in installed.names else pkgutil.resolve_name(name))
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise GraphfixError(f"Cannot load decoder {name!r}: {error}. Is it on PYTHONPATH?") from error


def recognise(outputs: Outputs, model: ModelInfo) -> str:
    """The name of the built-in decoder that these outputs call for."""
    has_rows_of_images = outputs[0].ndim != 2 or len(outputs[0]) == model.batch
    if has_rows_of_images and (name := next((n for n, each in BUILT_IN.items() if each.fits(outputs, model)), None)):
        return name
    raise NoTaskMetric(
        f"No decoder is known for outputs of shape {', '.join(str(list(output.shape)) for output in outputs)}. "
        f"Pass --decoder with one of {', '.join(BUILT_IN)}, or your own module:function."
    )
