"""What the C library, the self-test and lint ask of a back end whose compiled stages graphfix takes to a board."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from graphfix.backends.base import Toolchain
from graphfix.backends.tflite.backend import TfliteBackend

if TYPE_CHECKING:
    from graphfix.backends.tflite.graph import Graph, Operator, Tensor

BARE_SUFFIX = ".ethosn"
"""Of the file that holds a compiled network and nothing else."""


@dataclass(frozen=True)
class CompiledStage:
    """The lists say which of the stage's inputs or outputs comes at each place."""

    content: bytes
    """What TVM's loader reads."""
    function: str
    network: range
    """Where the compiled network lies in `content`."""
    input_arguments: list[int]
    output_arguments: list[int]
    input_buffers: list[int]
    output_buffers: list[int]
    stamp: dict[str, object]
    """Of the stage that it was compiled from. Empty if it was compiled by hand, or by a release that left none."""

    @property
    def network_bytes(self) -> bytes:
        return self.content[self.network.start : self.network.stop]


class BoardBackend(TfliteBackend, ABC):
    flags: ClassVar[str] = ""
    """By which a user names its compiler. Empty if it drives none."""

    @abstractmethod
    def for_tools(self, tools: Toolchain, route: str | None) -> BoardBackend:
        """The one that compiles a stored build, which was made for this route or for none."""

    def release_in(self, tools: Toolchain) -> str | None:
        """Of the compiler, where that is known before it runs."""
        return None

    def compile_flags(self, host: str) -> list[str] | None:
        """For compiling its stages by hand with tvmc, if that can be done."""
        return None

    @abstractmethod
    def miscompiled(self, graph: Graph, release: str | None = None) -> Iterator[tuple[str, str, str, list[Operator]]]:
        """Each form that this release, or any, gets wrong: the releases that do, the form, how, and its operators."""

    def miscompiled_by(self, file: Path, release: str | None) -> list[str]:
        from graphfix.backends.tflite.graph import Graph

        return [
            f"{file.name} has {form} ({len(operators)}x, first for {operators[0].outputs[0].name}), which driver "
            f"stack {release or releases} can miscompile: {how}. Build the model again with this graphfix"
            for releases, form, how, operators in self.miscompiled(Graph.read(file.read_bytes(), str(file)), release)
        ]

    def unsafe_forms(self, file: Path) -> list[str]:
        return self.miscompiled_by(file, None)

    @abstractmethod
    def read_compiled(self, archive: Path, source: Path, graph: Graph) -> CompiledStage:
        """Refuses one whose stamp is another stage's than that of the file `source`."""

    @abstractmethod
    def was_read_back(self, compiled: CompiledStage, graph: Graph, name: str) -> bool:
        """Raises `CompilerFault` if it is not this stage."""

    @abstractmethod
    def board_of(self, compiled: CompiledStage) -> tuple[str | None, tuple[int, ...]]:
        """The release that compiled it, and the numbers of `Board` in runtime/definition.h that are known."""

    @abstractmethod
    def tiny_networks(self, graphs: Iterable[Graph]) -> Iterator[tuple[str, Graph, list[Tensor], Graph]]:
        """For each form in these stages: its name, its stage, the tensors that it reads there, and a network of it."""

    @abstractmethod
    def steps_allowed(self, tiny: Graph) -> int:
        """By which a right result of such a network may differ from the simulated one."""

    @abstractmethod
    def prefix(self, graph: Graph, result: Tensor) -> Graph:
        """All that `result` depends on, in a form that compiles."""
