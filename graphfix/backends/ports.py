"""The inputs and outputs of a written stage, as the manifest lists them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.ir.nodes import Tensor
from graphfix.ir.quant_params import INT8_MAX, INT8_MIN, QuantParams
from graphfix.ir.windows import TO_NCHW, TO_NHWC


@dataclass(frozen=True)
class TensorEntry:
    """An input or output of the model or of a CPU stage, as ONNX has it."""

    name: str
    shape: list[int | None] | None
    dtype: str | None


@dataclass(frozen=True)
class ScoreSum:
    """For each pixel, `gain` times the steps by which these channels of another output are above `floor`, added up."""

    port: str
    channels: list[int]
    floor: int
    gain: int = 4

    def of(self, scores: np.ndarray) -> np.ndarray:
        """As int8, from -128."""
        above = (scores[..., self.channels].astype(int) - self.floor).clip(0).sum(-1, keepdims=True)
        return (self.gain * above + INT8_MIN).clip(max=INT8_MAX).astype(np.int8)


@dataclass(frozen=True)
class PortEntry:
    """An int8 NHWC input or output of an NPU stage: value = scale * (integer - zero_point)."""

    name: str | None
    """The ONNX tensor. None for a summary of another output, and for an output that exists only to satisfy TVM."""
    port: str
    shape: list[int]
    onnx_layout: str
    scale: float
    zero_point: int
    layout: str = "NHWC"
    dtype: str = "int8"
    score_sum: ScoreSum | None = None
    difference_of: str | None = None
    """The port of two channels whose second less its first this is, in its steps."""

    @property
    def summarized(self) -> str | None:
        """The port that it is a summary of."""
        return self.score_sum.port if self.score_sum else self.difference_of

    def check_summary(self, outputs: Sequence["PortEntry"]) -> None:
        own, source = self.score_sum, self.summarized
        if source is None:
            return
        *sides, channels = {port.port: port.shape for port in outputs}[source]
        fits = channels == 2
        if own:
            is_byte = own.floor in range(INT8_MIN, INT8_MAX + 1) and own.gain in range(1, INT8_MAX)
            fits = is_byte and set(own.channels) <= set(range(channels))
        if not fits or self.shape != [*sides, 1]:
            raise ValueError(f"the {'score sum' if own else 'difference'} {self.port} does not fit {source}")


@dataclass(frozen=True)
class StageEntry:
    name: str
    device: Literal["npu", "gpu", "cpu"]
    file: str
    inputs: list[Any]
    """Of `PortEntry` on the NPU, and of `TensorEntry` elsewhere; the same for `outputs`."""
    outputs: list[Any]
    runs: int = 1
    """For a batch, how many images it has. An NPU stage runs once for each."""

    @property
    def has_ports(self) -> bool:
        return self.device == "npu"


def to_ports(ports: Sequence[PortEntry], values: Feeds) -> Feeds:
    arrays = {}
    for port in ports:
        steps = QuantParams(port.scale, port.zero_point).quantize(values[port.name or ""])
        arrays[port.port] = np.ascontiguousarray(steps if port.onnx_layout == "NHWC" else steps.transpose(TO_NHWC))
    return arrays


def to_runs(stage: StageEntry, values: Feeds) -> list[Feeds]:
    """The input ports' arrays for each run."""
    batches = {port: np.split(steps, stage.runs) for port, steps in to_ports(stage.inputs, values).items()}
    return [{port: parts[run] for port, parts in batches.items()} for run in range(stage.runs)]


def from_runs(stage: StageEntry, runs: Sequence[Feeds]) -> Feeds:
    ports = [port.port for port in stage.outputs]
    return from_ports(stage.outputs, {port: np.concatenate([arrays[port] for arrays in runs]) for port in ports})


def from_ports(ports: Sequence[PortEntry], arrays: Feeds) -> Feeds:
    values = {}
    for port in ports:
        if port.name is not None:
            steps = arrays[port.port] if port.onnx_layout == "NHWC" else arrays[port.port].transpose(TO_NCHW)
            values[port.name] = QuantParams(port.scale, port.zero_point).dequantize(np.ascontiguousarray(steps))
    return values


def tensor_entries(tensors: Sequence[Tensor]) -> list[TensorEntry]:
    return [
        TensorEntry(
            tensor.name,
            None if tensor.shape is None else [size if isinstance(size, int) else None for size in tensor.shape],
            None if tensor.dtype is None else np.dtype(tensor.dtype).name,
        )
        for tensor in tensors
    ]
