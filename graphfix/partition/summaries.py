"""Adds *summaries* to an NPU stage: outputs of one byte a pixel, which spare the CPU the reading of a wider one.

Each is made from the very bytes that the CPU would read, so no rounding before those can make it wrong.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphfix.backends.ports import PortEntry, ScoreSum
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor
from graphfix.ir.quant_params import INT8_MIN, QuantParams
from graphfix.quantize.stage import NewParams


@dataclass(frozen=True)
class Summary(ABC):
    source: PortEntry

    @property
    def name(self) -> str:
        return f"{self.source.name}/summary"

    def add_to(self, network: Network) -> NewParams:
        source = network.tensors()[str(self.source.name)]
        is_nhwc = self.source.onnx_layout == "NHWC"  # That is only a label, so the map before it has the same bytes.
        made, params = self._layers(
            Builder(network, source.inputs[0]), source.inputs[0].inputs[0] if is_nhwc else source
        )
        made[-1].name = self.name
        network.graph.outputs.append(made[-1])
        network.tidy()
        return {tensor.name: params for tensor in made}

    def described(self, ports: Sequence[PortEntry]) -> list[PortEntry]:
        """A stage's outputs, with any that is this summary marked as one."""
        source = next((port.port for port in ports if port.name == self.source.name), "")
        return [self._marked(replace(port, name=None), source) if port.name == self.name else port for port in ports]

    @abstractmethod
    def _layers(self, build: Builder, source: Tensor) -> tuple[list[Tensor], QuantParams]: ...

    @abstractmethod
    def _marked(self, port: PortEntry, source: str) -> PortEntry: ...


@dataclass(frozen=True)
class SumOfScores(Summary):
    """Of the channels that decide which anchors pass, above the step below which none matters."""

    channels: list[int]
    floor: int

    def _layers(self, build: Builder, source: Tensor) -> tuple[list[Tensor], QuantParams]:
        count, floor = len(self.channels), self.source.scale * (self.floor - self.source.zero_point)
        chosen = Convolution.depthwise(np.ones((1, 1)), count)
        if count < source.shape[1]:
            chosen = Convolution.selecting(np.array(self.channels), source.shape[1])
        made = [replace(chosen, bias=np.full(count, -floor, np.float32)).apply(build, source)]
        made.append(build.op("Relu", made[-1]))
        if count > 1:
            made.append(Convolution(np.ones((1, count, 1, 1), np.float32)).apply(build, made[-1]))
        return made, QuantParams(self.source.scale / ScoreSum.gain, INT8_MIN)

    def _marked(self, port: PortEntry, source: str) -> PortEntry:
        return replace(port, score_sum=ScoreSum(source, self.channels, self.floor))


@dataclass(frozen=True)
class DifferenceOfLogits(Summary):
    """The second of two less the first."""

    def _layers(self, build: Builder, source: Tensor) -> tuple[list[Tensor], QuantParams]:
        weights = np.array([-1, 1], np.float32).reshape(1, 2, 1, 1)
        return [Convolution(weights).apply(build, source)], QuantParams(self.source.scale, 0)

    def _marked(self, port: PortEntry, source: str) -> PortEntry:
        return replace(port, difference_of=source)
