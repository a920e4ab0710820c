"""Runs the files of a build on this machine."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from graphfix.artifact.manifest import Manifest, PortEntry, StageEntry
from graphfix.backends.tflite.graph import Graph
from graphfix.backends.tflite.simulator import Simulator
from graphfix.data.inputs import Feeds, InputSpec
from graphfix.errors import GraphfixError
from graphfix.ir.files import load
from graphfix.ir.quant_params import QuantParams
from graphfix.ir.runtime import Session, checked_feeds
from graphfix.ir.windows import TO_NCHW, TO_NHWC


def open_build(path: str | os.PathLike[str]) -> Build:
    """Open a folder that `graphfix run` wrote."""
    return Build(Path(path), Manifest.read(Path(path)))


class Build:
    """The delivered files, ready to run: NPU stages simulated in LiteRT, CPU stages in onnxruntime."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._stages = Stages(folder, manifest.stages)
        self._manifest = manifest
        self.inputs = [
            InputSpec(t.name, tuple(size or 0 for size in t.shape or ()), t.dtype or "") for t in manifest.inputs
        ]
        self.metadata: Mapping[str, str] = manifest.metadata
        self.preprocess = manifest.preprocess

    def run(self, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Arrays in and out, named, shaped and ordered as in the source model."""
        values = checked_feeds(self.inputs, feeds)
        for stage in self._manifest.stages:
            values |= self._stages.run(stage, values)
        return {entry.name: values[entry.name] for entry in self._manifest.outputs}


class Stages:
    """Runs single stages. Files are read at once, so a later rebuild of the folder cannot mix two builds."""

    def __init__(self, folder: Path, stages: Sequence[StageEntry]) -> None:
        self._simulators: dict[str, Simulator] = {}
        self._sessions: dict[str, onnx.ModelProto | Session] = {}
        for stage in stages:
            path = _stage_path(folder, stage)
            if stage.device == "npu":
                self._simulators[stage.name] = Simulator(path.read_bytes(), str(path))
            else:  # Not yet a session: a head with custom operators must not stop the stages before it.
                self._sessions[stage.name] = load(path)

    def run(self, stage: StageEntry, values: Feeds) -> Feeds:
        """Float in, float out, by ONNX name."""
        if stage.device == "npu":
            return from_ports(stage.outputs, self.run_ports(stage, to_ports(stage.inputs, values)))
        session = self._sessions[stage.name]
        if not isinstance(session, Session):
            session = self._sessions[stage.name] = Session(session)
        return session.run(values)

    def run_ports(self, stage: StageEntry, arrays: Feeds) -> Feeds:
        """int8 NHWC in and out, by port, as on a board."""
        results = self._simulators[stage.name].run([arrays[port.port] for port in stage.inputs])
        return {port.port: result for port, result in zip(stage.outputs, results, strict=True)}


def read_stage(folder: Path, stage: StageEntry) -> Graph:
    """An NPU stage's file."""
    path = _stage_path(folder, stage)
    return Graph.read(path.read_bytes(), str(path))


def _stage_path(folder: Path, stage: StageEntry) -> Path:
    path = folder / stage.file
    if not path.is_file():
        raise GraphfixError(f"the build is incomplete: {path} is missing")
    return path


def to_ports(ports: Sequence[PortEntry], values: Feeds) -> Feeds:
    arrays = {}
    for port in ports:
        steps = QuantParams(port.scale, port.zero_point).quantize(values[port.name or ""])
        arrays[port.port] = np.ascontiguousarray(steps if port.onnx_layout == "NHWC" else steps.transpose(TO_NHWC))
    return arrays


def from_ports(ports: Sequence[PortEntry], arrays: Feeds) -> Feeds:
    values = {}
    for port in ports:
        if port.name is not None:
            steps = arrays[port.port] if port.onnx_layout == "NHWC" else arrays[port.port].transpose(TO_NCHW)
            values[port.name] = QuantParams(port.scale, port.zero_point).dequantize(np.ascontiguousarray(steps))
    return values
