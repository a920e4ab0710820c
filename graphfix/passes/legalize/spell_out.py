"""Writes down what a node leaves to a default that an older parser lacks."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor, is_feature_map, optional_input, static_shape
from graphfix.ir.pattern import Match, op
from graphfix.ir.windows import Window
from graphfix.passes.base import Fidelity, Rewrite


@dataclass(frozen=True)
class SpellOut(Rewrite):
    """Give a Gemm with no bias one of zeros, and a pool in ceil mode the pads that its last window needs."""

    name = "spell-out"
    fidelity = Fidelity.EXACT
    pattern = op(("Gemm", "MaxPool", "AveragePool"), "x")
    only_where_unsupported = True

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, shape = match.node, static_shape(match.node.outputs[0])
        if node.op == "Gemm":
            if shape is None or optional_input(node, 2):
                return None
            return build.like(node, *node.inputs[:2], np.zeros(shape[1], node.outputs[0].dtype))[0]
        if not node.attrs.get("ceil_mode") or not is_feature_map(match["x"]) or len(node.outputs) > 1:
            return None
        pads = list(Window.of(node).pads)
        if node.attrs.get("count_include_pad") and pads != list(node.attrs.get("pads", [0] * 4)):
            match.decline("it counts its padding, but not its overhang")
        return build.op(node.op, match["x"], **node.attrs | {"ceil_mode": 0, "auto_pad": "NOTSET", "pads": pads})
