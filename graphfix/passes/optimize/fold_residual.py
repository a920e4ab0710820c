"""Spares the NPU an Add whose operand goes to the same convolution anyway."""

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Tensor, axis_of, kind, producer, variables
from graphfix.ir.pattern import Match, op
from graphfix.passes.base import Fidelity, Rewrite


@dataclass(frozen=True)
class FoldResidual(Rewrite):
    """Turn Conv(Concat(x, x + y)) into Conv(Concat(x, y)), with the weights of the sum added to those of x.

    The Add goes, and with it a rounding. A model that came with its own scales keeps it.
    """

    name = "fold-residual"
    fidelity = Fidelity.EXACT
    pattern = op("Conv")

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        conv, joined, network = Convolution.of(match.node), match.node.inputs[0], match.network
        concat = producer(joined)
        if conv is None or conv.group > 1 or concat is None or kind(concat) != "Concat" or axis_of(concat) != 1:
            return None
        if network.sole_consumer(joined) is None or network.provenance.qparams:
            return None
        parts = list(concat.inputs)
        names = [part.name for part in parts]
        for index, part in enumerate(parts):
            maker = producer(part)
            is_shared = network.sole_consumer(part) is None or names.count(part.name) > 1
            if maker is None or kind(maker) != "Add" or is_shared:
                continue
            terms = sorted(variables(maker), key=lambda term: term.name not in names)
            if len(terms) == 2 and terms[0].name in names and all(term.shape == part.shape for term in terms):
                weights = np.split(conv.weights, np.cumsum([each.shape[1] for each in parts])[:-1], axis=1)
                shared = names.index(terms[0].name)
                weights[shared], parts[index] = weights[shared] + weights[index], terms[1]
                return replace(conv, weights=np.concatenate(weights, 1)).apply(build, build.concat(parts, 1))
        return None
