"""What a build's manifest says of how it was made."""

import hashlib
from collections.abc import Sequence
from dataclasses import fields, replace
from importlib.metadata import version
from typing import Any

import numpy as np

from graphfix.artifact.manifest import Manifest
from graphfix.backends.base import Compilation
from graphfix.backends.ports import StageEntry, tensor_entries
from graphfix.config.options import NO_BUDGET, Options
from graphfix.data.cache import library_versions
from graphfix.data.inputs import MOST_IN_A_SETTING
from graphfix.data.value_ranges import value_ranges
from graphfix.driver.draft import Draft, Recipe
from graphfix.driver.simulation import Simulation
from graphfix.driver.source import Source
from graphfix.evaluate.options import EvalOptions
from graphfix.ir.input_values import InputValue
from graphfix.report.model import Report

_NOT_AMONG_THE_OPTIONS = ("sdk", "tvmc", "tvmc_timeout", "jobs", "cache", "preprocess", "board_times")


def new_manifest(source: Source, recipe: Recipe, draft: Draft, stages: list[StageEntry]) -> Manifest:
    """Enough to run the build."""
    whole, backend = draft.staged.network, recipe.target.backend
    metadata = {entry.key: entry.value for entry in whole.provenance.header.metadata_props}
    return Manifest(
        graphfix_version=version("graphfix"),
        source=_source(source),
        target=str(recipe.options.target),
        backend={"name": backend.name, "settings": dict(backend.settings)},
        options=_recorded(recipe.options),
        preprocessing=vars(source.preprocess) if source.preprocess else None,
        metadata=metadata | source.named,
        inputs=tensor_entries(whole.inputs),
        outputs=tensor_entries(whole.outputs),
        stages=stages,
        files=[],
        task=source.task,
        states=source.states,
        camera=draft.edges.camera.colours if draft.edges.camera else None,
    )


def completed(files: Simulation, asked: dict[str, Any], report: Report) -> Manifest:
    source, data = files.source, files.source.drawn
    digest = None if data.origin == "generated" else data.digest
    calibration: dict[str, Any] = {"origin": data.origin, "samples": len(data.used), "sha256": digest}
    if data.origin == "arrays":
        calibration["ranges"] = value_ranges(source.samples.used, source.inputs)
    return replace(
        files.manifest,
        options=files.manifest.options | {name: asked[name] for name in NO_BUDGET if name in asked},
        status=report.status,
        verdict=report.verdict.text if report.verdict else "",
        sample="named" if "sample" in asked else "generated",
        estimated_cycles=report.profile.estimated_cycles if report.profile else None,
        asked=asked,
        calibration=calibration,
        versions=library_versions(*["torch"] * bool(report.recovery)),
        compiled_by=compiled_by(report.compiles),
    )


def compiled_by(steps: Sequence[Compilation]) -> dict[str, str | None] | None:
    return {"name": steps[0].tool, "driver": steps[0].driver} if steps[0].status == "compiled" else None


def as_asked(options: Options, scoring: EvalOptions, **paths: object) -> dict[str, Any]:
    """What the user set, before any toolchain or search had its say. Of a path, only that it was given."""
    usual = _recorded(Options())
    asked = {name: value for name, value in _recorded(options).items() if value != usual[name]}
    asked |= {name: value for name in ("preprocess", "board_times") if (value := getattr(options, name)) is not None}
    asked |= {name: value for name, value in vars(scoring).items() if value != getattr(EvalOptions, name)}
    paths |= {"names": scoring.names, "sdk": options.sdk, "tvmc": options.tvmc}
    return asked | {name: True for name, path in paths.items() if path is not None}


def _recorded(options: Options) -> dict[str, Any]:
    names = [each.name for each in fields(Options) if each.name not in _NOT_AMONG_THE_OPTIONS]
    as_text = {"target": str(options.target), "passes": list(map(str, options.passes))}
    values = {name: _setting(value) for name, value in options.input_values.items()}
    return {name: getattr(options, name) for name in names} | as_text | {"input_values": values}


def _setting(value: InputValue) -> object:
    """Of a file or a mask, only that it was given."""
    values = np.asarray(value)
    return values.tolist() if values.dtype.kind in "biuf" and values.size <= MOST_IN_A_SETTING else True


def _source(source: Source) -> dict[str, str]:
    if source.path is None:
        name, content = "<model in memory>", source.exported.SerializeToString(deterministic=True)
    else:
        name, content = source.path.name, source.path.read_bytes()
    return {"name": name, "sha256": hashlib.sha256(content).hexdigest()}
