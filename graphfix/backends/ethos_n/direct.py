"""Compiles a stage with Arm's Support Library and no TVM, and reads the result back."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from graphfix.backends.base import Compilation, Toolchain
from graphfix.backends.child_process import command_line
from graphfix.backends.cpu.hosts import cxx_command
from graphfix.backends.ethos_n.arm_estimate import ArmEstimate, read_estimate
from graphfix.backends.ethos_n.read_back import Miscompiled, Unreadable, read_back
from graphfix.backends.ethos_n.rtvm import read_outputs
from graphfix.backends.ethos_n.sdk import BARE_SUFFIX, Sdk, sdk_folder
from graphfix.backends.ethos_n.support_library import Compiled, SupportLibrary
from graphfix.backends.ethos_n.truncation import product_means, products_of, with_truncation_offset
from graphfix.backends.ethos_n.tvm_module import archive, stamp_of
from graphfix.backends.ethos_n.variant import Variant
from graphfix.backends.tflite.graph import Graph
from graphfix.data.arrays import NPY_READING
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
    sdk, graph = Sdk.at(folder), as_compiled(source)
    variant = Variant.from_settings(sdk.driver, settings)
    dumps_graphs = sdk.is_tested and variant.is_cascading
    with scratch_folder() as work:
        compiled = SupportLibrary.cached(sdk).compile(graph, variant, work, tools.timeout, debug=dumps_graphs)
        is_read_back = sdk.is_tested and _read_back(source, sdk, graph, compiled, work if dumps_graphs else None)
        estimate = _estimate(work, compiled) if dumps_graphs else None
        result.write_bytes(archive(graph, compiled, stamp_of(source, settings), tools.host, work))
    source.with_suffix(BARE_SUFFIX).write_bytes(compiled.content)
    board = "this host" if tools.host == "native" else tools.host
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
        buffers={
            "inputs": [f"input_{port}" for port in compiled.input_ports],
            "outputs": [f"output_{port}" for port in compiled.output_ports],
        },
    )


def store_product_means(source: Path, samples: Iterable[Sequence[np.ndarray]]) -> None:
    """Beside the stage's file, so that it can be compiled where the calibration data is not."""
    graph = Graph.read(source.read_bytes(), str(source))
    if products_of(graph):
        np.save(_means_file(source), np.concatenate(product_means(graph, samples), axis=1))


def _means_file(source: Path) -> Path:
    return source.with_name(f"{source.stem}_products.npy")


def as_compiled(source: Path) -> Graph:
    """The stage in a build's file, as the library gets it.

    With no stored means, as in a self-test, they are those of the stage's own sample.
    """
    graph = Graph.read(source.read_bytes(), str(source))
    if not (products := products_of(graph)):
        return graph
    if (path := _means_file(source)).exists():
        with NPY_READING:
            means = np.load(path)
        ends = np.cumsum([each.outputs[0].shape[-1] for each in products])
        return with_truncation_offset(graph, np.split(means, ends[:-1], axis=1))
    path = source.with_name(f"{source.stem}_input.npz")
    arrays = read_outputs(path)[0]
    if [(values.shape, values.dtype) for values in arrays.values()] != [(t.shape, np.int8) for t in graph.inputs]:
        raise GraphfixError(f"{path.name} is not an input of {source.name}")
    return with_truncation_offset(graph, product_means(graph, [list(arrays.values())]))


def _read_back(source: Path, sdk: Sdk, graph: Graph, compiled: Compiled, dumps: Path | None) -> bool:
    try:
        read_back(graph, compiled, dumps)
    except Miscompiled as error:
        message = f"driver stack {sdk.release} compiled {source.name} to another network: {error}"
        raise Miscompiled(message, error.tensor) from error
    except Unreadable:
        return False
    return True


def _estimate(dumps: Path, compiled: Compiled) -> ArmEstimate | None:
    try:
        return read_estimate(dumps, compiled.origins)
    except _UNREADABLE:
        return None


def _warnings(sdk: Sdk, driver: str, is_read_back: bool, *, lacks_estimate: bool) -> list[str]:
    advice = "check it on the board with `graphfix selftest`"
    if not sdk.is_tested:
        return [
            f"driver stack {sdk.release} is not a tested release, so the build has the rules of {driver}, its "
            f"compiled network was not read back, and Arm's estimate of its cycles was not read; {advice}"
        ]
    changed = f"this library's output is not in the form that Arm's {sdk.release} writes"
    warnings = [] if is_read_back else [f"the compiled network was not read back: {changed}; {advice}"]
    if lacks_estimate:
        warnings.append(f"Arm's estimate of the cycles was not read: {changed}")
    return warnings
