"""Lets a pass measure the effect of errors on the whole model's outputs."""

from collections.abc import Iterable, Sequence
from typing import Any

from graphfix.calibrate.effects import Effect, NoGradients, measure_effects
from graphfix.calibrate.sweep import Statistic
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor
from graphfix.passes.base import Context


def effects_in(
    whole: Network, context: Context, tensors: Iterable[Tensor], beside: Sequence[Statistic[Any]] = ()
) -> tuple[dict[str, Effect], dict[str, str]]:
    """And, for `context.declined`, why there are none."""
    ends = [tensor.name for tensor in context.network.outputs]
    try:
        return measure_effects(whole, ends, [tensor.name for tensor in tensors], context.samples, beside), {}
    except NoGradients as error:
        return {}, {whole.provenance.origin(context.network.nodes[0]): str(error)}
