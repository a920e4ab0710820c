"""Orders plans from the fastest to the most accurate."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from graphfix.config.options import Options, was_chosen
from graphfix.config.plan import Plan
from graphfix.driver.profiling import Timing, timing
from graphfix.driver.search.probe import Probe
from graphfix.driver.source import Source
from graphfix.fitting.activations import ACTIVATION_MODES, AUTO, CLIP
from graphfix.partition.rewriting import Rewritten, into_stages
from graphfix.passes import AttentionToConv, ResizeToDeconv, SiluToLeakyRelu
from graphfix.passes.approximate.forms import Form
from graphfix.passes.base import Context, Fidelity, Pass
from graphfix.targets import get_target
from graphfix.targets.base import Target


@dataclass(frozen=True)
class _Upgrade:
    table: str
    site: str
    mode: str
    gain: float
    """The effect that it removes."""
    worth: float
    """That, for each cycle that it adds."""


class _Survey(Pass):
    """Takes the place of the activations' pass, and only prices the forms."""

    name, fidelity = "survey", Fidelity.EXACT

    def __init__(self, step: SiluToLeakyRelu) -> None:
        self._step = replace(step, mode=AUTO.name, sites={})
        self.forms: dict[str, list[Form]] = {}

    def apply(self, context: Context) -> None:
        self.forms = self._step.forms(context)


class Upgrades:
    """`plans[0]` is the fastest, and each next one makes the one change that buys the most accuracy for its time.

    Time is that of the whole frame, or with `npu_only` the NPU's cycles. With `overrules`, a flag for the activations,
    the attention or the resizes is only a start. Otherwise the plans keep to it.
    """

    def __init__(
        self,
        source: Source,
        options: Options,
        progress: Callable[[float], None],
        *,
        npu_only: bool = False,
        overrules: bool = True,
    ) -> None:
        self._source, self._options, self._npu_only, self._overrules = source, options, npu_only, overrules
        self._target = get_target(options)
        self._timings: dict[str, Timing] = {}
        progress(0.0)
        forms = self._forms()
        progress(0.5)
        fastest = self._fastest({site: min(own, key=lambda f: (f.cycles, f.cost(0))) for site, own in forms.items()})
        upgrades = [step for site, own in forms.items() for step in _better_forms(site, own)]
        upgrades = sorted([*upgrades, *self._attention(fastest)], key=lambda step: -step.worth)
        self.plans = [fastest]
        self.effects = [
            sum(step.gain for step in upgrades) + sum(min(f.cost(0) for f in own) for own in forms.values())
        ]
        """The estimated effect of each plan's approximations."""
        for step in upgrades:
            self.plans.append(_with(self.plans[-1], step.table, step.site, step.mode))
            self.effects.append(self.effects[-1] - step.gain)
        free = sum(step.worth == float("inf") for step in upgrades)
        del self.plans[:free], self.effects[:free]
        if overrules and options.cut == "late":
            self.plans.append(replace(self.plans[-1], cut="neck"))
            self.effects.append(self.effects[-1])

    def _is_open(self, value: str) -> bool:
        return self._overrules or value == AUTO.name or not was_chosen(value)

    def _rewritten(self, plan: Plan, silu: str | None = None) -> tuple[Rewritten, Target]:
        """With no data, so its structure alone counts."""
        options = replace(self._options, plan=plan, silu=silu or self._options.silu)
        target = get_target(options)
        return self._source.rewrite(target, cut=options.cut), target

    def timing(self, plan: Plan) -> Timing:
        if (key := plan.to_json()) not in self._timings:
            rewritten, target = self._rewritten(plan)
            self._timings[key] = timing(into_stages(rewritten, target), target, self._options)
        return self._timings[key]

    def _time(self, plan: Plan) -> float:
        """In cycles of the NPU."""
        found = self.timing(plan)
        return found.cycles if self._npu_only else found.frame.latency_ms * found.clock / 1e3

    @cached_property
    def _sites(self) -> dict[str, list[str]]:
        return {outcome.name: outcome.rewritten for outcome in self._rewritten(Plan(), CLIP.name)[0].outcomes}

    def _forms(self) -> dict[str, list[Form]]:
        steps = list(self._target.passes)
        at = next((at for at, step in enumerate(steps) if isinstance(step, SiluToLeakyRelu)), None)
        if at is None or not (self._is_open(self._options.silu) and ACTIVATION_MODES[self._options.silu].fit):
            return {}
        step = steps[at]
        assert isinstance(step, SiluToLeakyRelu)
        survey, earlier = _Survey(step), [step for step in steps[:at] if not isinstance(step, AttentionToConv)]
        self._source.rewrite(replace(self._target, passes=[*earlier, survey]), self._source.samples.fit)
        return survey.forms

    def _fastest(self, forms: dict[str, Form]) -> Plan:
        """The choices that cost no accuracy go by time alone."""
        plan = Plan(
            cut=self._options.cut,
            attention=dict.fromkeys(self._sites.get(AttentionToConv.name, ()), "conv"),
            activations={site: form.mode.name for site, form in forms.items()},
        )
        sources = {node.name for node in self._source.normalized.graph.node}
        for site in self._sites.get(ResizeToDeconv.name, ()) if self._is_open(self._options.resize) else ():
            if site in sources:
                plan = min(plan, _with(plan, "resizes", site, "keep"), key=self._time)
        for step in self._target.speedups:
            plan = min(plan, replace(plan, rewrites=[*plan.rewrites, step.name]), key=self._time)
        return plan

    def _attention(self, fastest: Plan) -> Iterator[_Upgrade]:
        if not fastest.attention or not self._is_open(self._options.attention):
            return
        probe = Probe(self._source, self._target, AttentionToConv)
        for site in fastest.attention:
            changed = probe.body.copy()
            AttentionToConv("cpu", {site: "conv"}).apply(Context(changed, self._source.samples.fit))
            added, gain = (
                self._time(_with(fastest, "attention", site, "cpu")) - self._time(fastest),
                probe.error(changed),
            )
            yield _Upgrade("attention", site, "cpu", gain, gain / added if added > 0 else float("inf"))


def _better_forms(site: str, forms: Sequence[Form]) -> Iterator[_Upgrade]:
    """Along the convex hull, so that each step is worth less than the one before."""
    now = min(forms, key=lambda form: (form.cycles, form.cost(0)))
    while better := [form for form in forms if form.cycles > now.cycles and form.cost(0) < now.cost(0)]:
        worths = [(now.cost(0) - form.cost(0)) / (form.cycles - now.cycles) for form in better]
        best = better[worths.index(max(worths))]
        yield _Upgrade("activations", site, best.mode.name, now.cost(0) - best.cost(0), max(worths))
        now = best


def _with(plan: Plan, table: str, site: str, mode: str) -> Plan:
    return replace(plan, **{table: {**getattr(plan, table), site: mode}})  # type: ignore[arg-type]
