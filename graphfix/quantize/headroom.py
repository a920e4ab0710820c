"""Widens ranges beyond what the samples showed, as far as the coarser steps cost next to nothing."""

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from graphfix.ir.network import Network
from graphfix.ir.nodes import is_feature_map

_NEGLIGIBLE = 0.1
"""Of the mean effect of rounding a tensor."""
_PRICE_OF_DOUBT, _FEWEST_TO_SHARE = 0.05, 32
"""Over the number of samples, the effect that all tensors together may take on, if there are so many."""
_MOST, _MOST_FOR_ONE_SAMPLE = 2.0, 12.0


def headroom(noises: Mapping[str, float], whole: Network, sample_count: int) -> dict[str, float]:
    """A factor for each tensor's range, from the effect of its rounding."""
    if not noises:
        return {}
    negligible = _NEGLIGIBLE * fmean(noises.values())
    for_doubt = _PRICE_OF_DOUBT / sample_count / max(len(noises), _FEWEST_TO_SHARE)
    most_for_doubt = max(_MOST, _MOST_FOR_ONE_SAMPLE / math.sqrt(sample_count))
    # Where maps of one size are concatenated, they widen alike, so that they can still share a scale.
    sizes = {name: tuple(tensor.shape[2:]) for name, tensor in whole.tensors().items() if is_feature_map(tensor)}
    joined = {sizes.get(node.outputs[0].name) for node in whole.nodes if node.op == "Concat"}
    keys, groups = {name: sizes[name] if sizes[name] in joined else name for name in noises}, defaultdict(list)
    for name, noise in noises.items():
        groups[keys[name]].append(noise)
    shared = {key: _factor(fmean(own), for_doubt, most_for_doubt) for key, own in groups.items()}
    return {name: max(_factor(noise, negligible, _MOST), shared[keys[name]]) for name, noise in noises.items()}


def _factor(noise: float, allowed: float, most: float) -> float:
    return min(max(math.sqrt(allowed / (noise + 1e-30)), 1), most)
