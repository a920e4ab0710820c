"""What a back end is."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

import numpy as np
import onnx

from graphfix.backends.ports import StageEntry
from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor
from graphfix.quantize.scheme import Scheme
from graphfix.quantize.stage import IntegerStage


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The numbers that a back end takes, and what follows from them for the partitioner."""

    accelerator: Literal["NPU", "GPU"]
    number_format: str
    """As reports show it."""
    value_bytes: int
    takes_decoding: bool = False
    """Whether its numbers can hold boxes and scores together, so that the head need not be on the CPU."""
    takes_edge_arithmetic: bool = False
    """Whether it should keep constant arithmetic that only the CPU reads."""
    stage_needs: tuple[str, ...] = ()
    """A stage must have one of these operators. Empty if any will do."""


@dataclass(frozen=True)
class Toolchain:
    """What the user says of their compilers and their board."""

    tvmc: str | None
    timeout: float
    """In seconds, for each compile."""
    host: str
    """The board's CPU."""
    driver: str
    sdk: str | None = None
    """The folder of Arm's Support Library."""


class StageError(GraphfixError):
    """A compile failed at or near one tensor of the stage's file."""

    def __init__(self, message: str, tensor: str | None = None) -> None:
        super().__init__(message)
        self.tensor = tensor


class CompilerFault(StageError):
    """The compiler took each operator, and then failed or made another network."""


@dataclass(frozen=True)
class Compilation:
    """What became of one compile. A step that did not run says why."""

    file: str
    status: Literal["compiled", "skipped", "failed"]
    detail: str
    command: str | None = None
    """What to type to do it by hand."""
    estimates: dict[str, int] = field(default_factory=dict)
    """The compiler's own, such as "cycles"."""
    driver: str | None = None
    """The release of the driver stack that compiled it, as read from the result."""
    warnings: list[str] = field(default_factory=list)
    layer_cycles: dict[str, int] = field(default_factory=dict)
    """The compiler's estimate for each layer, by its result in the stage's file. A report has them by source node."""
    buffers: dict[str, list[str]] = field(default_factory=dict)
    """Under "inputs" and "outputs", the ports in the order of the bare compiled network's buffers."""
    tool: str | None = None
    """The compiler's name and version."""
    relowered: dict[str, str] = field(default_factory=dict)
    """How each layer on which the compiler failed was written instead. Its keys are as for `layer_cycles`."""


@dataclass(frozen=True)
class StoredWeights:
    """One convolution's, as its stage's file holds them."""

    name: str
    bits: int
    steps: np.ndarray
    """[outputs, inputs, height, width]."""
    scales: np.ndarray


@dataclass(frozen=True)
class WrittenStage:
    entry: StageEntry
    reference: Network
    """The same arithmetic in ONNX operators, with the stage's float inputs and outputs."""
    weights: Sequence[StoredWeights] = ()


class StageRunner(Protocol):
    """Simulates a written stage on this machine. Arrays are in the file's own numbers, layout and names."""

    def run(self, inputs: Feeds) -> Feeds: ...

    def inner_values(self, inputs: Feeds, tensors: Sequence[Tensor]) -> Iterator[tuple[str, np.ndarray]]:
        """The integers of those of these tensors that it can show, by name and in NCHW."""


class Backend(Protocol):
    """Takes a target's stages from float networks to the files that its board runs. Methods are in calling order."""

    @property
    def name(self) -> str:
        """With `settings`, what a build's manifest records of it."""

    @property
    def settings(self) -> Mapping[str, str]: ...

    @property
    def traits(self) -> Traits: ...

    def check(self, scheme: Scheme, tools: Toolchain) -> None:
        """Raise `GraphfixError`, before the long work, if a build with these cannot succeed."""

    def quantize(
        self,
        whole: Network,
        stages: Mapping[str, Network],
        samples: Sequence[Feeds],
        scheme: Scheme,
        on_sample: Callable[[int], None],
    ) -> dict[str, IntegerStage]:
        """The integer form of each stage that needs one. The stages were cut from `whole`."""

    def write(self, name: str, network: Network, integer: IntegerStage | None, folder: Path) -> WrittenStage:
        """One stage's file, in forms that the compiler keeps the meaning of."""

    def as_onnx(self, reference: Network) -> onnx.ModelProto:
        """The ONNX file of a network that runs wholly on the accelerator."""

    def simulate(self, file: Path, entry: StageEntry) -> StageRunner:
        """With the accelerator's own arithmetic, as far as that is known."""

    def compile(self, file: Path, destination: Path, tools: Toolchain) -> Compilation:
        """Write the result beside `file`. The files will be moved to `destination`, which a command should name."""

    def unsafe_forms(self, file: Path) -> list[str]:
        """A warning for each form in a stored stage that the compiler is known to get wrong."""


@runtime_checkable
class MeasuresStages(Protocol):
    """A back end whose compiler needs more of the calibration data than a stage's ranges."""

    def measure_stage(self, file: Path, samples: Iterable[Sequence[np.ndarray]]) -> None:
        """Write it beside `file`. `samples` are the stage's inputs, and cost nothing until they are read."""


def not_compiled(file: Path) -> Compilation:
    return Compilation(file.name, "skipped", "this target names no compiler that graphfix drives")
