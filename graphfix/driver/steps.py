"""The steps from a source model to written model files. A search repeats them for each plan that it tries."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass, fields, replace
from importlib.metadata import version
from pathlib import Path

from graphfix.artifact import Build, packed, writer
from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import Stages
from graphfix.backends.ports import StageEntry, tensor_entries
from graphfix.config.options import Options
from graphfix.driver.draft import Draft, Progress
from graphfix.driver.dumps import dumping
from graphfix.driver.source import Source
from graphfix.driver.verification import Verifier
from graphfix.errors import GraphfixError
from graphfix.ir.nodes import is_custom
from graphfix.ir.regions import nodes_in
from graphfix.partition.rewriting import AfterPass, Rewritten, Staged, into_stages
from graphfix.quantize.scheme import Scheme
from graphfix.targets.base import Target

_NOT_IN_THE_MANIFESTS_OPTIONS = ("sdk", "tvmc", "tvmc_timeout", "jobs", "preprocess", "board_times")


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


def written(draft: Draft, folder: Path, progress: Progress) -> Written:
    progress("writing and verifying", 0.85)
    network, verifier, backend = draft.staged.network, draft.verifier, draft.target.backend
    parts = draft.delivery
    files, reference = writer.write_models(folder, network, parts.stages, draft.integer, backend, parts.byte_inputs)
    weights = [each for stage in files for each in stage.weights]
    if draft.options.weight_bits < 8 and weights:
        packed.write_packed(folder / packed.FILE_NAME, weights)
    manifest = _manifest(draft, [stage.entry for stage in files])
    stages, is_opaque = Stages(folder, manifest.stages, backend), any(map(is_custom, network.nodes))
    writer.write_samples(folder, manifest, stages, verifier.samples[0], has_custom_head=is_opaque)
    build = Build(folder, manifest, stages)
    return Written(folder, manifest, stages, build, verifier.final_agreement(build.run, reference))


def _manifest(draft: Draft, stages: list[StageEntry]) -> Manifest:
    """With no files listed yet."""
    source, options, whole, backend = draft.source, draft.options, draft.staged.network, draft.target.backend
    if source.path is None:
        name, content = "<model in memory>", source.model.SerializeToString(deterministic=True)
    else:
        name, content = source.path.name, source.path.read_bytes()
    return Manifest(
        graphfix_version=version("graphfix"),
        source={"name": name, "sha256": hashlib.sha256(content).hexdigest()},
        target=str(options.target),
        backend={"name": backend.name, "settings": dict(backend.settings)},
        options=_recorded(options),
        preprocessing=asdict(options.preprocess),
        metadata={entry.key: entry.value for entry in whole.provenance.header.metadata_props},
        inputs=tensor_entries(whole.inputs),
        outputs=tensor_entries(whole.outputs),
        stages=stages,
        files=[],
    )


def _recorded(options: Options) -> dict[str, object]:
    names = [each.name for each in fields(options) if each.name not in _NOT_IN_THE_MANIFESTS_OPTIONS]
    as_text = {"target": str(options.target), "passes": list(map(str, options.passes))}
    return {name: getattr(options, name) for name in names} | as_text


def _nothing_for(target: Target, staged: Staged) -> GraphfixError:
    nodes = [node for stage in staged.stages for node in stage.network.nodes]
    blocked = [node for node in nodes if staged.reasons[node.name].code] or nodes
    first = f"; node {blocked[0].name!r}: {staged.reasons[blocked[0].name].text}" if blocked else ""
    return GraphfixError(f"no part of this model can go to the {target.accelerator}{first}")
