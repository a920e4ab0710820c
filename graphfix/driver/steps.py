"""The steps from a source model to written model files. A search repeats them for each plan that it tries."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx

from graphfix.artifact import Build, packed, writer
from graphfix.artifact.manifest import Manifest
from graphfix.backends.ethos_n.safe_forms import make_safe, with_qparams_stated
from graphfix.backends.tflite.writer import to_tflite
from graphfix.config.options import Options
from graphfix.data.samples import Calibration, load_samples
from graphfix.driver.dumps import dumping
from graphfix.driver.verification import Verifier
from graphfix.errors import GraphfixError
from graphfix.ir.convert import from_onnx
from graphfix.ir.files import ModelSource
from graphfix.ir.network import Network, assemble
from graphfix.ir.nodes import parameter_count
from graphfix.ir.normalize import normalize
from graphfix.ir.regions import nodes_in
from graphfix.ir.runnable import with_fixed_inputs
from graphfix.ir.runtime import input_specs
from graphfix.partition.head import is_custom
from graphfix.partition.placement import Placement
from graphfix.partition.rewriting import Staged, into_stages, rewrite
from graphfix.quantize import calibrate
from graphfix.quantize.scheme import Scheme
from graphfix.quantize.stage import IntegerStage
from graphfix.targets import get_target
from graphfix.targets.base import Target
from graphfix.train import job as training
from graphfix.train.record import Recovery

Progress = Callable[[str, float], None]
"""Gets what is being done, and the share of the run that is over."""


@dataclass(frozen=True)
class Source:
    given: ModelSource
    model: onnx.ModelProto
    normalized: onnx.ModelProto
    samples: Calibration

    @classmethod
    def read(cls, given: ModelSource, model: onnx.ModelProto, calib: Path | None, options: Options) -> Source:
        normalized = normalize(model, options.input_shapes)
        inputs, count = input_specs(normalized), options.calib_count
        return cls(
            given, model, normalized, load_samples(calib, inputs, options.preprocess, count=count, seed=options.seed)
        )


@dataclass(frozen=True)
class Draft:
    """A build in memory."""

    source: Source
    options: Options
    target: Target
    source_parameters: int
    scheme: Scheme
    verifier: Verifier
    staged: Staged
    integer: dict[str, IntegerStage] = field(default_factory=dict)
    """Empty for a target that stays in float."""
    recovery: Recovery | None = None

    @property
    def npu_stages(self) -> dict[str, Network]:
        return {name: stage.network for name, stage in self.integer.items()} or self.staged.npu_stages


@dataclass(frozen=True)
class Written:
    manifest: Manifest
    build: Build
    agreement: dict[str, float]


def rewritten(source: Source, options: Options, folder: Path, progress: Progress) -> Draft:
    progress("rewriting", 0.1)
    target, network = get_target(options, for_a_build=True), from_onnx(source.normalized)
    parameters, scheme = sum(map(parameter_count, network.nodes)), _scheme(network, options, target)
    fixed = with_fixed_inputs(source.model, options.input_shapes)
    verifier = Verifier(fixed, network, source.samples.check, is_generated=source.samples.origin == "generated")
    after_pass = dumping(options.dump_after, folder / "after", verifier.after_pass)
    staged = into_stages(rewrite(network, target, options.cut, source.samples.fit, after_pass), target)
    if not staged.npu_stages:
        raise _nothing_for(target, staged.placement)
    return Draft(source, options, target, parameters, scheme, verifier, staged)


def _scheme(network: Network, options: Options, target: Target) -> Scheme:
    if options.is_low_bit and target.float16_opset is not None:
        raise GraphfixError(f"--weight-bits and --activation-bits need an int8 target, and {target} is FP16")
    outside = nodes_in(network, ["*"]) - nodes_in(network, options.region) if options.region else frozenset()
    by_channel = target.deconv_scales == "channel"
    return Scheme(options.ranges, options.symmetric, by_channel, options.weight_bits, options.activation_bits, outside)


def quantized(draft: Draft, progress: Progress) -> Draft:
    if draft.target.float16_opset is not None:
        return draft
    samples = draft.source.samples.fit

    def on_sample(done: int) -> None:
        progress("calibrating", 0.3 + 0.2 * done / len(samples))

    on_sample(0)
    network, stages = draft.staged.network, draft.staged.npu_stages
    return replace(draft, integer=calibrate.quantize(network, stages, samples, draft.scheme, on_sample=on_sample))


def recovered(draft: Draft, checkpoint: Path, progress: Progress) -> Draft:
    staged, source = draft.staged, draft.source
    # Training tells a detector's outputs by its head, so there the head is always a stage of its own.
    stages = staged.stages if draft.integer else into_stages(staged, replace(draft.target, float16_opset=None)).stages
    trained, recovery = training.recover(
        source.normalized,
        stages,
        draft.integer,
        source.samples,
        draft.options,
        checkpoint,
        lambda label, done: progress(label, 0.5 + 0.35 * done),
    )
    if floats := {n.name: n for stage in trained.values() if isinstance(stage, Network) for n in stage.nodes}:
        whole = staged.network
        whole = assemble([floats.get(n.name, n) for n in whole.nodes], whole.inputs, whole.outputs, whole.provenance)
        staged = into_stages(replace(staged, network=whole), draft.target)
    integer = draft.integer | {name: stage for name, stage in trained.items() if isinstance(stage, IntegerStage)}
    return replace(draft, staged=staged, integer=integer, recovery=recovery)


def written(draft: Draft, folder: Path, progress: Progress) -> Written:
    progress("writing and verifying", 0.85)
    network, verifier = draft.staged.network, draft.verifier
    # Vela needs no QUANTIZE after an input, but it schedules YOLO11n 5% slower on the U85 without.
    finish = with_qparams_stated if draft.target.compiler == "vela" else make_safe
    graphs = {name: finish(to_tflite(stage)) for name, stage in draft.integer.items()}
    entries, delivered = writer.write_models(folder, draft.staged, draft.integer, graphs, draft.target.float16_opset)
    if draft.options.weight_bits < 8:
        bits = {name: each.bits for stage in draft.integer.values() for name, each in stage.convolutions.items()}
        packed.write_packed(folder / packed.FILE_NAME, list(graphs.values()), bits)
    manifest = writer.describe(draft.source.given, network, entries, draft.options)
    is_opaque = any(map(is_custom, network.nodes))
    writer.write_samples(folder, manifest, verifier.samples[0], has_custom_head=is_opaque)
    build = Build(folder, manifest)
    return Written(manifest, build, verifier.final_agreement(build.run, delivered))


def _nothing_for(target: Target, placement: Placement) -> GraphfixError:
    nodes = [node for _, nodes in placement.stages for node in nodes]
    blocked = [node for node in nodes if placement.reasons[node.name].code] or nodes
    first = f"; node {blocked[0].name!r}: {placement.reasons[blocked[0].name].text}" if blocked else ""
    return GraphfixError(f"no part of this model can go to the {target.accelerator}{first}")
