"""Compiles a stage with Arm's Support Library and no TVM, and reads the result back."""

import struct
from collections.abc import Mapping
from pathlib import Path

from graphfix.backends.base import Compilation, Toolchain
from graphfix.backends.board import BARE_SUFFIX
from graphfix.backends.child_process import command_line
from graphfix.backends.cpu.hosts import cxx_command, host_in_words
from graphfix.backends.ethos_n.arm_estimate import ArmEstimate, read_estimate
from graphfix.backends.ethos_n.read_back import was_read_back
from graphfix.backends.ethos_n.relowering import compiled_somehow
from graphfix.backends.ethos_n.sdk import Sdk, sdk_folder
from graphfix.backends.ethos_n.support_library import Compiled, SupportLibrary
from graphfix.backends.ethos_n.truncation import with_stored_offsets
from graphfix.backends.ethos_n.tvm_module import archive, stamp_of
from graphfix.backends.ethos_n.variant import Variant
from graphfix.backends.tflite.graph import Graph
from graphfix.data.scratch import scratch_folder
from graphfix.errors import GraphfixError

_UNREADABLE = (OSError, LookupError, ValueError, AttributeError, StopIteration, struct.error)
"""What reading the output of a vendor's changed library can raise."""


def check_tools(tools: Toolchain) -> None:
    """Builds the client, if there is an SDK."""
    if (folder := sdk_folder(tools.sdk)) is None:
        return
    sdk = Sdk.at(folder)
    if sdk.driver < tools.driver:
        raise GraphfixError(f"the build is for driver {tools.driver}, but {folder} has driver stack {sdk.release}")
    cxx_command(tools.host)
    SupportLibrary.cached(sdk).check_version(sdk, tools.timeout)


def compile_stage(source: Path, destination: Path, settings: Mapping[str, str], tools: Toolchain) -> Compilation:
    """Writes the .tar and the bare network beside `source`."""
    result, folder = source.with_suffix(".tar"), sdk_folder(tools.sdk)
    if folder is None:
        command = command_line(["graphfix", "compile", str(destination), "--sdk", "DIR"])
        return Compilation(result.name, "skipped", "this step did not run: no --sdk or GRAPHFIX_SDK", command)
    sdk, graph = Sdk.at(folder), with_stored_offsets(source)
    variant, library = Variant.from_settings(settings, sdk.driver), SupportLibrary.cached(sdk)
    dumps_graphs = sdk.is_tested and variant.is_cascading

    def compile_graph(stage: Graph) -> tuple[Compiled, bool, ArmEstimate | None]:
        with scratch_folder() as work:
            made = library.compile(stage, variant, work, tools.timeout, debug=dumps_graphs)
            ports = made.input_ports, made.output_ports
            is_read = was_read_back(stage, made.content, *ports, variant, source.name, sdk.release)
            return made, is_read, _estimate(work, made) if dumps_graphs else None

    (compiled, is_read_back, estimate), relowered = compiled_somehow(graph, compile_graph)
    with scratch_folder() as work:
        result.write_bytes(archive(graph, compiled, stamp_of(source, settings), tools.host, work))
    source.with_suffix(BARE_SUFFIX).write_bytes(compiled.content)
    board = host_in_words(tools.host)
    checked = "and read back" if is_read_back else "but NOT read back"
    return Compilation(
        result.name,
        "compiled",
        f"1 Ethos-N function, for {board}, by the Support Library of driver stack {sdk.release}, {checked}",
        estimates={"arm_cycles": estimate.cycles, "product_cycles": estimate.for_products} if estimate else {},
        driver=sdk.release,
        tool=f"Support Library {sdk.version_text}",
        warnings=_warnings(sdk, tools.driver, is_read_back, lacks_estimate=dumps_graphs and estimate is None),
        layer_cycles=estimate.layers if estimate else {},
        relowered=relowered,
        buffers={
            "inputs": [f"input_{port}" for port in compiled.input_ports],
            "outputs": [f"output_{port}" for port in compiled.output_ports],
        },
    )


def _estimate(dumps: Path, compiled: Compiled) -> ArmEstimate | None:
    try:
        return read_estimate(dumps, compiled.origins)
    except _UNREADABLE:
        return None


def _warnings(sdk: Sdk, driver: str, is_read_back: bool, *, lacks_estimate: bool) -> list[str]:
    advice = "check it on the board with `graphfix selftest`"
    if not sdk.is_tested:
        return [
            f"driver stack {sdk.release} is not a tested release, so the build has the rules of {driver}, "
            + ("" if is_read_back else "its compiled network was not read back, ")
            + f"and Arm's estimate of its cycles was not read; {advice}"
        ]
    changed = f"this library's output is not in the form that Arm's {sdk.release} writes"
    warnings = [] if is_read_back else [f"the compiled network was not read back: {changed}; {advice}"]
    if lacks_estimate:
        warnings.append(f"Arm's estimate of the cycles was not read: {changed}")
    return warnings
