"""Adjusts the slope of each LeakyRelu after a clip, so that every implementation gives the clip's floor the same value.

About half of such a map's values sit on the floor. LiteRT's XNNPACK keeps 8 bits of a slope; other kernels keep more,
or round twice. Near a tie they would differ by a whole step on all those values, and the biases could suit only one.
"""

from collections.abc import Mapping

import numpy as np

from graphfix.ir.network import Network
from graphfix.ir.quant_params import INT8_MIN, QuantParams
from graphfix.quantize.range_choice import leaky_sources

_MULTIPLIERS = np.arange(1, 512, 2) / 256
"""From input steps to output steps. With an odd numerator, hardly any product is a tie."""
_NEAR_A_STEP = 0.2


def settle_slopes(network: Network, qparams: Mapping[str, QuantParams]) -> None:
    for result, node in leaky_sources([network]).items():
        before = qparams[node.inputs[0].name]
        slopes = _MULTIPLIERS * qparams[result].scale / before.scale
        floors, alpha = _MULTIPLIERS * (before.zero_point - INT8_MIN), node.attrs["alpha"]
        wanted = alpha * (before.zero_point - INT8_MIN) * before.scale / qparams[result].scale
        usable = slopes[(np.abs(floors - round(wanted)) <= _NEAR_A_STEP) & (slopes < 1)]
        if len(usable):
            node.attrs = {**node.attrs, "alpha": float(np.float32(usable[np.argmin(np.abs(usable - alpha))]))}
