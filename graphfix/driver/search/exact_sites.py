"""Resizes and the target's exact rewrites are sites whose choices differ only in time.

Three more rewrites would not pay. A convolution for each part of a Split raises Arm's estimate. An Add that does not
rescale costs a bit of precision, and Adds take few cycles. Sibling convolutions mostly end in different activations.
"""

from collections.abc import Iterator

from graphfix.driver.search.survey import Site, Survey
from graphfix.fitting.choices import Choice
from graphfix.passes import ResizeToDeconv


def exact_sites(survey: Survey) -> Iterator[Site]:
    nodes = {node.name for node in survey.source.normalized.graph.node} if survey.is_open("resize") else ()
    resizes = survey.rewritten_by.get(ResizeToDeconv.name, ())
    sites = [("resizes", name, "deconv", "keep") for name in resizes if name in nodes]
    for table, name, usual, other in [
        *sites,
        *(("rewrites", s.name, "off", "on") for s in survey.recipe.target.speedups),
    ]:
        yield Site(table, name, [Choice(usual, 0, 0), Choice(other, 0, survey.added_cycles(table, name, other))])
