"""Measures how much one change to a network harms its outputs."""

from __future__ import annotations

from dataclasses import replace

from graphfix.driver.source import Source
from graphfix.driver.verification import comparable_outputs
from graphfix.evaluate.agreement import agreement
from graphfix.ir.network import Network, assemble
from graphfix.partition.head import split_at_head
from graphfix.passes.base import Pass
from graphfix.targets.base import Target

SAMPLES = 10


class Probe:
    """`body` is the network as the target's passes leave it, up to the first of kind `before`."""

    def __init__(self, source: Source, target: Target, before: type[Pass]) -> None:
        count = next((at for at, step in enumerate(target.passes) if isinstance(step, before)), 0)
        samples = source.samples.fit
        rewritten = source.rewrite(replace(target, passes=target.passes[:count]), samples)
        self._whole, self._samples = rewritten.network, list(samples[-SAMPLES:])
        self.body, self._head = split_at_head(self._whole, rewritten.head)
        self._expected = comparable_outputs(self._whole, self._samples)

    def error(self, body: Network) -> float:
        """1 less the worst output's agreement, with this in place of the body."""
        body.tidy()
        whole = assemble([*body.nodes, *self._head.nodes], self._whole.inputs, self._whole.outputs, body.provenance)
        return 1 - min(agreement(self._expected, comparable_outputs(whole, self._samples)).values(), default=1)
