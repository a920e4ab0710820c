"""Removes operators that return their input."""

from dataclasses import dataclass

from graphfix.ir.builder import Builder
from graphfix.ir.movement import RESHAPES
from graphfix.ir.nodes import Node, Tensor, parameter, static_shape
from graphfix.ir.pattern import Match, op
from graphfix.passes.base import Fidelity, Rewrite

_NO_OP_AT_SAME_SHAPE = (*sorted(RESHAPES), "Concat", "Split", "Expand", "Tile", "GlobalAveragePool", "Resize")


@dataclass(frozen=True)
class DropNoOps(Rewrite):
    """Remove Identity, Dropout and every other node that returns its input. Output names stay."""

    name = "drop-no-ops"
    fidelity = Fidelity.EXACT
    pattern = op(
        ("Identity", "Dropout", "Cast", "Transpose", "Pad", "MaxPool", "AveragePool", *_NO_OP_AT_SAME_SHAPE), "x"
    )

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, network = match.node, match.network
        if any(network.is_used(tensor) for tensor in node.outputs[1:]) or not _returns_input(node):
            return None
        if node.op == "Identity" and network.must_keep_name(node.outputs[0]):
            source = match["x"]
            # The output's name has to move to the node before, which only a private tensor allows.
            if not source.inputs or network.sole_consumer(source) is None:
                return None
            network.take_name(source, node.outputs[0])
            return None
        return match["x"]


def _returns_input(node: Node) -> bool:
    source, result = node.inputs[0], node.outputs[0]
    if node.op in ("Identity", "Dropout"):
        return True
    if static_shape(source) is None or static_shape(source) != static_shape(result):
        return False
    if node.op == "Cast":
        return source.dtype is not None and source.dtype == result.dtype
    if node.op == "Transpose":
        return list(node.attrs.get("perm", ())) == list(range(len(source.shape)))
    if node.op == "Pad":
        pads = parameter(node, 1)
        return pads is not None and not pads.any()
    if node.op in ("MaxPool", "AveragePool"):
        return set(node.attrs["kernel_shape"]) == set(node.attrs.get("strides", [1])) == {1}
    if node.op == "Resize":
        scales = parameter(node, 2)
        crops = node.attrs.get("coordinate_transformation_mode", "").startswith("tf_")
        return not crops and (scales is None or bool((scales == 1).all()))
    return True
