"""Orders plans from the fastest to the most accurate."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from graphfix.config.options import Options
from graphfix.config.plan import Plan
from graphfix.driver.search.probe import Probe
from graphfix.driver.source import Source
from graphfix.fitting.activations import ACTIVATION_MODES, EXACT
from graphfix.fitting.activations.base import ActivationMode, Approximation
from graphfix.fitting.activations.hinge_fit import CLIP, FINE, FIT
from graphfix.ir.activations import Activation, smooth_activations
from graphfix.ir.builder import Builder
from graphfix.ir.network import Network
from graphfix.ir.nodes import element_count, kind, macs, producer
from graphfix.partition.rewriting import Rewritten, Staged, into_stages
from graphfix.passes import AttentionToConv, ResizeToDeconv, SiluToLeakyRelu
from graphfix.passes.approximate.activation_sites import fit_problems, site_name
from graphfix.passes.base import Context
from graphfix.targets import get_target
from graphfix.targets.base import Target

CPU_MACS_PER_CYCLE = 4
"""What a small CPU is taken to do in one NPU cycle. Each value that it reads or writes takes one more."""
_FASTEST_FIRST = (CLIP, FIT, FINE)


@dataclass(frozen=True)
class _Upgrade:
    table: str
    site: str
    mode: str
    worth: float
    """The output error that it removes, for each cycle that it adds."""


class Upgrades:
    """`plans[0]` is the fastest, and each next one makes the one change that buys the most accuracy for its time."""

    def __init__(self, source: Source, options: Options, progress: Callable[[float], None]) -> None:
        self._source, self._options, self._progress = source, options, progress
        self._target = get_target(options)
        self.plans = [self._fastest()]
        for step in sorted([*self._activations(), *self._attention()], key=lambda step: -step.worth):
            self.plans.append(_with(self.plans[-1], step.table, step.site, step.mode))
        if options.silu == EXACT.name and self.plans[0].activations:
            self.plans.append(replace(self.plans[-1], activations=dict.fromkeys(self.plans[0].activations, EXACT.name)))
        if options.cut == "late":
            self.plans.append(replace(self.plans[-1], cut="neck"))

    def _staged(self, plan: Plan) -> Staged:
        return into_stages(*self._rewritten(plan))

    def _rewritten(self, plan: Plan, silu: str | None = None) -> tuple[Rewritten, Target]:
        """With no data, so its structure alone counts."""
        options = replace(self._options, plan=plan, optimize="none", prune=None, silu=silu or self._options.silu)
        target = get_target(options)
        return self._source.rewrite(target, cut=options.cut), target

    def time(self, plan: Plan) -> float:
        """Estimated, in NPU cycles, with the CPU stages."""
        total = 0.0
        for stage in self._staged(plan).stages:
            network = stage.network
            if stage.device == "npu":
                total += self._target.cost(network)
            else:
                total += sum(map(macs, network.nodes)) / CPU_MACS_PER_CYCLE
                total += sum(map(element_count, [*network.inputs, *network.outputs]))
        return total

    def _fastest(self) -> Plan:
        """The choices that cost no accuracy go by time alone."""
        outcomes = self._rewritten(Plan(), CLIP.name if self._options.silu == EXACT.name else None)[0].outcomes
        sites = {outcome.name: outcome.rewritten for outcome in outcomes}
        activations = sites.get(SiluToLeakyRelu.name, ()) if ACTIVATION_MODES[self._options.silu].fit else ()
        plan = Plan(
            cut=self._options.cut,
            attention=dict.fromkeys(sites.get(AttentionToConv.name, ()), "conv"),
            activations=dict.fromkeys(activations, CLIP.name),
        )
        sources = {node.name for node in self._source.normalized.graph.node}
        for site in (site for site in sites.get(ResizeToDeconv.name, ()) if site in sources):
            plan = min((_with(plan, "resizes", site, mode) for mode in ("deconv", "keep")), key=self.time)
        for step in self._target.speedups:
            plan = min(plan, replace(plan, rewrites=[*plan.rewrites, step.name]), key=self.time)
        return plan

    def _activations(self) -> Iterator[_Upgrade]:
        """Each site's harm is measured with a clip. For the finer modes it shrinks as the fit's own error does."""
        if not self.plans[0].activations:
            return
        probe = Probe(self._source, self._target, SiluToLeakyRelu)
        body, stages = probe.body, list(self._staged(self.plans[0]).npu_stages.values())
        sites = [site for site in smooth_activations(body) if site_name(body, site) in self.plans[0].activations]
        for at, (site, problem) in enumerate(
            zip(sites, fit_problems(body, sites, self._source.samples.fit), strict=True)
        ):
            self._progress(at / len(sites))
            name, fits = site_name(body, site), [mode.fit(problem, site.slope) for mode in _FASTEST_FIRST if mode.fit]
            own = [problem.points.errors(fit).mean() + 1e-12 for fit in fits]
            harm, worth = probe.error(_with_one_replaced(body, site, fits[0])) / own[0], float("inf")
            cycles = [sum(self._cycles_with(stage, name, mode) for stage in stages) for mode in _FASTEST_FIRST]
            for step, mode in enumerate(_FASTEST_FIRST[1:]):
                gain = harm * (own[step] - own[step + 1]) / max(cycles[step + 1] - cycles[step], 1)
                if gain > 0:
                    worth = min(worth, gain)  # So that a finer mode never comes before a coarser one.
                    yield _Upgrade("activations", name, mode.name, worth)

    def _cycles_with(self, stage: Network, site: str, mode: ActivationMode) -> float:
        """Of a stage of clips, if this one had the operators of another mode."""
        stage = stage.copy()
        for node in [n for n in stage.nodes if kind(n) == "Relu" and stage.provenance.origin(n) == site]:
            build, maker = Builder(stage, node), producer(node.inputs[0])
            result = build.op("Relu", node.inputs[0])
            if mode is not CLIP:
                result = build.op("LeakyRelu", result)
            if mode is FINE and maker is not None:
                result = build.op("Add", result, build.op("Relu", build.like(maker, *maker.inputs)[0]))
            stage.replace(node.outputs[0], result)
        stage.tidy()
        return self._target.cost(stage)

    def _attention(self) -> Iterator[_Upgrade]:
        fastest = self.plans[0]
        if not fastest.attention:
            return
        probe = Probe(self._source, self._target, AttentionToConv)
        for site in fastest.attention:
            changed = probe.body.copy()
            AttentionToConv("cpu", {site: "conv"}).apply(Context(changed, self._source.samples.fit))
            added = self.time(_with(fastest, "attention", site, "cpu")) - self.time(fastest)
            yield _Upgrade("attention", site, "cpu", probe.error(changed) / max(added, 1))


def _with_one_replaced(body: Network, site: Activation, approximation: Approximation) -> Network:
    changed = body.copy()
    tensors = changed.tensors()
    result = approximation.build(Builder(changed, site.nodes[-1]), tensors[site.source.name])
    changed.replace(tensors[site.result.name], result)
    return changed


def _with(plan: Plan, table: str, site: str, mode: str) -> Plan:
    return replace(plan, **{table: {**getattr(plan, table), site: mode}})  # type: ignore[arg-type]
