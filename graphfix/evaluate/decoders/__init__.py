"""The decoders: those that are built in, each a file here, and the user's own, by name or by import path."""

import pkgutil
from importlib.metadata import entry_points

from graphfix.errors import GraphfixError
from graphfix.evaluate.decoders import (
    anchored,
    boxes,
    classes,
    depth,
    distances,
    end_to_end,
    faces,
    heatmaps,
    image,
    listed,
    semantic,
    text,
    yolo,
)
from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.evidence import Outputs
from graphfix.evaluate.predictions import ModelInfo

ENTRY_POINT_GROUP = "graphfix.decoders"
_DECODERS = (
    *(*faces.DECODERS, distances.DECODER, classes.DECODER, end_to_end.DECODER, *yolo.DECODERS, *anchored.DECODERS),
    *(boxes.DECODER, yolo.ORIENTED, listed.DECODER),
    *(text.DECODER, heatmaps.DECODER, image.DECODER, semantic.DECODER, *depth.DECODERS),
)
BUILT_IN: dict[str, Decoder] = {each.name: each for each in _DECODERS}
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


def worth_trying(outputs: Outputs, model: ModelInfo) -> list[str]:
    """The built-in decoders that a blank picture's outputs fit. Those that the metadata names come first."""

    def fits(decoder: Decoder) -> bool:
        try:
            return bool(decoder.fits(outputs, model))
        except (ValueError, IndexError):
            return False

    stated = model.metadata.get("task", "")
    return [each.name for each in sorted(filter(fits, _DECODERS), key=lambda each: each.stated_as != stated)]
