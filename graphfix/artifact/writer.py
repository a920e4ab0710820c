"""Writes the model files and samples of a build."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from graphfix.artifact.manifest import Manifest
from graphfix.artifact.npz import save_arrays
from graphfix.artifact.reader import Stages
from graphfix.backends.base import Backend, WrittenStage
from graphfix.backends.ports import StageEntry, from_ports, tensor_entries, to_ports
from graphfix.data.inputs import Feeds
from graphfix.ir.convert import to_onnx
from graphfix.ir.files import save
from graphfix.ir.network import Network, assemble
from graphfix.ir.nodes import is_custom
from graphfix.ir.runtime import observe
from graphfix.ir.stage import Stage
from graphfix.quantize.stage import IntegerStage


def write_models(
    folder: Path, whole: Network, stages: Sequence[Stage], integer: Mapping[str, IntegerStage], backend: Backend
) -> tuple[list[WrittenStage], Network]:
    """Each stage's files and `model.onnx`. Returns the stages, and the whole network with their arithmetic."""
    written = []
    for stage in stages:
        if stage.device == "cpu":
            written.append(_write_cpu_stage(folder, stage))
            continue
        written.append(backend.write(stage.name, stage.network, integer.get(stage.name), folder))
        if written[-1].entry.file != f"{stage.name}.onnx":
            save(backend.as_onnx(written[-1].reference), folder / f"{stage.name}.onnx")
    nodes = [node for stage in written for node in stage.reference.nodes]
    reference = assemble(nodes, whole.inputs, whole.outputs, whole.provenance)
    is_all_accelerated = [stage.device for stage in stages] == ["npu"]
    save(backend.as_onnx(reference) if is_all_accelerated else to_onnx(reference), folder / "model.onnx")
    return written, reference


def _write_cpu_stage(folder: Path, stage: Stage) -> WrittenStage:
    network, file = stage.network, f"{stage.name}.onnx"
    save(to_onnx(network), folder / file)
    entry = StageEntry(stage.name, "cpu", file, tensor_entries(network.inputs), tensor_entries(network.outputs))
    return WrittenStage(entry, network)


def write_cpu_stages(folder: Path, whole: Network, stages: Sequence[Stage], feeds: Feeds) -> dict[str, Feeds | None]:
    """Ahead of the rest, so that they can compile meanwhile. Returns an input for each that onnxruntime can run."""
    on_cpu = [stage for stage in stages if stage.device == "cpu"]
    (seen,) = observe(whole, [tensor.name for stage in on_cpu for tensor in stage.network.inputs], [feeds])
    inputs: dict[str, Feeds | None] = {}
    for stage in on_cpu:
        _write_cpu_stage(folder, stage)
        can_run = not any(map(is_custom, stage.network.nodes))
        inputs[stage.name] = {tensor.name: seen[tensor.name] for tensor in stage.network.inputs} if can_run else None
    return inputs


def write_samples(folder: Path, manifest: Manifest, stages: Stages, feeds: Feeds, *, has_custom_head: bool) -> None:
    """One input and its simulated output, for the whole model and for each NPU stage."""
    values = dict(feeds)
    save_arrays(folder / "sample_input.npz", feeds)
    for stage in manifest.stages:
        if stage.has_ports:
            inputs = to_ports(stage.inputs, values)
            outputs = stages.runners[stage.name].run(inputs)
            save_arrays(folder / f"{stage.name}_input.npz", inputs)
            save_arrays(folder / f"{stage.name}_expected.npz", outputs)
            values |= from_ports(stage.outputs, outputs)
        elif has_custom_head and stage is manifest.stages[-1]:
            return
        else:
            values |= stages.run(stage, values)
    save_arrays(folder / "expected_output.npz", {entry.name: values[entry.name] for entry in manifest.outputs})
