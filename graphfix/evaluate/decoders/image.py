"""Models that give a picture, such as those that enlarge, denoise or brighten one."""

import numpy as np

from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import need
from graphfix.evaluate.decoders.evidence import Evidence, Outputs, Unsure
from graphfix.evaluate.decoders.pixelwise import covers_the_input, likeness_to_the_picture, maps_of, thumbnail
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.predictions import Layout, ModelInfo

_USUAL_LEVELS = ((255.0, 0.0), (1.0, 0.0), (127.5, 127.5))
"""Gains and offsets, for values from 0 to 1, from 0 to 255, and from -1 to 1."""
_LIKENESS = {1: 0.85, 3: 0.6}
"""By channels. One map may well follow the brightness by chance."""
_FURTHEST = 110


def _read(outputs: Outputs, model: ModelInfo) -> Tables:
    maps, layout = maps_of(outputs[0], model), model.layout
    gain, offset = (np.float32(layout[name]).reshape(-1, 1, 1) for name in ("gain", "offset"))
    pixels = maps * gain + offset
    if layout["bgr"]:
        last = pixels.transpose(1, 2, 0)
        pixels = np.concatenate([last[..., at : at + 1] for at in (2, 1, 0)], 2).transpose(2, 0, 1)
    return Tables("Picture", maps=pixels)


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    return covers_the_input(outputs[0], model) and len(maps_of(outputs[0], model)) in _LIKENESS


def _study(evidence: Evidence) -> Layout:
    """Its levels are the input's own, or usual ones: whichever come closest to the input."""
    channels, preprocess = len(maps_of(evidence.blank[0], evidence.model)), evidence.preprocess
    need(channels in _LIKENESS, "it needs an output with one channel or three")
    if not evidence.samples:
        raise Unsure("with no sample, nothing shows which values are black and white")
    levels = [([gain], [offset]) for gain, offset in _USUAL_LEVELS]
    if preprocess and channels == evidence.image.channels:
        std, mean = (
            np.divide(each[:channels], preprocess.scale).tolist() for each in (preprocess.std, preprocess.mean)
        )
        levels.insert(0, (std, mean))
    gain, offset = min(levels, key=lambda each: _distance(evidence, *each))
    return {"gain": gain, "offset": offset, "bgr": bool(preprocess and preprocess.bgr and channels == 3)}


def _distance(evidence: Evidence, gain: list[float], offset: list[float]) -> float:
    """RMS, in levels of 255."""
    errors = []
    for outputs, seen in zip(evidence.runs, evidence.pictures, strict=False):
        given = thumbnail(maps_of(outputs[0], evidence.model)).T * gain + offset
        errors.append(np.mean((given - thumbnail(seen).T) ** 2))
    return float(np.sqrt(np.mean(errors)))


def _check_guess(evidence: Evidence, layout: Layout) -> None:
    channels = len(maps_of(evidence.blank[0], evidence.model))
    need(likeness_to_the_picture(evidence) > _LIKENESS[channels], "it does not look like the input")
    need(_distance(evidence, layout["gain"], layout["offset"]) < _FURTHEST, "its levels are not a picture's")
    need(channels >= evidence.image.channels, "it has fewer channels than the input")


DECODER = Decoder("image", _read, _fits, _study, _check_guess)
