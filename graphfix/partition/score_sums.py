"""Adds score sums to an NPU stage: one byte a pixel, which tells the CPU where no score can reach its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphfix.backends.ports import PortEntry, ScoreSum
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.quant_params import INT8_MIN, QuantParams
from graphfix.quantize.stage import NewParams


@dataclass(frozen=True)
class Scan:
    """The channels of an NPU output that decide which anchors pass, and the step below which none matters."""

    tensor: str
    params: QuantParams
    channels: list[int]
    floor: int

    @property
    def sum_name(self) -> str:
        return f"{self.tensor}/score_sum"

    def described(self, ports: Sequence[PortEntry]) -> list[PortEntry]:
        """A stage's outputs, with any sum of this scan marked as one."""
        scores = next((port.port for port in ports if port.name == self.tensor), "")
        own = ScoreSum(scores, self.channels, self.floor)
        return [replace(port, name=None, score_sum=own) if port.name == self.sum_name else port for port in ports]

    def add_sum(self, network: Network, is_nhwc: bool) -> NewParams:
        """It reads the very bytes that the CPU would, so no rounding before them can make it wrong."""
        scores = network.tensors()[self.tensor]
        build = Builder(network, scores.inputs[0])
        if is_nhwc:  # That is only a label, so the map before it has the same bytes.
            scores = scores.inputs[0].inputs[0]
        count, floor = len(self.channels), self.params.dequantize(np.array(self.floor))
        is_whole = count == scores.shape[1]
        chosen = (
            Convolution.depthwise(np.ones((1, 1)), count)
            if is_whole
            else Convolution.selecting(np.array(self.channels), scores.shape[1])
        )
        made = [replace(chosen, bias=np.full(count, -floor, np.float32)).apply(build, scores)]
        made.append(build.op("Relu", made[-1]))
        if count > 1:
            made.append(Convolution(np.ones((1, count, 1, 1), np.float32)).apply(build, made[-1]))
        made[-1].name = self.sum_name
        network.graph.outputs.append(made[-1])
        network.tidy()
        return {tensor.name: QuantParams(self.params.scale / ScoreSum.gain, INT8_MIN) for tensor in made}
