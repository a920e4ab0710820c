"""The base of every back end that takes FP16 ONNX files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
import onnx

from graphfix.backends.base import Compilation, StageRunner, Toolchain, Traits, WrittenStage, not_compiled
from graphfix.backends.ports import StageEntry
from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.ir.files import load, save
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor
from graphfix.quantize.scheme import Scheme
from graphfix.quantize.stage import IntegerStage


@dataclass(frozen=True)
class Float16Backend:
    """Writes FP16 ONNX and simulates it in onnxruntime."""

    name: ClassVar[str] = "float16-onnx"
    traits: ClassVar[Traits] = Traits(
        accelerator="GPU", number_format="FP16", value_bytes=2, takes_decoding=True, takes_edge_arithmetic=True
    )

    settings: Mapping[str, str] = field(default_factory=dict)
    opset: int = 11

    def check(self, scheme: Scheme, tools: Toolchain) -> None:
        if scheme.is_low_bit:
            raise GraphfixError("--weight-bits and --activation-bits need an int8 target, and this one is FP16")

    def quantize(
        self,
        whole: Network,
        stages: Mapping[str, Network],
        samples: Sequence[Feeds],
        scheme: Scheme,
        on_sample: Callable[[int], None],
    ) -> dict[str, IntegerStage]:
        return {}

    def write(self, name: str, network: Network, integer: IntegerStage | None, folder: Path) -> WrittenStage:
        from graphfix.backends.ports import StageEntry, tensor_entries

        entry = StageEntry(name, "gpu", f"{name}.onnx", tensor_entries(network.inputs), tensor_entries(network.outputs))
        save(self.as_onnx(network), folder / entry.file)
        return WrittenStage(entry, network)

    def as_onnx(self, reference: Network) -> onnx.ModelProto:
        from graphfix.backends.float16.writer import to_float16

        return to_float16(reference, self.opset)

    def simulate(self, file: Path, entry: StageEntry) -> StageRunner:
        return _Runner(file)

    def compile(self, file: Path, destination: Path, tools: Toolchain) -> Compilation:
        return not_compiled(file)

    def unsafe_forms(self, file: Path) -> list[str]:
        return []


class _Runner:
    def __init__(self, file: Path) -> None:
        from graphfix.ir.runtime import Session

        self._session = Session(load(file))

    def run(self, inputs: Feeds) -> Feeds:
        return self._session.run(inputs)

    def inner_values(self, inputs: Feeds, tensors: Sequence[Tensor]) -> Iterator[tuple[str, np.ndarray]]:
        return iter(())
