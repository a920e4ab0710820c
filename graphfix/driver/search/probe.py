"""Tries changes on a network as it is just before some pass."""

from functools import cached_property

from graphfix.data.inputs import Feeds
from graphfix.driver.draft import Recipe
from graphfix.driver.source import Source
from graphfix.driver.verification import comparable_outputs
from graphfix.evaluate.agreement import agreement
from graphfix.ir.network import Network, assemble
from graphfix.partition.head import split_at_head
from graphfix.passes.base import Context
from graphfix.passes.runner import context_for

SAMPLES = 10


class Probe:
    def __init__(self, source: Source, recipe: Recipe, before: str) -> None:
        self._target, self._samples = recipe.target, source.samples.fit
        rewritten = source.rewrite(recipe.target.up_to(before), recipe.options.cut)
        self._whole, (self.body, self._head) = rewritten.network, split_at_head(rewritten.network, rewritten.head)

    def context(self) -> Context:
        """On a copy of the body."""
        body = self.body.copy()
        return context_for(body, self._target, self._samples, lambda: self._with_head(body))

    def error(self, body: Network) -> float:
        """1 less the worst output's agreement, with this in place of the body."""
        body.tidy()
        results = comparable_outputs(self._with_head(body), self._samples[-SAMPLES:])
        return 1 - min(agreement(self._expected, results).values(), default=1)

    @cached_property
    def _expected(self) -> list[Feeds]:
        return comparable_outputs(self._whole, self._samples[-SAMPLES:])

    def _with_head(self, body: Network) -> Network:
        return assemble([*body.nodes, *self._head.nodes], self._whole.inputs, self._whole.outputs, body.provenance)
