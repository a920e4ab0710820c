"""The steps from a source model to written model files. A search repeats them for each plan that it tries."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from graphfix.artifact import Build, packed, writer
from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import Stages
from graphfix.artifact.sample import before_the_head, generated_sample, trace
from graphfix.config.options import Options
from graphfix.data.inputs import Feeds
from graphfix.driver.draft import Draft, Progress
from graphfix.driver.dumps import dumping
from graphfix.driver.meaning import Meaning
from graphfix.driver.record import new_manifest
from graphfix.driver.source import Source
from graphfix.driver.verification import Verifier
from graphfix.errors import GraphfixError
from graphfix.ir.nodes import is_custom
from graphfix.ir.regions import nodes_in
from graphfix.partition.rewriting import AfterPass, Rewritten, Staged, into_stages
from graphfix.quantize.scheme import Scheme
from graphfix.targets.base import Target

_FOR_THE_SAMPLE, _MEASURED = 8, 16


@dataclass(frozen=True)
class Written:
    folder: Path
    manifest: Manifest
    stages: Stages
    build: Build
    agreement: dict[str, float]


def scheme_of(options: Options) -> Scheme:
    return Scheme(options.ranges, options.symmetric, options.weight_bits, options.activation_bits)


def outside_region(source: Source, options: Options) -> frozenset[str]:
    if not options.region:
        return frozenset()
    network = source.network()
    return nodes_in(network, ["*"]) - nodes_in(network, options.region)


def rewritten(source: Source, options: Options, target: Target, folder: Path, progress: Progress) -> Draft:
    verifier, after_pass = start_rewriting(source, options, folder, progress)
    network = source.rewrite(target, source.samples.fit, after_pass, options.cut)
    return Draft(source, options, target, verifier, staged_for(target, network))


def start_rewriting(source: Source, options: Options, folder: Path, progress: Progress) -> tuple[Verifier, AfterPass]:
    progress("rewriting", 0.1)
    outside_region(source, options)  # An empty region is refused before the long work.
    verifier = Verifier(source, source.samples.check)
    return verifier, dumping(options.dump_after, folder / "after", verifier.after_pass)


def staged_for(target: Target, network: Rewritten) -> Staged:
    staged = into_stages(network, target)
    if not staged.npu_stages:
        raise _nothing_for(target, staged)
    return staged


def quantized(draft: Draft, progress: Progress) -> Draft:
    if draft.integer:  # It came from a checkpoint.
        return draft
    samples, staged = draft.source.samples.fit, draft.staged
    scheme = replace(scheme_of(draft.options), outside_region=outside_region(draft.source, draft.options))

    def on_sample(done: int) -> None:
        progress("calibrating", 0.3 + 0.2 * done / len(samples))

    integer = draft.target.backend.quantize(staged.network, staged.npu_stages, samples, scheme, on_sample)
    return replace(draft, integer=integer)


def written(draft: Draft, meaning: Meaning, folder: Path, progress: Progress) -> Written:
    progress("writing and verifying", 0.85)
    network, verifier, backend = draft.staged.network, draft.verifier, draft.target.backend
    parts = draft.delivery
    files, reference = writer.write_models(folder, network, parts.stages, draft.integer, backend, parts.byte_inputs)
    weights = [each for stage in files for each in stage.weights]
    if draft.options.weight_bits < 8 and weights:
        packed.write_packed(folder / packed.FILE_NAME, weights)
    manifest = new_manifest(draft, meaning, [stage.entry for stage in files])
    writer.write_measurements(folder, manifest, backend, draft.source.samples.fit[:_MEASURED])
    stages = Stages(folder, manifest.stages, backend)
    build = Build(folder, manifest, stages)

    def run_npu(feeds: Feeds) -> Feeds:
        values = trace(stages, before_the_head(manifest), feeds).values
        return {p.name: values[p.name] for s in manifest.stages if s.has_ports for p in s.outputs if p.name}

    return Written(folder, manifest, stages, build, verifier.final_agreement(build.run, run_npu, reference))


def write_samples(draft: Draft, files: Written, named: Feeds | None) -> None:
    """Of the calibration data, only means and ranges go into the build."""
    folder, manifest, stages, data = (
        files.folder,
        files.manifest,
        files.stages,
        draft.source.samples.fit[:_FOR_THE_SAMPLE],
    )
    feeds = named or generated_sample(manifest, stages, list(data))
    is_opaque = any(map(is_custom, draft.staged.network.nodes))
    writer.write_samples(folder, manifest, stages, feeds, has_custom_head=is_opaque)


def _nothing_for(target: Target, staged: Staged) -> GraphfixError:
    nodes = [node for stage in staged.stages for node in stage.network.nodes]
    blocked = [node for node in nodes if staged.reasons[node.name].code] or nodes
    first = f"; node {blocked[0].name!r}: {staged.reasons[blocked[0].name].text}" if blocked else ""
    return GraphfixError(f"no part of this model can go to the {target.accelerator}{first}")
