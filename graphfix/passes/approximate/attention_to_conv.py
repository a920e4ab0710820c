"""Replaces softmax attention with a convolutional block fitted to its output."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from graphfix.config.modes import LINEAR_MODES, ON_THE_NPU
from graphfix.ir.attention import attention_product, surrounding_feature_maps
from graphfix.ir.pattern import Declined
from graphfix.passes.approximate.attention.block import blocks_in
from graphfix.passes.approximate.attention.blurs import blurred
from graphfix.passes.approximate.attention.chooser import Chooser
from graphfix.passes.approximate.attention.examples import FEWEST_SAMPLES
from graphfix.passes.base import Context, Fidelity, Pass

_WHY_BLURS = (
    f"it got blurs: linear attention needs {FEWEST_SAMPLES} samples, gradients from the outputs, "
    "and heads that are two MatMuls of feature maps of one size"
)


@dataclass(frozen=True)
class AttentionToConv(Pass):
    """Replace softmax(q.k) v with convolutions that are fitted to the calibration samples. Outputs change.

    `conv` is a 1x1 Conv over v and blurs of v at three ranges, by ridge regression.
    With few samples, it leans on each channel's own blurs, since attention mixes places and not channels.
    `with_mean` puts the mean of the whole map in place of the widest blur, if the map is over 12 pixels long. That is
    closer to the attention, and takes more cycles.
    `linear-N` puts linear attention in place of the widest blur, with N features a head on average. It follows what is
    in the image, and is trained for the effect on the model's outputs. With under 48 samples, it is `conv`.
    `auto` gives each block the one of these that is worth its cycles.
    `sites` gives single blocks another mode. With `cpu`, a block stays as it is.
    """

    name = "attention-to-conv"
    fidelity = Fidelity.APPROXIMATE
    is_coarse = True
    mode: str = field(default="conv", metadata={"choices": (*ON_THE_NPU, "cpu")})
    sites: Mapping[str, str] = field(default_factory=dict)
    with_mean: bool = False

    def apply(self, context: Context) -> None:
        network = context.network
        found = [node for node in network.nodes if attention_product(network, node)]
        modes = {name: self.sites.get(name, self.mode) for name in map(network.provenance.origin, found)}
        context.check_sites(self.sites, modes)
        may_be_linear = any(mode in LINEAR_MODES or (mode == "auto" and context.samples) for mode in modes.values())
        blocks = blocks_in(network) if may_be_linear else {}
        linear = Chooser(context, blocks).replacements(modes) if blocks else {}
        for node in found:
            name, product = network.provenance.origin(node), attention_product(network, node)
            if modes[name] not in ON_THE_NPU or product is None:
                continue
            with context.editing(node) as build:
                if (attention := surrounding_feature_maps(network, *product)) is None:
                    raise Declined("it does not lie between two feature maps of one size")
                if name in linear:
                    context.modes[name], replacement = linear[name]
                    result = replacement.build(build, blocks[name])
                else:
                    context.modes[name] = "conv"
                    context.declined |= {name: _WHY_BLURS} if modes[name] in LINEAR_MODES else {}
                    result = blurred(build, network, attention, context.samples, with_mean=self.with_mean)
                network.replace(attention.result, result)
