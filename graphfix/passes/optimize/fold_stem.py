"""Makes a first convolution use more of the NPU's lanes."""

from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from graphfix.ir.convolution import Convolution
from graphfix.ir.lines import repacked
from graphfix.ir.nodes import kind
from graphfix.passes.base import Context, Fidelity, Pass
from graphfix.passes.legalize.lower_conv import LowerConv

_LEAST_SAVING = 0.01


@dataclass(frozen=True)
class FoldStem(Pass):
    """Read neighbouring pixels of the input as the channels of one, for a first convolution of stride 2.

    The NPU spends as long on 3 channels as on `lanes`. In NHWC the folding is a reshape, which moves nothing.
    """

    name = "fold-stem"
    fidelity = Fidelity.EXACT
    lanes: int = 16

    def apply(self, context: Context) -> None:
        network = context.network
        for image in network.inputs:
            node = network.sole_consumer(image)
            if node is None or (conv := Convolution.of(node)) is None or conv.transposed:
                continue
            channels, width = image.shape[1], image.shape[3]
            fold = max((n for n in range(2, self.lanes // channels + 1) if width % (2 * n) == 0), default=None)
            is_halving = conv.strides == (2, 2) and 2 * node.outputs[0].shape[3] == width
            if fold is None or not is_halving or conv.group > 1 or conv.dilations != (1, 1):
                continue
            with context.editing(node) as build:
                old = node.outputs[0]
                new = _folded(conv, fold).apply(build, repacked(build, image, image.shape[2], width // fold))
                while (reader := network.sole_consumer(old)) and kind(reader) in ("Relu", "Clip", "LeakyRelu"):
                    old, new = reader.outputs[0], build.like(reader, new, *reader.inputs[1:])[0]
                network.replace(old, repacked(build, new, new.shape[2], width // 2))
        if context.rewritten:
            network.tidy()
            LowerConv().apply(context)


@dataclass(frozen=True)
class FoldStemIfFaster(FoldStem):
    """Read neighbouring pixels of the input as the channels of one, for a first convolution of stride 2.

    The NPU spends as long on 3 channels as on `lanes`. A build with no plan does this last, if the target's cost model
    finds that it saves 1% or more.
    """

    def apply(self, context: Context) -> None:
        if self._is_faster(context):
            super().apply(context)

    def _is_faster(self, context: Context) -> bool:
        # A cost model knows only the NPU's nodes, so the trial ends at the first other one.
        nodes = list(takewhile(context.is_supported, context.network.nodes))
        if not nodes:
            return False
        stem = context.network.extract(nodes)
        trial = Context(stem.copy(), is_supported=context.is_supported, broken_rules=context.broken_rules)
        super().apply(trial)
        if not trial.rewritten or not all(map(context.is_supported, trial.network.nodes)):
            return False
        return context.cost(trial.network) < (1 - _LEAST_SAVING) * context.cost(stem)


def _folded(conv: Convolution, fold: int) -> Convolution:
    """Output pixel `place` of a folded one reads, through tap `k`, input pixel 2 * place + k - left."""
    top, left, bottom, _ = conv.pads
    cells, places = np.divmod(2 * np.arange(fold)[:, None] + np.arange(conv.kernel[1]) - left, fold)
    first, last = int(cells.min()), int(cells.max())
    weights = np.zeros((fold, conv.output_count, fold, conv.input_count, conv.kernel[0], last - first + 1), np.float32)
    for (place, tap), cell in np.ndenumerate(cells):
        weights[place, :, places[place, tap], :, :, cell - first] = conv.weights[:, :, :, tap]
    merged = weights.reshape(fold * conv.output_count, fold * conv.input_count, *weights.shape[4:])
    return replace(conv, weights=merged, bias=np.tile(conv.offsets, fold), pads=(top, -first, bottom, max(last - 1, 0)))
