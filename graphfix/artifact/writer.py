"""Writes the model files and samples of a build."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphfix.artifact import sample
from graphfix.artifact.manifest import Manifest
from graphfix.artifact.npz import save_arrays
from graphfix.artifact.reader import Stages
from graphfix.backends.base import Backend, MeasuresStages, WrittenStage
from graphfix.backends.ports import PortEntry, StageEntry, tensor_entries, to_runs
from graphfix.data.inputs import Feeds
from graphfix.ir.byte_inputs import ByteInput
from graphfix.ir.convert import to_onnx
from graphfix.ir.files import save
from graphfix.ir.network import Network, assemble
from graphfix.ir.quant_params import QuantParams
from graphfix.ir.stage import Stage
from graphfix.quantize.stage import IntegerStage


def write_models(
    folder: Path,
    whole: Network,
    stages: Sequence[Stage],
    integer: Mapping[str, IntegerStage],
    backend: Backend,
    direct: Mapping[str, ByteInput],
) -> tuple[list[WrittenStage], Network]:
    """Each stage's files and `model.onnx`. Returns the stages, and the whole network with their arithmetic.

    `direct` has the inputs whose bytes go straight to a port.
    """
    written = []
    for stage in stages:
        if stage.device == "cpu":
            written.append(_write_cpu_stage(folder, stage))
            continue
        each = backend.write(stage.name, stage.network, integer.get(stage.name), folder)
        inputs = [_port_for(direct[port.name], port) if port.name in direct else port for port in each.entry.inputs]
        written.append(replace(each, entry=replace(each.entry, inputs=inputs)))
        if written[-1].entry.file != f"{stage.name}.onnx":
            save(backend.as_onnx(written[-1].reference), folder / f"{stage.name}.onnx")
    nodes = [node for each in direct.values() for node in each.nodes]
    nodes += [node for stage in written for node in stage.reference.nodes]
    reference = assemble(nodes, whole.inputs, whole.outputs, whole.provenance)
    is_all_accelerated = [stage.device for stage in stages] == ["npu"]
    save(backend.as_onnx(reference) if is_all_accelerated else to_onnx(reference), folder / "model.onnx")
    return written, reference


def _port_for(source: ByteInput, port: PortEntry) -> PortEntry:
    params = source.in_bytes(QuantParams(port.scale, port.zero_point))
    layout = "NHWC" if source.is_transposed else port.onnx_layout
    return replace(port, name=source.source.name, onnx_layout=layout, scale=params.scale, zero_point=params.zero_point)


def _write_cpu_stage(folder: Path, stage: Stage) -> WrittenStage:
    network, file = stage.network, f"{stage.name}.onnx"
    save(to_onnx(network), folder / file)
    entry = StageEntry(stage.name, "cpu", file, tensor_entries(network.inputs), tensor_entries(network.outputs))
    return WrittenStage(entry, network)


def write_samples(folder: Path, manifest: Manifest, stages: Stages, feeds: Feeds, *, has_custom_head: bool) -> None:
    """One input and its simulated output, for the whole model and for each NPU stage."""
    seen = sample.trace(stages, sample.before_the_head(manifest) if has_custom_head else manifest.stages, feeds)
    save_arrays(folder / sample.FILE_NAME, feeds)
    for stage in (stage for stage in manifest.stages if stage.has_ports):
        for suffix, ports in (("input", stage.inputs), ("expected", stage.outputs)):
            arrays = {port.port: seen.ports[stage.name][0][port.port] for port in ports}
            save_arrays(folder / f"{stage.name}_{suffix}.npz", arrays)
    if not has_custom_head:
        save_arrays(folder / "expected_output.npz", {entry.name: seen.values[entry.name] for entry in manifest.outputs})


def write_measurements(folder: Path, stages: Sequence[StageEntry], backend: Backend, samples: Sequence[Feeds]) -> None:
    """What the back end needs of the calibration data. Stage by stage, since simulating one needs it too."""

    def inputs(index: int, stage: StageEntry) -> Iterator[list[np.ndarray]]:
        earlier = Stages(folder, stages[:index], backend)
        for feeds in samples:
            runs = to_runs(stage, sample.trace(earlier, stages[:index], feeds).values)
            yield from ([run[port.port] for port in stage.inputs] for run in runs)

    for index, stage in enumerate(stages):
        if stage.has_ports and isinstance(backend, MeasuresStages):
            backend.measure_stage(folder / stage.file, inputs(index, stage))
