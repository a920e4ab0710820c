"""Brings a gate to the size of what it multiplies, since the NPU stretches no axis by itself."""

from dataclasses import dataclass

from graphfix.ir.builder import Builder
from graphfix.ir.gates import is_product
from graphfix.ir.nodes import Tensor, is_feature_map, kind, producer
from graphfix.ir.pattern import Match, op
from graphfix.passes.base import Fidelity, Rewrite
from graphfix.passes.legalize.lower_broadcast import stretched, stretches_to


@dataclass(frozen=True)
class SpreadGates(Rewrite):
    """Repeat a gate's values to full size, for an NPU that multiplies tensors of equal shapes.

    It is stretched as `lower-broadcast` does it.
    """

    name = "spread-gates"
    fidelity = Fidelity.EXACT
    pattern = op("Mul", "x")

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, result = match.node, match.node.outputs[0]
        if not is_product(node) or not all(map(is_feature_map, [*node.inputs, result])):
            return None
        operands = [_unexpanded(tensor, result) for tensor in node.inputs]
        if all(tensor.shape == result.shape for tensor in operands):
            return None
        if not all(stretches_to(tensor, result) for tensor in operands):
            match.decline("it stretches the batch")
        makers = [producer(tensor) for tensor in operands if tensor.shape != result.shape]
        if any(maker is not None and match.broken_rules(maker) for maker in makers):
            match.decline("its gate comes from the CPU, which multiplies more precisely")
        return build.op("Mul", *(stretched(build, tensor, result) for tensor in operands))


def _unexpanded(tensor: Tensor, result: Tensor) -> Tensor:
    maker = producer(tensor)
    if maker is None or kind(maker) not in ("Expand", "Tile") or not is_feature_map(maker.inputs[0]):
        return tensor
    return maker.inputs[0] if tensor.shape == result.shape and stretches_to(maker.inputs[0], result) else tensor
