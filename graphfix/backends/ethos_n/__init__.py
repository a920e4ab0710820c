"""The back ends for the Ethos-N, and what Arm's compilers make of a stage."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from graphfix.backends.base import Compilation, Toolchain
from graphfix.backends.ethos_n.variant import DRIVERS, Variant
from graphfix.backends.tflite.backend import TfliteBackend
from graphfix.config.toolchain import DECONV_BY_CHANNEL, PRODUCT, SILU
from graphfix.errors import GraphfixError
from graphfix.ir.nodes import CONVOLUTIONS
from graphfix.quantize.forms import Int8Forms

if TYPE_CHECKING:
    import numpy as np

    from graphfix.backends.tflite.graph import Graph
    from graphfix.backends.tflite.simulator import Arithmetic
    from graphfix.quantize.scheme import Scheme

TVM_KEEPS_A_FUNCTION_WITH = (*CONVOLUTIONS, "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Sigmoid")
"""TVM takes back to the CPU any NPU function that has none of these."""
TVM_FORMS = Int8Forms(scalar_operands=False, means_rescale=False)
"""TVM gets a constant Mul or Add wrong in several ways, and the NPU's mean keeps its input's scale."""


def _compiler_of(release: str | None) -> str | None:
    """Every stack after the oldest has the newest one's compiler."""
    return DRIVERS[0 if release.endswith(DRIVERS[0]) else -1] if release else None


@dataclass(frozen=True)
class EthosNBackend(TfliteBackend):
    """Writes only the forms that TVM 0.18 and Arm's compilers translate rightly, and compiles nothing."""

    name = "ethos-n-tflite"
    traits = replace(TfliteBackend.traits, stage_needs=TVM_KEEPS_A_FUNCTION_WITH)

    forms: Int8Forms = TVM_FORMS
    release: str | None = None
    """The driver stack that a stored build is for."""

    @property
    def arithmetic(self) -> Arithmetic:
        from graphfix.backends.ethos_n.simulator import NpuArithmetic

        return NpuArithmetic(clamps_sigmoids=_compiler_of(self.release) == DRIVERS[0])

    def safe_forms(self, graph: Graph) -> Graph:
        from graphfix.backends.ethos_n.safe_forms import make_safe

        return make_safe(graph, Variant.from_settings(self.settings) if "tops" in self.settings else None)

    def unsafe_forms(self, file: Path) -> list[str]:
        return self.miscompiled_by(file, None)

    def miscompiled_by(self, file: Path, release: str | None) -> list[str]:
        """The forms that a driver stack gets wrong; for None, those that any does."""
        from graphfix.backends.ethos_n.miscompiles import find_miscompiles
        from graphfix.backends.tflite.graph import Graph

        return [
            f"{file.name} has {each.form} ({len(operators)}x, first for {operators[0].outputs[0].name}), which driver "
            f"stack {release or ' or '.join(each.drivers)} can miscompile: {each.effect}. "
            "Build the model again with this graphfix"
            for each, operators in find_miscompiles(Graph.read(file.read_bytes(), str(file))).items()
            if _compiler_of(release) in (None, *each.drivers)
        ]

    def measure_stage(self, file: Path, samples: Iterable[Sequence[np.ndarray]]) -> None:
        from graphfix.backends.ethos_n.truncation import store_product_means

        store_product_means(file, samples)


class CompilingBackend(EthosNBackend):
    """`settings` name the part, as tvmc's `--target-ethos-n-` options do."""

    flag: ClassVar[str]
    """By which a user names the compiler."""

    @classmethod
    def for_part(cls, tops: int, ple_ratio: int, sram: int | None, forms: Collection[str] = ()) -> Self:
        """`sram` is in KiB, and None for the part's usual size. `forms` are those of a toolchain profile."""
        settings = {"variant": "n78", "tops": str(tops), "ple_ratio": str(ple_ratio)}
        if sram is not None:
            settings["sram_size"] = str(sram * 1024)
        int8_forms = replace(
            TVM_FORMS,
            deconvs_by_channel=DECONV_BY_CHANNEL in forms,
            products_wrap=SILU in forms or PRODUCT in forms,
            only_silu_products=SILU in forms and PRODUCT not in forms,
        )
        return cls(settings, int8_forms)


class TvmcBackend(CompilingBackend):
    """Compiles with the user's tvmc."""

    name = "tvm-ethos-n"
    flag = "--tvmc TVMC"

    def check(self, scheme: Scheme, tools: Toolchain) -> None:
        from graphfix.backends.ethos_n.tvmc import find_tvmc

        if tools.sdk:
            raise GraphfixError("this target was made to compile with tvmc, so it cannot take --sdk")
        find_tvmc(tools.tvmc)

    def compile(self, file: Path, destination: Path, tools: Toolchain) -> Compilation:
        from graphfix.backends.ethos_n.tvmc import compile_stage

        return compile_stage(file, destination, self.settings, tools)


class SdkBackend(CompilingBackend):
    """Compiles with the user's copy of Arm's Support Library."""

    name = "ethos-n-sdk"
    flag = "--sdk DIR"

    def check(self, scheme: Scheme, tools: Toolchain) -> None:
        from graphfix.backends.ethos_n.direct import check_tools

        check_tools(tools)

    def as_compiled(self, file: Path) -> Graph:
        from graphfix.backends.ethos_n.truncation import with_stored_offsets

        return with_stored_offsets(file)

    def compile(self, file: Path, destination: Path, tools: Toolchain) -> Compilation:
        from graphfix.backends.ethos_n.direct import compile_stage

        return compile_stage(file, destination, self.settings, tools)
