"""Each attention block is a site: replaced on the NPU, or on the CPU with pooled keys or exactly."""

from collections.abc import Iterator

from graphfix.driver.search.probe import Probe
from graphfix.driver.search.survey import Site, Survey
from graphfix.fitting.choices import Choice
from graphfix.passes import AttentionToConv, PoolAttention


def attention_sites(survey: Survey) -> Iterator[Site]:
    names = survey.rewritten_by.get(AttentionToConv.name, ())
    if not (names and survey.is_open("attention")):
        yield from (Site("attention", name, [Choice("conv", 0, 0)]) for name in names)
        return
    probe = Probe(survey.source, survey.recipe, AttentionToConv.name)
    for name in names:
        AttentionToConv("cpu", {name: "conv"}).apply(context := probe.context())
        choices = [Choice("conv", probe.error(context.network), 0)]
        PoolAttention("cpu", {name: "pooled"}).apply(context := probe.context())
        if context.rewritten:
            cycles = survey.added_cycles("attention", name, "pooled")
            choices.append(Choice("pooled", probe.error(context.network), cycles))
        yield Site("attention", name, [*choices, Choice("cpu", 0, survey.added_cycles("attention", name, "cpu"))])
