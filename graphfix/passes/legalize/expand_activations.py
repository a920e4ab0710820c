"""Spells newer activations with older operators."""

import math
from dataclasses import dataclass

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor
from graphfix.ir.pattern import Match, op
from graphfix.passes.base import Fidelity, Rewrite


@dataclass(frozen=True)
class ExpandActivations(Rewrite):
    """Write HardSwish, Mish, Gelu, Swish, Celu and Reciprocal with the operators of opset 11."""

    name = "expand-activations"
    fidelity = Fidelity.EXACT
    pattern = op(("HardSwish", "Mish", "Gelu", "Swish", "Celu", "Reciprocal"), "x")
    only_where_unsupported = True

    def rewrite(self, match: Match, build: Builder) -> Tensor:
        x, node = match["x"], match.node
        alpha = node.attrs.get("alpha", 1.0)
        match node.op:
            case "Reciprocal":
                return build.op("Div", 1.0, x)
            case "Celu":
                return build.op("Mul", build.op("Elu", build.op("Div", x, alpha)), alpha)
            case "HardSwish":
                gate = build.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)
            case "Mish":
                gate = build.op("Tanh", build.op("Softplus", x))
            case "Swish":
                gate = build.op("Sigmoid", build.affine(x, alpha))
            case _ if node.attrs.get("approximate") == "tanh":
                cubic = build.op("Mul", x, build.affine(build.op("Mul", x, x), 0.044715, 1.0))
                gate = build.affine(build.op("Tanh", build.affine(cubic, math.sqrt(2 / math.pi))), 0.5, 0.5)
            case _:
                gate = build.affine(build.op("Erf", build.affine(x, math.sqrt(0.5))), 0.5, 0.5)
        return build.op("Mul", x, gate)
