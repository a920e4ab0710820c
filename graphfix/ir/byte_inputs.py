"""Inputs of 8-bit integers, which an NPU can take as they are."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, has_constant_parameters, kind, parameter
from graphfix.ir.quant_params import INT8_MIN, QuantParams
from graphfix.ir.windows import TO_NCHW


@dataclass(frozen=True)
class ByteInput:
    """The float tensor is scale * (byte - zero), and perhaps moved from NHWC to NCHW first."""

    source: Tensor
    nodes: list[Node]
    scale: float
    zero: int

    @property
    def is_transposed(self) -> bool:
        return len(self.nodes) > 1

    @property
    def grid(self) -> QuantParams:
        """The parameters with which quantizing the float tensor gives the bytes back."""
        return QuantParams(self.scale, self.zero + (INT8_MIN if self.source.dtype == np.uint8 else 0))

    def in_bytes(self, params: QuantParams) -> QuantParams:
        """Parameters of the float tensor, as parameters of the source's numbers."""
        scale = params.scale / self.scale
        return QuantParams(scale, params.zero_point - round(self.zero / scale))


def byte_inputs(network: Network) -> dict[str, ByteInput]:
    """By the name of the float tensor."""
    found = {}
    for source in (tensor for tensor in network.inputs if tensor.dtype in (np.uint8, np.int8)):
        first = network.sole_consumer(source)
        is_moved = first is not None and kind(first) == "Transpose" and list(first.attrs.get("perm", ())) == TO_NCHW
        last = network.sole_consumer(first.outputs[0]) if first is not None and is_moved else first
        if first is None or last is None or last.outputs[0].dtype != np.float32 or not has_constant_parameters(last):
            continue
        scale, zero = (np.array(d) if (v := parameter(last, i)) is None else v for i, d in ((1, 1.0), (2, 0)))
        if kind(last) in ("Cast", "DequantizeLinear") and scale.size == zero.size == 1 and scale.item() > 0:
            nodes = [first, last] if is_moved else [last]
            found[last.outputs[0].name] = ByteInput(source, nodes, scale.item(), zero.item())
    return found
