"""The pose of one person, as a map for each joint."""

from collections.abc import Sequence

import numpy as np

from graphfix.evaluate.decoders.base import Decoder, Outputs, Tables
from graphfix.evaluate.decoders.evidence import need
from graphfix.evaluate.predictions import ModelInfo, channels_first

_KNOWN_JOINT_COUNTS = (16, 17)
"""MPII's and COCO's. Other stacks of maps are as likely to be segmentation classes."""
_HIGHEST_PEAK = 2


def _read(outputs: Outputs, model: ModelInfo) -> Tables:
    maps = channels_first(outputs[-1], model.size)
    return Tables("Heatmaps", keypoints=maps, keypoint_count=len(maps))


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    is_a_map = len(outputs) == 1 and outputs[0].ndim == 4
    return is_a_map and len(channels_first(outputs[0], model.size)) in _KNOWN_JOINT_COUNTS


def _check_guess(runs: Sequence[Outputs], model: ModelInfo) -> None:
    maps = np.stack([channels_first(outputs[-1], model.size) for outputs in runs])
    need(not np.allclose(maps.sum(axis=1), 1, atol=0.05), "the maps sum to 1, as those of semantic classes do")
    need(np.median(np.abs(maps).max(axis=(1, 2, 3))) < _HIGHEST_PEAK, "the maps are logits, and not peaks up to 1")


DECODER = Decoder("heatmaps", _read, _fits, check_of_a_guess=_check_guess, gives_tables=True)
