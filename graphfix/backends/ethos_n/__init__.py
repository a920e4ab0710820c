"""The back ends for the Ethos-N, and what Arm's compilers make of a stage."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from graphfix.backends.base import Compilation, Toolchain
from graphfix.backends.board import BoardBackend, CompiledStage
from graphfix.backends.ethos_n.variant import DRIVERS, Variant
from graphfix.config.toolchain import DECONV_BY_CHANNEL, PRODUCT, SILU
from graphfix.errors import GraphfixError
from graphfix.ir.nodes import CONVOLUTIONS
from graphfix.quantize.forms import Int8Forms

if TYPE_CHECKING:
    import numpy as np

    from graphfix.backends.tflite.graph import Graph, Operator, Tensor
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
class EthosNBackend(BoardBackend):
    """Writes only the forms that TVM 0.18 and Arm's compilers translate rightly, and compiles nothing."""

    name = "ethos-n-tflite"
    traits = replace(BoardBackend.traits, stage_needs=TVM_KEEPS_A_FUNCTION_WITH)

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

    def for_tools(self, tools: Toolchain, route: str | None) -> BoardBackend:
        """Arm's Support Library takes all that upstream TVM does, so a build for that can go either way."""
        from graphfix.backends.ethos_n.sdk import sdk_folder

        if not self.flags:
            return self
        if route == "sdk" and tools.tvmc:
            raise GraphfixError(
                "this build has forms for Arm's Support Library; give --sdk, or build again with --tvmc"
            )
        is_direct = route == "sdk" or tools.sdk or (route is None and not tools.tvmc and sdk_folder(None))
        return (SdkBackend if is_direct else TvmcBackend)(self.settings)

    def miscompiled(self, graph: Graph, release: str | None = None) -> Iterator[tuple[str, str, str, list[Operator]]]:
        from graphfix.backends.ethos_n.miscompiles import find_miscompiles

        for each, operators in find_miscompiles(graph).items():
            if _compiler_of(release) in (None, *each.drivers):
                yield " or ".join(each.drivers), each.form, each.effect, operators

    def read_compiled(self, archive: Path, source: Path, graph: Graph) -> CompiledStage:
        from graphfix.backends.ethos_n.tvm_module import read_module, stamp_of

        if (compiled := read_module(archive, graph)).stamp not in ({}, stamp_of(source, self.settings)):
            raise GraphfixError(f"by its checksum, {archive} is from another build; run `graphfix compile` again")
        return compiled

    def was_read_back(self, compiled: CompiledStage, graph: Graph, name: str) -> bool:
        from graphfix.backends.ethos_n.tvm_module import is_this_stage

        return is_this_stage(compiled, graph, self.settings, name)

    def board_of(self, compiled: CompiledStage) -> tuple[str | None, tuple[int, ...]]:
        from graphfix.backends.ethos_n.compiled_network import command_stream_version, driver_release

        release, stream = driver_release(compiled.network_bytes), command_stream_version(compiled.network_bytes)
        if "tops" not in self.settings:
            return release, ()
        variant = Variant.from_settings(self.settings)
        return release, (variant.tops, variant.ple_ratio, variant.sram_bytes, *(stream or ()))

    def tiny_networks(self, graphs: Iterable[Graph]) -> Iterator[tuple[str, Graph, list[Tensor], Graph]]:
        from graphfix.backends.ethos_n.tiny_networks import operands, smallest_of_each_form, tiny_network

        for form, (graph, operator) in smallest_of_each_form(graphs).items():
            yield form, graph, operands(graph, operator), tiny_network(graph, operator)

    def steps_allowed(self, tiny: Graph) -> int:
        """A form rounds up to twice, and the NPU may round each time the other way. Winograd's method gets more."""
        from graphfix.backends.ethos_n.shapes import BLOCK_SIDE, may_be_winograd

        windows = [tiny.window(each) for each in tiny.operators if each.code == "CONV_2D"]
        return 2 + any(may_be_winograd(each, is_depthwise=False) and max(each.kernel) > BLOCK_SIDE for each in windows)

    def prefix(self, graph: Graph, result: Tensor) -> Graph:
        """`result` is its last output, the only one that rtvm saves from a .tar compiled by hand."""
        from graphfix.backends.ethos_n.safe_forms import with_qparams_stated

        part = graph.part([result])
        # TVM crashes on a split with an unread part.
        unread = [tensor for tensor in part.producers if not part.readers[tensor] and tensor is not result]
        return with_qparams_stated(type(part)(part.operators, part.inputs, [*unread, result]))

    def measure_stage(self, file: Path, samples: Iterable[Sequence[np.ndarray]]) -> None:
        from graphfix.backends.ethos_n.truncation import store_product_means

        store_product_means(file, samples)


class CompilingBackend(EthosNBackend):
    """`settings` name the part, as tvmc's `--target-ethos-n-` options do."""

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
    flags = "--tvmc TVMC, or with --sdk DIR for Arm's own library"

    def compile_flags(self, host: str) -> list[str] | None:
        from graphfix.backends.ethos_n.tvmc import tvmc_arguments

        return tvmc_arguments("", "", self.settings, host)[4:]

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
    flags = "--sdk DIR"

    def release_in(self, tools: Toolchain) -> str | None:
        from graphfix.backends.ethos_n.sdk import Sdk, sdk_folder

        return Sdk.at(folder).release if (folder := sdk_folder(tools.sdk)) else None

    def check(self, scheme: Scheme, tools: Toolchain) -> None:
        from graphfix.backends.ethos_n.direct import check_tools

        check_tools(tools)

    def as_compiled(self, file: Path) -> Graph:
        from graphfix.backends.ethos_n.truncation import with_stored_offsets

        return with_stored_offsets(file)

    def compile(self, file: Path, destination: Path, tools: Toolchain) -> Compilation:
        from graphfix.backends.ethos_n.direct import compile_stage

        return compile_stage(file, destination, self.settings, tools)
