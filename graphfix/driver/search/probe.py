"""Measures how much one change to a network harms its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import onnx

from graphfix.config.options import Options
from graphfix.data.inputs import Feeds
from graphfix.driver.verification import comparable_outputs
from graphfix.evaluate.agreement import agreement
from graphfix.ir.convert import from_onnx
from graphfix.ir.network import Network, assemble
from graphfix.partition.head import split_at_head
from graphfix.partition.rewriting import rewrite
from graphfix.passes.base import Pass
from graphfix.targets.base import Target

SAMPLES = 10


class Probe:
    """`body` is the network as the target's passes leave it, up to the first of kind `before`."""

    def __init__(
        self, model: onnx.ModelProto, target: Target, options: Options, samples: Sequence[Feeds], before: type[Pass]
    ) -> None:
        count = next((at for at, step in enumerate(target.passes) if isinstance(step, before)), 0)
        rewritten = rewrite(from_onnx(model), replace(target, passes=target.passes[:count]), options.cut, samples)
        self._whole, self._samples = rewritten.network, list(samples[-SAMPLES:])
        self.body, self._head = split_at_head(self._whole, rewritten.head)
        self._expected = comparable_outputs(self._whole, self._samples)

    def error(self, body: Network) -> float:
        """1 less the worst output's agreement, with this in place of the body."""
        body.tidy()
        whole = assemble([*body.nodes, *self._head.nodes], self._whole.inputs, self._whole.outputs, body.provenance)
        return 1 - min(agreement(self._expected, comparable_outputs(whole, self._samples)).values(), default=1)
