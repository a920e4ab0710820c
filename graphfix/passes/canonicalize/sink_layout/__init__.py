"""Moves layout changes down the graph until they cancel, so that the body is all NCHW."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphfix.ir.builder import Builder
from graphfix.ir.elementwise import ELEMENTWISE
from graphfix.ir.movement import RESHAPES
from graphfix.ir.nodes import Tensor, static_shape, variables
from graphfix.ir.pattern import Match, op
from graphfix.passes.base import Fidelity, Rewrite
from graphfix.passes.canonicalize.sink_layout import transposes, vectors


@dataclass(frozen=True)
class SinkLayout(Rewrite):
    """Run operators on NCHW feature maps, not on their NHWC or flattened copies.

    A Transpose to NHWC, or a Reshape of a 1x1 feature map, moves below the operator that reads it, and
    cancels where it meets its inverse. Work on an NHWC input moves below its Transpose. A mean or a
    maximum over height and width becomes a global pool, and a Conv of a flattened map reads the map itself.
    """

    name = "sink-layout"
    fidelity = Fidelity.EXACT
    pattern = op(
        (*transposes.LAYOUT_FREE, *sorted(RESHAPES), *vectors.POOLS, "Transpose", "BatchNormalization", "Conv")
    )

    def rewrite(self, match: Match, build: Builder) -> Tensor | Sequence[Tensor] | None:
        node = match.node
        if not variables(node) or any(static_shape(tensor) is None for tensor in [*variables(node), *node.outputs]):
            return None
        if node.op == "Transpose":
            return transposes.merge(node, build)
        if node.op == "Conv":
            return vectors.unflatten(match, build)
        if node.op in vectors.POOLS:
            return vectors.as_global_pool(node, build)
        if node.op in RESHAPES:
            return vectors.merge(node, build)
        if node.op == "BatchNormalization":
            return vectors.sink(node, build)
        return transposes.sink(node, build) or (vectors.sink(node, build) if node.op in ELEMENTWISE else None)
