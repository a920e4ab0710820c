"""Writes the model files and samples of a build."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from graphfix.artifact.manifest import Manifest, PortEntry, StageEntry, TensorEntry
from graphfix.artifact.npz import save_arrays
from graphfix.artifact.reader import Stages, from_ports, to_ports
from graphfix.backends.float16 import to_float16
from graphfix.backends.tflite import graph as tflite
from graphfix.backends.tflite.writer import nhwc_tensors
from graphfix.config.options import Options
from graphfix.data.inputs import Feeds
from graphfix.ir.convert import to_onnx
from graphfix.ir.files import ModelSource, save
from graphfix.ir.network import Network, assemble
from graphfix.ir.nodes import Tensor
from graphfix.ir.runtime import observe
from graphfix.partition.head import is_custom
from graphfix.partition.rewriting import Staged
from graphfix.quantize.qdq import to_qdq
from graphfix.quantize.stage import IntegerStage

_MACHINE_OPTIONS = ("tvmc", "tvmc_timeout", "preprocess")


def write_models(
    folder: Path,
    staged: Staged,
    integer: Mapping[str, IntegerStage],
    graphs: Mapping[str, tflite.Graph],
    float16_opset: int | None,
) -> tuple[list[StageEntry], Network]:
    """Each stage's files and `model.onnx`. Returns the stages' entries, and the whole network in Q/DQ form."""
    entries, nodes, whole = [], [], staged.network
    for stage in staged.stages:
        network = to_qdq(integer[stage.name]) if stage.name in integer else stage.network
        opset = float16_opset if stage.device == "npu" else None
        model = to_onnx(network) if opset is None else to_float16(network, opset)
        save(model, folder / f"{stage.name}.onnx")
        nodes += network.nodes
        if stage.name in integer:
            graph, file = graphs[stage.name], f"{stage.name}.tflite"
            (folder / file).write_bytes(graph.to_bytes())
            inputs = _ports("input", graph.inputs, network.inputs, integer[stage.name].network)
            outputs = _ports("output", graph.outputs, network.outputs, integer[stage.name].network)
            entries.append(StageEntry(stage.name, "npu", file, inputs, outputs))
        else:
            entries.append(
                StageEntry(
                    stage.name,
                    "cpu" if opset is None else "gpu",
                    f"{stage.name}.onnx",
                    _tensors(network.inputs),
                    _tensors(network.outputs),
                )
            )
    quantized = assemble(nodes, whole.inputs, whole.outputs, whole.provenance)
    is_one_gpu_stage = [entry.device for entry in entries] == ["gpu"]
    save(
        to_float16(whole, float16_opset) if float16_opset and is_one_gpu_stage else to_onnx(quantized),
        folder / "model.onnx",
    )
    return entries, quantized


def write_cpu_stages(folder: Path, staged: Staged, feeds: Feeds) -> dict[str, Feeds | None]:
    """Ahead of the rest, so that they can compile meanwhile. Returns an input for each that onnxruntime can run."""
    stages = {stage.name: stage.network for stage in staged.stages if stage.device == "cpu"}
    for name, network in stages.items():
        save(to_onnx(network), folder / f"{name}.onnx")
    (seen,) = observe(staged.network, [t.name for network in stages.values() for t in network.inputs], [feeds])
    return {
        name: None if any(map(is_custom, network.nodes)) else {t.name: seen[t.name] for t in network.inputs}
        for name, network in stages.items()
    }


def describe(source: ModelSource, whole: Network, stages: list[StageEntry], options: Options) -> Manifest:
    """With no files listed yet."""
    if isinstance(source, onnx.ModelProto):
        name, content = "<model in memory>", source.SerializeToString(deterministic=True)
    else:
        name, content = Path(source).name, Path(source).read_bytes()
    return Manifest(
        graphfix_version=version("graphfix"),
        source={"name": name, "sha256": hashlib.sha256(content).hexdigest()},
        target=str(options.target),
        options={key: value for key, value in asdict(options).items() if key not in _MACHINE_OPTIONS}
        | {"target": str(options.target), "passes": list(map(str, options.passes))},
        preprocessing=asdict(options.preprocess),
        metadata={entry.key: entry.value for entry in whole.provenance.header.metadata_props},
        inputs=_tensors(whole.inputs),
        outputs=_tensors(whole.outputs),
        stages=stages,
        files=[],
    )


def write_samples(folder: Path, manifest: Manifest, feeds: Feeds, *, has_custom_head: bool) -> None:
    """One input and its simulated output, for the whole model and for each NPU stage."""
    runner, values = Stages(folder, manifest.stages), dict(feeds)
    save_arrays(folder / "sample_input.npz", feeds)
    for stage in manifest.stages:
        if stage.device == "npu":
            inputs = to_ports(stage.inputs, values)
            outputs = runner.run_ports(stage, inputs)
            save_arrays(folder / f"{stage.name}_input.npz", inputs)
            save_arrays(folder / f"{stage.name}_expected.npz", outputs)
            values |= from_ports(stage.outputs, outputs)
        elif has_custom_head and stage is manifest.stages[-1]:
            return
        else:
            values |= runner.run(stage, values)
    save_arrays(folder / "expected_output.npz", {entry.name: values[entry.name] for entry in manifest.outputs})


def _ports(stem: str, ports: Sequence[tflite.Tensor], tensors: Sequence[Tensor], network: Network) -> list[PortEntry]:
    """Ports past the last of `tensors` stand for nothing in the model."""
    nhwc, entries = nhwc_tensors(network), []
    for index, port in enumerate(ports):
        name = tensors[index].name if index < len(tensors) else None
        layout = "NHWC" if name in nhwc else "NCHW"
        entries.append(PortEntry(name, f"{stem}_{index}", list(port.shape), layout, port.params.scale, port.zero_point))
    return entries


def _tensors(tensors: Sequence[Tensor]) -> list[TensorEntry]:
    return [
        TensorEntry(
            tensor.name,
            None if tensor.shape is None else [size if isinstance(size, int) else None for size in tensor.shape],
            None if tensor.dtype is None else np.dtype(tensor.dtype).name,
        )
        for tensor in tensors
    ]
