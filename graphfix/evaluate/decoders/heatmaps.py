"""The pose of one person, as a map for each joint."""

import numpy as np

from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import need
from graphfix.evaluate.decoders.evidence import Evidence, Outputs
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.maps import channels_first
from graphfix.evaluate.predictions import Layout, ModelInfo

_KNOWN_JOINT_COUNTS = (16, 17)
"""MPII's and COCO's. Other stacks of maps are as likely to be something else."""
_HIGHEST_PEAK = 2


def _read(outputs: Outputs, model: ModelInfo) -> Tables:
    maps = channels_first(outputs[-1], model.size)
    return Tables("Heatmaps", maps=maps, keypoint_count=len(maps))


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    return len(outputs) == 1 and len(channels_first(outputs[0], model.size)) in _KNOWN_JOINT_COUNTS


def _check_guess(evidence: Evidence, layout: Layout) -> None:
    maps = np.stack([channels_first(outputs[-1], evidence.model.size) for outputs in evidence.runs])
    need(not np.allclose(maps.sum(axis=1), 1, atol=0.05), "the maps sum to 1, as those of semantic classes do")
    need(np.median(np.abs(maps).max(axis=(1, 2, 3))) < _HIGHEST_PEAK, "the maps are logits, and not peaks up to 1")


DECODER = Decoder("heatmaps", _read, _fits, check_guess=_check_guess)
