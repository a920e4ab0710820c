"""Finds the samples on which a network goes far beyond its usual values.

Some real models reach a hundred times them on one image in a hundred. Such a sample would set the scale of every fit
and range that saw it, and leave the others a step or two.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import by_sample
from graphfix.data.inputs import Feeds
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import is_custom, macs

_FEWEST = 4
_TIMES_THE_USUAL = 5
"""The usual peak is the highest but for a tenth of the samples. On ten trained models, no ordinary image went past 4.5
times even the median."""


class Outlier(NamedTuple):
    place: int
    layer: str
    times_the_usual: float


def find_outliers(network: Network, samples: Sequence[Feeds]) -> list[Outlier]:
    # A dynamically quantized layer gives integers, which a Mul then scales.
    scaled = {"Mul"} if any(node.op == "DynamicQuantizeLinear" for node in network.nodes) else set()
    layers = [
        node for node in network.nodes if (macs(node) or node.op in scaled) and node.outputs[0].dtype == np.float32
    ]
    if len(samples) < _FEWEST or not layers or any(map(is_custom, upstream([node.outputs[0] for node in layers]))):
        return []
    results = [node.outputs[0] for node in layers]
    peaks = np.array(
        by_sample(network, results, samples, Need.EVERY_SAMPLE, lambda seen, _: [_peak(seen[t.name]) for t in results])
    )
    usual = np.sort(peaks, axis=0)[-2 - len(peaks) // 10]
    with np.errstate(invalid="ignore"):
        ratios = np.nan_to_num(peaks / np.where(usual > 0, usual, np.inf), posinf=np.inf)
    worst = np.argsort(-ratios.max(axis=1), kind="stable")[: 1 + len(peaks) // 10]
    return [
        Outlier(int(at), network.provenance.origin(layers[ratios[at].argmax()]), float(ratios[at].max()))
        for at in worst
        if ratios[at].max() > _TIMES_THE_USUAL
    ]


def _peak(values: np.ndarray) -> float:
    return float(np.nan_to_num(max(values.max(initial=0), -values.min(initial=0)), nan=np.inf, posinf=np.inf))
