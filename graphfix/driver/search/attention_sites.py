"""Each attention block is a site: replaced on the NPU, or exact on the CPU."""

from collections.abc import Iterator

from graphfix.driver.search.probe import Probe
from graphfix.driver.search.survey import Site, Survey
from graphfix.fitting.choices import Choice
from graphfix.passes import AttentionToConv


def attention_sites(survey: Survey) -> Iterator[Site]:
    names = survey.rewritten_by.get(AttentionToConv.name, ())
    if not (names and survey.is_open("attention")):
        yield from (Site("attention", name, [Choice("conv", 0, 0)]) for name in names)
        return
    probe = Probe(survey.source, survey.recipe, AttentionToConv.name)
    for name in names:
        AttentionToConv("cpu", {name: "conv"}).apply(context := probe.context())
        exact = Choice("cpu", 0, survey.added_cycles("attention", name, "cpu"))
        yield Site("attention", name, [Choice("conv", probe.error(context.network), 0), exact])
