"""Checks what a board returned against what the build's simulation expects."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphfix.artifact.manifest import Manifest
from graphfix.artifact.npz import load_arrays
from graphfix.artifact.reader import Stages, opened, stage_path
from graphfix.artifact.tolerance import SUM_AGAINST_ITS_SCORES, Difference, GivenSteps, measured_tolerances
from graphfix.backends.ports import PortEntry, StageEntry, from_runs
from graphfix.backends.rtvm import read_outputs
from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.evaluate.agreement import agreement


@dataclass(frozen=True)
class PortCheck:
    stage: str
    port: PortEntry
    difference: Difference
    tolerance: Difference
    equal_share: float
    passed: bool
    is_blank: bool
    """Whether it is one value throughout, and should not be."""


@dataclass
class Comparison:
    ports: list[PortCheck] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """Why some outputs of a stage that was given could not be checked."""
    outputs: Feeds = field(default_factory=dict)
    """The model's, from the board's values. Empty if the CPU stages could not run."""
    agreement: dict[str, float] = field(default_factory=dict)
    """Of those with the expected ones."""


def compare(folder: Path, files: Sequence[Path], given: GivenSteps) -> Comparison:
    """Each file holds the outputs of one NPU stage, run on that stage's sample input."""
    with opened(folder) as manifest:
        return _compare(folder, manifest, files, given)


def _compare(folder: Path, manifest: Manifest, files: Sequence[Path], given: GivenSteps) -> Comparison:
    result = Comparison()
    stages = [stage for stage in manifest.stages if stage.has_ports]
    if not stages:
        raise GraphfixError(f"{folder} is built for {manifest.target}, and has no int8 NPU stage to compare")
    samples = [name for name in manifest.files if name.endswith(".npz")]
    manifest.check_files(folder, [*(stage.file for stage in manifest.stages), *samples])
    backend = manifest.find_backend()
    result.warnings = [text for stage in stages for text in backend.unsafe_forms(stage_path(folder, stage))]
    runner, returned = Stages(folder, manifest.stages, backend), dict[str, Feeds]()
    for path in files:
        arrays, runs = read_outputs(path)
        stage = _stage_of(path, arrays, stages)
        if stage.name in returned:
            raise GraphfixError(f"{path} is a second file for stage {stage.name}; give one for each NPU stage")
        sample = stored_ports(folder, stage)
        tolerances = map(given.over, measured_tolerances(runner.runners[stage.name], stage, sample))
        result.ports += check_ports(stage, sample, list(tolerances), path, arrays)
        returned[stage.name] = by_port = _by_port(arrays, stage.outputs)
        if runs > 1:
            result.notes.append(f"{path} holds {runs} runs, because rtvm appends to its output; the last is checked")
        if len(by_port) < len(stage.outputs):
            result.missing.append(
                f"{path} holds only the last of the {len(stage.outputs)} outputs of {stage.name}, which is all that "
                "rtvm saves from a .tar compiled by hand; build with --tvmc, which names each output for it"
            )
    if others := [stage.name for stage in stages if stage.name not in returned]:
        result.notes.append(f"not checked, and simulated instead, because no file was given: {', '.join(others)}")
    if not result.missing:
        _finish_on_the_cpu(result, folder, manifest, runner, returned)
    return result


def _stage_of(path: Path, arrays: Feeds, stages: Sequence[StageEntry]) -> StageEntry:
    """By the file's name, or else by its shapes."""
    named = [stage for stage in stages if re.match(rf"{re.escape(stage.name)}(?!_?\d)(\W|_|$)", path.stem)]
    fitting = [stage for stage in stages if not _mismatch(arrays, stage.outputs)]
    for candidates in (stages, named, fitting):
        if len(candidates) == 1:
            return candidates[0]
    problem = f"fits the stages {', '.join(s.name for s in fitting)}" if fitting else "fits no NPU stage of this build"
    raise GraphfixError(f"{path} {problem}; start its name with its stage's, as in {stages[-1].name}_output.npz")


def _by_port(arrays: Feeds, outputs: Sequence[PortEntry]) -> Feeds:
    """Under other names than the ports', a whole set goes by its numbers, and a lone array is the last output."""
    ports = [port.port for port in outputs]
    if arrays.keys() & set(ports):
        return {port: arrays[port] for port in ports} if arrays.keys() >= set(ports) else {}
    names = sorted(arrays, key=lambda name: list(map(int, re.findall(r"\d{1,9}", name))))
    if len(names) not in (1, len(ports)):
        return {}
    return {port: arrays[name] for port, name in zip(ports[-len(names) :], names, strict=True)}


def _mismatch(arrays: Feeds, outputs: Sequence[PortEntry]) -> str | None:
    by_port = _by_port(arrays, outputs)
    if not by_port:
        held, needed = ", ".join(map(repr, arrays)), ", ".join(port.port for port in outputs)
        return f"it holds {held}, but the outputs are {needed}"
    for port in (port for port in outputs if port.port in by_port):
        values = by_port[port.port]
        if (values.dtype.name, list(values.shape)) != (port.dtype, port.shape):
            return f"{port.port} must be {port.dtype} {port.shape} (NHWC), not {values.dtype.name} {list(values.shape)}"
    return None


def stored_ports(folder: Path, stage: StageEntry) -> Feeds:
    """Its sample input, and the outputs expected for that."""
    ports: Feeds = {}
    for role, side in (("input", stage.inputs), ("expected", stage.outputs)):
        arrays = load_arrays(path := folder / f"{stage.name}_{role}.npz")
        if problem := _mismatch(arrays, side):
            raise GraphfixError(f"{path} is damaged: {problem}")
        ports |= arrays
    return ports


def check_ports(
    stage: StageEntry, wanted: Feeds, tolerances: Sequence[Difference], path: Path, arrays: Feeds
) -> list[PortCheck]:
    """Of the `arrays` read from `path`."""
    if problem := _mismatch(arrays, stage.outputs):
        raise GraphfixError(f"{path} is not the output of {stage.name}.tar: {problem}")
    by_port, checks = _by_port(arrays, stage.outputs), []
    for port, tolerance in zip(stage.outputs, tolerances, strict=True):
        if (got := by_port.get(port.port)) is not None:
            expected = wanted[port.port]
            if port.score_sum and port.score_sum.port in by_port:
                expected, tolerance = port.score_sum.of(by_port[port.score_sum.port]), SUM_AGAINST_ITS_SCORES
                got = np.minimum(got, expected)  # One that is too high hides nothing.
            difference, equal_share = Difference.between(got, expected), float(np.mean(got == expected))
            # An output of little range could be within any tolerance without having been computed at all.
            is_blank = _is_flat(got) and not _is_flat(expected) and difference.most > 1
            passed = difference.is_within(tolerance) and not is_blank
            checks.append(PortCheck(stage.name, port, difference, tolerance, equal_share, passed, is_blank))
    return checks


def _is_flat(values: np.ndarray) -> bool:
    return bool(values.min() == values.max())


def _finish_on_the_cpu(
    result: Comparison, folder: Path, manifest: Manifest, runner: Stages, returned: dict[str, Feeds]
) -> None:
    if "expected_output.npz" not in manifest.files:
        result.notes.append("the CPU head was skipped: it has custom operators, which onnxruntime cannot run")
        return
    values = load_arrays(folder / "sample_input.npz")
    for stage in manifest.stages:
        if on_board := returned.get(stage.name):  # The board ran the first image of a batch.
            values |= from_runs(stage, [on_board, *(runner.run_ports(stage, values)[1:] if stage.runs > 1 else ())])
        else:
            values |= runner.run(stage, values)
    result.outputs = {entry.name: values[entry.name] for entry in manifest.outputs}
    result.agreement = agreement([load_arrays(folder / "expected_output.npz")], [result.outputs])
