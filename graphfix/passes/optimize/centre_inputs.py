"""Takes the offset from an input whose values lie far from zero, before they are rounded."""

from dataclasses import dataclass

import numpy as np

from graphfix.data.lazy_feeds import LazyFeeds
from graphfix.ir.affine import Affine
from graphfix.ir.byte_inputs import byte_inputs
from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor, consumers, is_feature_map, kind
from graphfix.ir.pattern import Declined
from graphfix.ir.quant_params import INT8_STEPS
from graphfix.passes.base import Context, Fidelity, Pass
from graphfix.passes.optimize.fold_affine import FoldAffine

_LEAST_GAIN = 4.0
"""In the fineness of the input's steps, for which a pass over it on the CPU is worth while."""
_AT_A_GLANCE = 4
REASON = "takes the offset from an input that lies far from zero, which must come before the rounding"


@dataclass(frozen=True)
class CentreInputs(Pass):
    """Subtract the middle of an input's range on the CPU, where that makes its int8 steps four times as fine or more.

    An int8 range holds zero, so counts from 29,000 to 30,000 would get nine steps. The offset goes back in after the
    rounding, in the model's own arithmetic or in the bias of its first convolution. It needs calibration samples.
    """

    name = "centre-inputs"
    fidelity = Fidelity.EXACT

    def apply(self, context: Context) -> None:
        network, samples = context.network, context.samples
        if not samples or (isinstance(samples, LazyFeeds) and samples.are_generated):
            return
        as_bytes = {each.source.name for each in byte_inputs(network).values()}
        for source in network.inputs:
            glance = (feeds[source.name] for feeds in samples[:_AT_A_GLANCE] if source.name in feeds)
            is_one_sided = all(values.size and (values.min() > 0 or values.max() < 0) for values in glance)
            if is_one_sided and source.name not in as_bytes and (image := _as_feature_map(network, source)):
                self._centre(context, image)

    def _centre(self, context: Context, image: Tensor) -> None:
        from graphfix.ir.runtime import observer

        network, run = context.network, observer(context.network, [image])
        seen = (run(feeds)[image.name] for feeds in context.samples)
        extremes = [[extreme(values, (0, 2, 3)) for extreme in (np.min, np.max)] for values in seen]
        lows, highs = np.min(extremes, (0, 1)).astype(np.float64), np.max(extremes, (0, 1)).astype(np.float64)

        def span(offsets: np.ndarray | float) -> float:
            return float(max((highs + offsets).max(), 0) - min((lows + offsets).min(), 0))

        middles = (lows + highs) / 2
        # The pixels of a dim picture have 256 levels in any case.
        finest = np.diff(np.unique(run(context.samples[0])[image.name][0, 0])).min(initial=np.inf)
        if not 0 < _LEAST_GAIN * max(span(-middles), INT8_STEPS * finest) < span(0):
            return
        middles = middles.mean(keepdims=True) if span(-middles.mean()) < 2 * span(-middles) else middles
        readers = consumers(image)
        with context.editing(readers[0]) as build:
            step = Affine.of_node(readers[0]) if len(readers) == 1 and kind(readers[0]) == "Add" else None
            if step is not None and span(step.offset) < 2 * span(-middles):
                centred = readers[0].outputs[0]
            else:
                centred = build.affine(image, offset=-middles)
                restored = build.affine(centred, offset=middles)
                for reader in readers:
                    reader.inputs = [restored if each is image else each for each in reader.inputs]
                _fold_after(network, centred)
                later = filter(None, map(Affine.of_node, consumers(centred)))
                if any(span(each.offset / each.gain - middles) * _LEAST_GAIN > span(0) for each in later):
                    FoldAffine().apply(Context(network))
                    raise Declined("a layer reads the offset too, such as a convolution that pads with zeros")
            network.provenance.in_float[centred.inputs[0].name] = REASON
            network.edit_count += 1


def _as_feature_map(network: Network, tensor: Tensor) -> Tensor | None:
    """After any cast and change of layout."""
    while (reader := network.sole_consumer(tensor)) and len(reader.outputs) == 1:
        changes_layout = only_moves(reader) and (reader.op == "Transpose" or not is_feature_map(tensor))
        if not (kind(reader) == "Cast" or changes_layout):
            break
        tensor = reader.outputs[0]
    is_open = tensor.outputs and tensor.name not in network.provenance.qparams
    return tensor if is_feature_map(tensor) and is_open else None


def _fold_after(network: Network, tensor: Tensor) -> None:
    """Its maker passes for a custom operator meanwhile, or the two offsets would cancel."""
    maker = tensor.inputs[0]
    network.tidy()
    maker.domain = "graphfix"
    FoldAffine().apply(Context(network))
    maker.domain = None
