"""The base of every back end that takes int8 TFLite files."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from graphfix.backends.base import Compilation, StageRunner, Toolchain, Traits, WrittenStage, not_compiled
from graphfix.ir.convert import to_onnx
from graphfix.quantize.forms import Int8Forms

if TYPE_CHECKING:  # Lint makes back ends too, so the methods import what is slow to load.
    import onnx

    from graphfix.backends.ports import StageEntry
    from graphfix.backends.tflite.graph import Graph
    from graphfix.backends.tflite.simulator import Arithmetic
    from graphfix.data.inputs import Feeds
    from graphfix.ir.network import Network
    from graphfix.quantize.scheme import Scheme
    from graphfix.quantize.stage import IntegerStage


@dataclass(frozen=True)
class TfliteBackend:
    """Quantizes to int8, writes TFLite and simulates it in LiteRT. A subclass sets `name`, and adds `compile`."""

    name: ClassVar[str] = "tflite"
    traits: ClassVar[Traits] = Traits(accelerator="NPU", number_format="int8", value_bytes=1)

    settings: Mapping[str, str] = field(default_factory=dict)
    forms: Int8Forms = field(default_factory=Int8Forms)

    def check(self, scheme: Scheme, tools: Toolchain) -> None:
        """Every scheme will do."""

    def quantize(
        self,
        whole: Network,
        stages: Mapping[str, Network],
        samples: Sequence[Feeds],
        scheme: Scheme,
        on_sample: Callable[[int], None],
    ) -> dict[str, IntegerStage]:
        from graphfix.quantize.calibrate import quantize

        return quantize(whole, stages, samples, replace(scheme, forms=self.forms), on_sample)

    def write(self, name: str, network: Network, integer: IntegerStage | None, folder: Path) -> WrittenStage:
        from graphfix.backends.tflite.stage_file import write_stage
        from graphfix.backends.tflite.writer import to_tflite

        assert integer is not None
        return write_stage(name, integer, self.safe_forms(to_tflite(integer)), folder)

    def safe_forms(self, graph: Graph) -> Graph:
        """The same results, in the forms that the compiler needs."""
        return graph

    def as_onnx(self, reference: Network) -> onnx.ModelProto:
        return to_onnx(reference)

    def simulate(self, file: Path, entry: StageEntry) -> StageRunner:
        from graphfix.backends.tflite.stage_file import TfliteRunner

        return TfliteRunner(file.read_bytes(), self.as_compiled(file), entry, self.arithmetic)

    def as_compiled(self, file: Path) -> Graph:
        """The stage in a build's file, as the NPU gets it."""
        from graphfix.backends.tflite.graph import Graph

        return Graph.read(file.read_bytes(), str(file))

    @property
    def arithmetic(self) -> Arithmetic:
        from graphfix.backends.tflite.simulator import in_litert

        return in_litert

    def compile(self, file: Path, destination: Path, tools: Toolchain) -> Compilation:
        return not_compiled(file)

    def unsafe_forms(self, file: Path) -> list[str]:
        return []
