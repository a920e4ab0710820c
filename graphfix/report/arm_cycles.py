"""Arm's own estimate of a build's cycles, beside the cost model's."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LayerCycles:
    source: str
    """Empty for passes that only move data."""
    arm: int
    own: int


@dataclass(frozen=True)
class ArmCycles:
    cycles: int
    for_products: int
    """The part of `cycles` that graphfix added."""
    own_cycles: int
    layers: list[LayerCycles]

    def describe(self) -> str:
        text = f"{self.cycles / 1e6:.2f} M cycles by Arm's compiler"
        if not self.for_products:
            return text
        return (
            f"{text}. It charges nothing for Mul, so each is charged as a rescaling add, "
            f"which adds {self.for_products / 1e6:.2f} M"
        )


def arm_cycles(compiles: Iterable[Mapping[str, Any]], costs: Iterable[Mapping[str, Any]]) -> ArmCycles | None:
    """From a report's `compiles` and its profile's `layers`, as JSON has them."""
    steps = [step for step in compiles if "arm_cycles" in step.get("estimates", {})]
    if not steps:
        return None
    arm, own = Counter[str](), Counter[str]()
    for step in steps:
        arm.update(step["layer_cycles"])
    for layer in costs:
        own[layer["source"]] += layer["estimated_cycles"] or 0
    layers = [LayerCycles(name, arm[name], own[name]) for name in {**own, **arm} if arm[name] or own[name]]
    return ArmCycles(arm.total(), sum(step["estimates"]["product_cycles"] for step in steps), own.total(), layers)
