"""Arm's own estimate of a compiled network's cycles, from the graph that driver stack 25.03 dumps."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from graphfix.backends.tflite.graph import CONVOLUTIONS, Operator, Tensor

_RESCALING_ADD_PER_PATCH, _RESCALING_ADD_PER_STRIPE = 35, 1500
"""From the library's EstimationUtils.cpp, which has no entry for a product."""
_NUMBER = r"([\d.e+-]+)"


@dataclass(frozen=True)
class ArmEstimate:
    layers: dict[str, int]
    """Cycles, by the name of each layer's result."""
    for_products: int
    """The part of those that graphfix added."""

    @property
    def cycles(self) -> int:
        return sum(self.layers.values())


def read_estimate(dumps: Path, origins: Mapping[int, Operator | Tensor]) -> ArmEstimate:
    """A product is charged as a rescaling add."""
    text = (dumps / "BestCombination" / "4_EstimatedDetailed.dot").read_text("utf-8")
    layers, added = Counter[str](), 0
    for block in text.split("subgraph clusterPass")[1:]:
        block = block.partition("shape = note]")[0]
        extra = _for_a_product(block)
        layers[_owner(block, origins)] += round(_figure("Metric = ", block)) + extra
        added += extra
    if not layers:
        raise ValueError("it lists no passes")
    return ArmEstimate(dict(layers), added)


def _figure(start: str, block: str) -> float:
    return float(re.findall(re.escape(start) + _NUMBER, block)[0])


def _for_a_product(block: str) -> int:
    """A pass takes as long as its slowest part."""
    if "Op = MULTIPLICATION" not in block:
        return 0
    ple = _RESCALING_ADD_PER_PATCH * _figure('NumOfPatches\\": ', block)
    ple += _RESCALING_ADD_PER_STRIPE * _figure("numPleStripes = ", block)
    return round(max(ple - _figure("mce, ple) = ", block), 0))


def _owner(block: str, origins: Mapping[int, Operator | Tensor]) -> str:
    """The layer that the pass's first engine works for. A pass that only moves data may serve none."""
    for pattern in (r"MceOp\\n[^\"]*Operation Ids = ", r"PleOp\\n[^\"]*OperationIds = ", r'OperationIds\\": '):
        found = re.search(pattern + r"\[([^\]]*)\]", block)
        known = [origins[n] for n in map(int, re.findall(r"\d+", found[1] if found else "")) if n in origins]
        if operators := [origin for origin in known if isinstance(origin, Operator)]:
            return max(operators, key=lambda operator: operator.code in CONVOLUTIONS).outputs[0].name
    return ""
