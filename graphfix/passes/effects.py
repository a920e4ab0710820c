"""Lets a pass measure the effect of errors on the whole model's outputs."""

from __future__ import annotations

from collections.abc import Iterable

from graphfix.fitting.effects import Effect, NoGradients, measure_effects
from graphfix.ir.nodes import Tensor
from graphfix.passes.base import Context


def effects_of(context: Context, tensors: Iterable[Tensor]) -> dict[str, Effect]:
    whole = context.network if context.whole is None else context.whole()
    ends = [tensor.name for tensor in context.network.outputs]
    try:
        return measure_effects(whole, ends, [tensor.name for tensor in tensors], context.samples)
    except NoGradients as error:
        context.declined[whole.provenance.origin(context.network.nodes[0])] = str(error)
        return {}
