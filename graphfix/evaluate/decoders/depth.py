"""One map of depths."""

from functools import partial

import numpy as np

from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import need
from graphfix.evaluate.decoders.evidence import Evidence, Outputs, Unsure
from graphfix.evaluate.decoders.pixelwise import correlation, covers_the_input, maps_of, mirror_likeness, thumbnail
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.predictions import DepthKind, Layout, ModelInfo

_DIMMEST, _MIRRORS, _RECEDES, _AGREE = 0.05, 0.7, 0.3, 0.75
_ASK = (
    "it is one map, which may be a mask or a depth. Pass --decoder semantic, depth (metres), relative-depth (any "
    "scale) or inverse-depth (larger is nearer)"
)


def _read(outputs: Outputs, model: ModelInfo, kind: DepthKind) -> Tables:
    need(len(maps := maps_of(outputs[0], model)) == 1, "it needs an output with one map")
    return Tables("Depth", maps=maps, depth_kind=kind)


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    return len(outputs) == 1 and covers_the_input(outputs[0], model) and len(maps_of(outputs[0], model)) == 1


def _check_guess(evidence: Evidence, layout: Layout, sign: int) -> None:
    """In most photos the ground comes nearer towards the bottom. Nothing shows that a unit is the metre."""
    maps = np.stack([maps_of(outputs[0], evidence.model)[0] for outputs in evidence.runs])
    rows = np.broadcast_to(np.arange(len(small := thumbnail(maps[0])))[:, None], small.shape)
    trends = sign * np.array([correlation(thumbnail(each), rows) for each in maps])
    are_magnitudes = maps.min() >= 0 and np.percentile(maps, 25) > _DIMMEST * maps.mean()
    if not (are_magnitudes and trends.mean() > _RECEDES and np.mean(trends > 0) >= _AGREE):
        raise Unsure(_ASK)
    if mirror_likeness(evidence, 0) < _MIRRORS:
        raise Unsure(_ASK)


def _decoder(name: str, kind: DepthKind, sign: int, stated_as: str | None = None) -> Decoder:
    guess = partial(_check_guess, sign=sign)
    return Decoder(name, partial(_read, kind=kind), _fits, check_guess=guess, stated_as=stated_as)


DECODERS = [
    _decoder("depth", "metric", 0, stated_as="depth"),
    _decoder("relative-depth", "relative", -1),
    _decoder("inverse-depth", "inverse", 1),
]
