"""Switches off the methods that came after commit 059acab.

A recovery checkpoint of version 1 holds only weights, so its network must be made again as that commit made it. A
change that alters a network's layers or scales needs its switch here.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial

from graphfix import passes
from graphfix.backends.ethos_n import TVM_FORMS
from graphfix.backends.tflite.backend import TfliteBackend
from graphfix.backends.vela import VelaBackend
from graphfix.config.options import Options
from graphfix.config.toolchain import ToolchainProfile
from graphfix.ir.nodes import Node
from graphfix.ir.resizes import sampling
from graphfix.passes.base import Context, Pass
from graphfix.passes.optimize.fold_stem import FoldStemIfFaster
from graphfix.targets import base_target
from graphfix.targets.base import Rule, Target, Violation
from graphfix.targets.ethos_n.cost import Overheads, estimate
from graphfix.targets.first_release.equalize_channels import FirstEqualization

_LATER_PASSES = (
    *(FoldStemIfFaster, passes.FoldResidual, passes.LiftToImages, passes.UnrollBatch, passes.SpellOut),
    *(passes.LowerConstants, passes.LowerLinear, passes.LowerMovement),
)
_LATER_RULES = ("EN206", "EN207", "EN208", "EN307", "EN404")
_LATER_METHODS: dict[type, dict[str, object]] = {
    passes.AttentionToConv: {"_least_predictable": -math.inf, "with_mean": False, "_most_samples": 200},
    passes.SiluToLeakyRelu: {"_by_effect": False},
    passes.DenseToConv: {"_knows_layouts": False},
    passes.LowerConv: {"_shares_shifts": False},
    passes.LowerDeconv: {"_interleaves": False},
    passes.UnalignCorners: {"_spares_inputs": False},
}
"""The class variables that switch them off."""


def as_first_released(target: Target) -> Target:
    limits = base_target("ethos-n78", Options(toolchain=ToolchainProfile("tvmc", "23.02")))
    limits = replace(limits, rules=[rule for rule in limits.rules if rule.code not in _LATER_RULES])

    def as_then(steps: Sequence[Pass]) -> list[Pass]:
        return [_WithLimits(_earlier_form(step), limits, timed) for step in steps if not _is_later(step)]

    backend = target.backend
    if isinstance(backend, TfliteBackend):
        backend = replace(backend, by_effect=False)
    if isinstance(backend, VelaBackend):  # It shared TVM's workarounds.
        backend = replace(backend, forms=replace(TVM_FORMS, deconvs_by_channel=backend.forms.deconvs_by_channel))
    timed = target
    if isinstance(target.cost_model, partial) and target.cost_model.func is estimate:  # Separable layers go by it.
        overheads = Overheads(for_work=0, for_dram=0, for_any_pass=1600, deconv_factor=3)
        timed = replace(target, cost_model=partial(target.cost_model, overheads=overheads))
    prepare, rules = list(target.prepare), [_as_it_was(rule) for rule in target.rules if rule.code not in _LATER_RULES]
    if target.name == "jetson-tx2":
        prepare = [each for s in prepare for each in ([passes.UnalignCorners()] * (s.name == "lower-resize") + [s])]
    earlier = replace(target, prepare=as_then(prepare), passes=as_then(target.passes), rules=rules, backend=backend)
    return replace(earlier, clock=None, keeps_tail_exact=False)


def _is_later(step: Pass) -> bool:
    return isinstance(step, _LATER_PASSES) or (isinstance(step, passes.PadConcatChannels) and step.only_where_refused)


def _as_it_was(rule: Rule) -> Rule:
    def one_image(node: Node) -> Violation | None:
        return rule.check(node) or (Violation("a batch", "one image") if node.outputs[0].shape[0] > 1 else None)

    def asymmetric(node: Node) -> Violation | None:
        return rule.check(node) or (
            None if sampling(node) == "asymmetric" else Violation("its coordinates", "asymmetric")
        )

    return replace(rule, check={"EN102": one_image, "EU102": one_image, "TR302": asymmetric}.get(rule.code, rule.check))


def _earlier_form(step: Pass) -> Pass:
    if type(step) is passes.EqualizeChannels:
        return FirstEqualization()
    step = copy(step)
    vars(step).update(_LATER_METHODS.get(type(step), {}))
    return step


class _WithLimits(Pass):
    """Passes then had the default Ethos-N78's limits built in, whatever the target."""

    def __init__(self, step: Pass, limits: Target, timed: Target) -> None:
        self._step, self._limits, self._timed = step, limits, timed
        vars(self).update(name=step.name, fidelity=step.fidelity)

    def apply(self, context: Context) -> None:
        context.broken_rules, context.cost = self._limits.broken_rules, self._timed.cost
        self._step.apply(context)
