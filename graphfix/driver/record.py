"""What a build's manifest says of how it was made."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from graphfix.artifact.manifest import Manifest
from graphfix.backends.base import Compilation
from graphfix.backends.ports import StageEntry, tensor_entries
from graphfix.config.options import Options, was_chosen
from graphfix.data.preprocess import NOT_GIVEN
from graphfix.data.value_ranges import value_ranges
from graphfix.driver.draft import Draft
from graphfix.driver.job import Job
from graphfix.driver.meaning import Meaning
from graphfix.driver.source import Source
from graphfix.evaluate.labels.names import as_metadata
from graphfix.evaluate.options import EvalOptions
from graphfix.ir.runtime import input_specs
from graphfix.report.model import Report

_NOT_AMONG_THE_OPTIONS = ("sdk", "tvmc", "tvmc_timeout", "jobs", "preprocess", "board_times")
_LIBRARIES = "ai-edge-litert apache-tvm networkx numpy onnx onnx-graphsurgeon onnxruntime onnxsim pillow scipy"


def new_manifest(draft: Draft, meaning: Meaning, stages: list[StageEntry]) -> Manifest:
    """Enough to run the build."""
    source, options, whole, backend = draft.source, draft.options, draft.staged.network, draft.target.backend
    metadata = {entry.key: entry.value for entry in whole.provenance.header.metadata_props}
    return Manifest(
        graphfix_version=version("graphfix"),
        source=_source(source),
        target=str(options.target),
        backend={"name": backend.name, "settings": dict(backend.settings)},
        options=_recorded(options),
        preprocessing=vars(source.preprocess) if source.preprocess else None,
        metadata=metadata | ({"names": as_metadata(meaning.names)} if meaning.names else {}),
        inputs=tensor_entries(whole.inputs),
        outputs=tensor_entries(whole.outputs),
        stages=stages,
        files=[],
        reading=meaning.reading,
    )


def completed(manifest: Manifest, job: Job, draft: Draft, report: Report) -> Manifest:
    data = job.source.drawn
    calibration: dict[str, Any] = {"origin": data.origin, "samples": len(data.used), "sha256": None}
    if data.origin != "generated":
        calibration["sha256"] = data.digest()
    if data.origin == "arrays":
        calibration["ranges"] = value_ranges(job.source.samples.used, input_specs(job.source.normalized))
    budget = {name: job.asked[name] for name in ("max_cycles", "max_ms") if name in job.asked}
    return replace(
        manifest,
        options=manifest.options | budget,
        status=report.status,
        verdict=report.verdict.text if report.verdict else "",
        sample="generated" if job.sample is None else "named",
        estimated_cycles=report.profile.estimated_cycles if report.profile else None,
        asked=job.asked,
        calibration=calibration,
        versions=_versions([*_LIBRARIES.split(), *(["torch"] if draft.recovery else [])]),
        compiled_by=compiled_by(report.compiles[: len(draft.npu_stages)]),
    )


def compiled_by(steps: Sequence[Compilation]) -> dict[str, str | None] | None:
    """`steps` are those of the accelerator's stages."""
    return {"name": steps[0].tool, "driver": steps[0].driver} if steps[0].status == "compiled" else None


def as_asked(options: Options, scoring: EvalOptions, **paths: object) -> dict[str, Any]:
    """What the user set, before any toolchain or search had its say. Of a path, only that it was given."""
    usual, asked = _recorded(Options()), _recorded(options)
    chosen = [name for name in ("driver", "silu", "resize", "attention", "gates") if was_chosen(asked[name])]
    asked = {name: value for name, value in asked.items() if name in chosen or value != usual[name]}
    if options.preprocess is not NOT_GIVEN:
        asked["preprocess"] = options.preprocess
    if options.board_times is not None:
        asked["board_times"] = options.board_times
    asked |= {name: value for name, value in vars(scoring).items() if value != getattr(EvalOptions, name)}
    paths |= {"names": scoring.names, "sdk": options.sdk, "tvmc": options.tvmc}
    return asked | {name: True for name, path in paths.items() if path is not None}


def _recorded(options: Options) -> dict[str, Any]:
    names = [each.name for each in fields(options) if each.name not in _NOT_AMONG_THE_OPTIONS]
    as_text = {"target": str(options.target), "passes": list(map(str, options.passes))}
    return {name: getattr(options, name) for name in names} | as_text


def _source(source: Source) -> dict[str, str]:
    if source.path is None:
        name, content = "<model in memory>", source.exported.SerializeToString(deterministic=True)
    else:
        name, content = source.path.name, source.path.read_bytes()
    return {"name": name, "sha256": hashlib.sha256(content).hexdigest()}


def _versions(names: Sequence[str]) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in names:
        with suppress(PackageNotFoundError):  # It may be installed under another name, as onnxruntime-gpu is.
            versions[name] = version(name)
    return versions
