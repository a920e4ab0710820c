"""Each attention block is a site: blurs or linear attention on the NPU, or on the CPU with pooled keys or exactly."""

from collections.abc import Iterator

from graphfix.driver.search.probe import Probe
from graphfix.driver.search.survey import Site, Survey
from graphfix.fitting.choices import Choice
from graphfix.passes import AttentionToConv, PoolAttention
from graphfix.passes.approximate.attention.block import blocks_in
from graphfix.passes.approximate.attention.chooser import Chooser


def attention_sites(survey: Survey) -> Iterator[Site]:
    names = survey.rewritten_by.get(AttentionToConv.name, ())
    if not (names and survey.is_open("attention")):
        yield from (Site("attention", name, [Choice(survey.options.attention, 0, 0)]) for name in names)
        return
    probe = Probe(survey.source, survey.recipe, AttentionToConv.name)
    chooser = Chooser(context := probe.context(), blocks_in(context.network))
    for name in names:
        AttentionToConv("cpu", {name: "conv"}).apply(context := probe.context())
        blurs = probe.error(context.network)
        effects = {mode: left * blurs for mode, left in chooser.shares_left(name).items()}
        if survey.may_use_cpu:
            PoolAttention("cpu", {name: "pooled"}).apply(context := probe.context())
            effects |= {"pooled": probe.error(context.network), "cpu": 0} if context.rewritten else {"cpu": 0}
        others = [
            Choice(mode, effect, survey.added_cycles("attention", name, mode)) for mode, effect in effects.items()
        ]
        yield Site("attention", name, [Choice("conv", blurs, 0), *others])
