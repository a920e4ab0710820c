"""How a network is to be quantized."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Node, clip_bounds
from graphfix.ir.quant_params import QuantParams
from graphfix.quantize.forms import Int8Forms
from graphfix.quantize.ranges import Method

_IMAGE_CHANNELS, _FOLDED_CHANNELS = 4, 16
_NEGLIGIBLE_SHARE = 0.01


@dataclass(frozen=True)
class Scheme:
    ranges: Method = "percentile"
    symmetric: bool = False
    weight_bits: int = 8
    activation_bits: int = 8
    outside_region: frozenset[str] = frozenset()
    """The source nodes that keep 8 bits."""
    forms: Int8Forms = field(default_factory=Int8Forms)
    grids: Mapping[str, QuantParams] = field(default_factory=dict)
    """The parameters of stage inputs that are whole steps already."""
    by_effect: bool = True
    """Whether ranges and rounding follow their measured effect. Not for a model that was tuned to its own scales."""

    @property
    def is_low_bit(self) -> bool:
        return min(self.weight_bits, self.activation_bits) < 8

    def bits_of_weights(self, network: Network, node: Node, conv: Convolution) -> int:
        """Weights that a pass made up, such as a mean or a bilinear blur, have nothing to learn and keep 8."""
        if self.weight_bits == 8 or network.provenance.origin(node) in self.outside_region or conv.only_copies:
            return 8
        is_one_kernel = conv.is_depthwise and np.linalg.matrix_rank(conv.weights.reshape(conv.output_count, -1)) < 2
        return 8 if is_one_kernel or self._is_small_end(network, node, conv) else self.weight_bits

    def rectified_levels(self, network: Network) -> dict[str, int]:
        """The steps above zero of each low-bit activation.

        Only a ReLU's output can have fewer than 256 values: the ReLU bounds it below, and int8 saturation above.
        """
        return {
            node.outputs[0].name: 2**self.activation_bits - 1
            for node in (network.nodes if self.activation_bits < 8 else ())
            if clip_bounds(node) in ((0, np.inf), (0, 6)) and network.provenance.origin(node) not in self.outside_region
        }

    def _is_small_end(self, network: Network, node: Node, conv: Convolution) -> bool:
        """A layer that reads or writes an image has few weights, and no other layer can make up for their errors."""
        count = conv.weights.size
        if min(conv.input_count, conv.output_count) > _IMAGE_CHANNELS:
            is_first = not any(map(Convolution.of, upstream(node.inputs[:1])))
            if not (is_first and conv.input_count <= _FOLDED_CHANNELS):
                return False
            count = len(np.unique(conv.weights))  # A folded stem repeats its weights.
        total = sum(each.weights.size for each in map(Convolution.of, network.nodes) if each)
        return count < _NEGLIGIBLE_SHARE * total
