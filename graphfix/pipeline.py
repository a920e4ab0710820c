"""The path of a model, from an ONNX file to a build folder."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import onnx

from graphfix.backends.cpu_library import compile_cpu_stages
from graphfix.backends.vendor import Vendor
from graphfix.build_folder import Build, writer
from graphfix.build_folder.manifest import FILE_NAME
from graphfix.build_folder.staging import staged
from graphfix.data.samples import load_samples
from graphfix.errors import GraphfixError
from graphfix.ir.convert import from_onnx
from graphfix.ir.files import ModelSource, load
from graphfix.ir.normalize import normalize, with_fixed_inputs
from graphfix.ir.runtime import input_specs
from graphfix.options import Options
from graphfix.partition.head import is_custom
from graphfix.partition.placement import Placement, place
from graphfix.partition.stages import cut_into_stages
from graphfix.planning import rewrite
from graphfix.quantize.calibrate import quantize
from graphfix.report import assemble
from graphfix.report.model import Report
from graphfix.targets import get_target
from graphfix.verification import Verifier

Progress = Callable[[str, float], None]
"""Gets what is being done, and the share of the run that is over."""


def compile(
    source: ModelSource,
    output: str | os.PathLike[str],
    options: Options | None = None,
    *,
    calib: str | os.PathLike[str] | None = None,
    progress: Progress = lambda label, done: None,
) -> Report:
    """Do all that `graphfix run` does. Check the report's `status`: a collapsed model is still written."""
    options, output, calib = options or Options(), Path(output), None if calib is None else Path(calib)
    target = get_target(options)
    vendor = Vendor.find(target, options)
    model = load(source)
    inputs = [Path(path) for path in (source, calib) if path is not None and not isinstance(path, onnx.ModelProto)]

    with staged(output, inputs) as folder:
        progress("reading the model", 0.0)
        normalized = normalize(model, options.input_shapes)
        data = load_samples(
            calib, input_specs(normalized), options.preprocess, count=options.calib_count, seed=options.seed
        )
        network = from_onnx(normalized)
        verifier = Verifier(with_fixed_inputs(model, options.input_shapes), network, data.check)

        progress("rewriting", 0.1)
        rewritten = rewrite(network, target, options.cut, data.fit, verifier.after_pass)
        placement = place(rewritten.network, target, rewritten.head)
        stages = cut_into_stages(rewritten.network, placement)
        on_npu = {stage.name: stage.network for stage in stages if stage.device == "npu"}
        if not on_npu:
            raise _nothing_for_the_npu(placement)

        progress("calibrating", 0.4)
        integer = quantize(
            rewritten.network,
            on_npu,
            data.fit,
            options.ranges,
            symmetric=options.symmetric,
            on_sample=lambda done: progress("calibrating", 0.4 + 0.4 * done / len(data.fit)),
        )

        progress("writing and verifying", 0.85)
        entries, quantized = writer.write_models(folder, rewritten.network, stages, integer)
        manifest = writer.describe(source, rewritten.network, entries, options)
        is_opaque = any(map(is_custom, rewritten.network.nodes))
        cpu_inputs = writer.write_samples(folder, manifest, verifier.samples[0], has_custom_head=is_opaque)
        agreement = verifier.final_agreement(Build(folder, manifest).run, quantized)

        progress("compiling", 0.9)
        compiles = [vendor.compile(folder / f"{name}.tflite", output) for name in on_npu]
        compiles += compile_cpu_stages(folder, cpu_inputs, options.host)

        calibration = assemble.describe_calibration(data, options)
        nodes, sizes = (
            assemble.describe_nodes(stages, placement.reasons),
            list(map(assemble.describe_stage, stages)),
        )
        report = Report(
            source=manifest.source["name"],
            target=target.description,
            status=assemble.status_of(agreement),
            agreement=agreement,
            npu_mac_share=assemble.npu_mac_share(sizes),
            calibration=calibration,
            passes=verifier.passes,
            stages=sizes,
            compiles=compiles,
            warnings=[
                *data.warnings,
                *verifier.warnings,
                *(note for s in integer.values() for note in s.notes),
            ],
            suggestions=assemble.suggest(options, calibration, verifier.passes, nodes, agreement),
            nodes=nodes,
        )
        (folder / "report.json").write_text(report.to_json(), "utf-8")
        replace(manifest, files=sorted([FILE_NAME, *(path.name for path in folder.iterdir())])).write(folder)
    return report


def _nothing_for_the_npu(placement: Placement) -> GraphfixError:
    nodes = [node for _, nodes in placement.stages for node in nodes]
    blocked = [node for node in nodes if placement.reasons[node.name].code] or nodes
    first = f"; node {blocked[0].name!r}: {placement.reasons[blocked[0].name].text}" if blocked else ""
    return GraphfixError(f"no part of this model can go to the NPU{first}")
