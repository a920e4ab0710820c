"""The phases of a build. Each takes values and gives one, which is cached under all that it depends on."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TypeVar

from graphfix.artifact import packed, writer
from graphfix.artifact.sample import generated_sample
from graphfix.backends.ports import StageEntry
from graphfix.config.options import NO_BUDGET, Options, ResolvedOptions
from graphfix.data.cache import Cache
from graphfix.data.inputs import Feeds
from graphfix.driver.draft import Draft, Progress, Recipe
from graphfix.driver.dumps import dumping
from graphfix.driver.edges import with_edges
from graphfix.driver.record import new_manifest
from graphfix.driver.simulation import Simulation
from graphfix.driver.source import Source
from graphfix.driver.verification import Checks, Verifier
from graphfix.errors import GraphfixError
from graphfix.ir.network import Network
from graphfix.ir.nodes import is_custom
from graphfix.ir.regions import nodes_in
from graphfix.partition.delivery import Delivery, delivery
from graphfix.partition.rewriting import AfterPass, Rewritten, Staged, into_stages
from graphfix.quantize.scheme import Scheme
from graphfix.targets import is_built_in
from graphfix.targets.base import Target

_FOR_THE_SAMPLE, _MEASURED = 8, 16
_NO_SAY_IN_THE_PASSES = (
    *("host", "clock", "board_times", "sdk", "toolchain", "tvmc", "tvmc_timeout", "jobs", "cache", "pictures"),
    *("max_drop", *NO_BUDGET, "optimize", "recover", "passes", "ranges", "symmetric", "camera", "colours"),
    "input_values",
)
"""Or none that the passes' own options and the toolchain's forms do not show."""
_Value = TypeVar("_Value")


def cache_of(source: Source, recipe: Recipe) -> Cache:
    """For what the recipe's passes make of the source, at any clock."""
    options, target = recipe.options, recipe.target
    if not is_built_in(options, target):
        return Cache()
    values = {
        each.name: getattr(options, each.name) for each in fields(Options) if each.name not in _NO_SAY_IN_THE_PASSES
    }
    passes = [[str(step) for step in steps] for steps in (target.prepare, target.passes)]
    return source.cache.under(values, options.profile.route, options.profile.forms, passes)


def sketched(source: Source, recipe: Recipe) -> Draft:
    """With no data, which is quick, and enough to estimate a time."""
    staged = into_stages(source.sketch(recipe.target, recipe.options.cut), recipe.target)
    return with_edges(source, recipe, Draft(staged, Checks(is_partial=False)))


def rewritten(source: Source, recipe: Recipe, folder: Path, progress: Progress) -> Draft:
    """After the passes, and cut into stages."""
    target, cache = recipe.target, Cache() if recipe.options.dump_after else cache_of(source, recipe)

    def rewrite() -> tuple[Rewritten, Checks, dict[tuple[float, int], str | None]]:
        verifier, after_pass = start_rewriting(source, recipe.options, folder, progress)
        network = source.rewrite(noting := _Noting(**vars(target)), recipe.options.cut, after_pass)
        return network, verifier.checks, noting.answers

    network, checks, answers = (cache := cache.under("rewritten")).get(rewrite)
    if any(target.too_slow(*question) != answer for question, answer in answers.items()):
        network, checks, _ = (cache := cache.under(target.clock)).get(rewrite)
    staged = staged_for(target, network)
    return Draft(staged, checks, cache=cache.under([[node.name for node in s.network.nodes] for s in staged.stages]))


@dataclass(frozen=True, kw_only=True)
class _Noting(Target):
    """The passes learn of the clock by this one question, so their result serves any clock that answers alike."""

    answers: dict[tuple[float, int], str | None] = field(default_factory=dict)

    def too_slow(self, cost: float, values: int) -> str | None:
        return self.answers.setdefault((cost, values), super().too_slow(cost, values))


def start_rewriting(
    source: Source, options: ResolvedOptions, folder: Path, progress: Progress
) -> tuple[Verifier, AfterPass]:
    progress("rewriting", 0.1)
    _outside_region(source, options)  # An empty region is refused before the long work.
    verifier = Verifier(source, source.samples.check)
    return verifier, dumping(options.dump_after, folder / "after", verifier.after_pass)


def staged_for(target: Target, network: Rewritten) -> Staged:
    if (staged := into_stages(network, target)).npu_stages:
        return staged
    nodes = [node for stage in staged.stages for node in stage.network.nodes]
    blocked = [node for node in nodes if staged.reasons[node.name].code] or nodes
    first = f"; node {blocked[0].name!r}: {staged.reasons[blocked[0].name].text}" if blocked else ""
    raise GraphfixError(f"no part of this model can go to the {target.accelerator}{first}")


def scheme_of(options: Options) -> Scheme:
    return Scheme(options.ranges, options.symmetric, options.weight_bits, options.activation_bits)


def _outside_region(source: Source, options: Options) -> frozenset[str]:
    if not options.region:
        return frozenset()
    network = source.network()
    return nodes_in(network, ["*"]) - nodes_in(network, options.region)


def quantized(source: Source, recipe: Recipe, draft: Draft, progress: Progress) -> Draft:
    if draft.integer:  # It came from a checkpoint.
        return draft
    samples, staged = source.samples.fit, draft.staged
    scheme = replace(scheme_of(recipe.options), outside_region=_outside_region(source, recipe.options))

    def on_sample(done: int) -> None:
        progress("calibrating", 0.3 + 0.2 * done / len(samples))

    cache, quantize = draft.cache.under("quantized", scheme), recipe.target.backend.quantize
    integer = cache.get(lambda: quantize(staged.network, staged.npu_stages, samples, scheme, on_sample))
    return replace(draft, integer=integer, cache=cache)


def written(source: Source, recipe: Recipe, draft: Draft, folder: Path, progress: Progress) -> Simulation:
    """The model files, in `folder`."""
    progress("writing and verifying", 0.85)
    backend, draft = recipe.target.backend, with_edges(source, recipe, draft)

    def write() -> tuple[list[StageEntry], Network | None]:
        parts, network = delivery(draft.staged, recipe.target), draft.staged.network
        if camera := draft.edges.camera:
            parts = Delivery([camera.cpu_stage(network.provenance.aside()), *parts.stages], {})
        stages, whole = writer.write_models(folder, network, parts.stages, draft.integer, backend, parts.byte_inputs)
        if recipe.options.weight_bits < 8 and (weights := [each for stage in stages for each in stage.weights]):
            packed.write_packed(folder / packed.FILE_NAME, weights)
        entries = [stage.entry for stage in stages]
        for summary in draft.edges.summaries:
            entries = [
                replace(each, outputs=summary.described(each.outputs)) if each.has_ports else each for each in entries
            ]
        writer.write_measurements(folder, entries, backend, source.samples.fit[:_MEASURED])
        return entries, whole if draft.checks.is_partial else None

    entries, reference = _with_its_files(draft.cache.under("written"), folder, write)
    return Simulation(source, draft, folder, new_manifest(source, recipe, draft, entries), backend, reference)


def simulated(source: Source, recipe: Recipe, folder: Path, progress: Progress) -> Simulation:
    """A trial of a recipe: the phases up to `written`, with no dumps and no recovery."""
    recipe = replace(recipe, options=replace(recipe.options, dump_after=()))
    draft = quantized(source, recipe, rewritten(source, recipe, folder, progress), progress)
    return written(source, recipe, draft, folder, progress)


def write_sample(files: Simulation, named: Feeds | None) -> None:
    """Of the calibration data, only means and ranges go into the build. One that is named may be any image."""

    def write() -> None:
        feeds = named or generated_sample(
            files.manifest, files.stages, list(files.source.samples.fit[:_FOR_THE_SAMPLE])
        )
        is_opaque = any(map(is_custom, files.draft.staged.network.nodes))
        writer.write_samples(files.folder, files.manifest, files.stages, feeds, has_custom_head=is_opaque)

    _with_its_files(Cache() if named else files.draft.cache.under("sample"), files.folder, write)


def _with_its_files(cache: Cache, folder: Path, write: Callable[[], _Value]) -> _Value:
    before = set(folder.iterdir())

    def make() -> tuple[_Value, dict[str, bytes]]:
        return write(), {
            path.name: path.read_bytes() for path in folder.iterdir() if cache.is_kept and path not in before
        }

    value, files = cache.get(make)
    for name in files.keys() - {path.name for path in folder.iterdir()}:
        (folder / name).write_bytes(files[name])
    return value
