"""Switches off the methods that came after commit 059acab.

A recovery checkpoint of version 1 holds only weights, so its network must be made again as that commit made it. A
change that alters a network's layers or scales needs its switch here.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from graphfix.backends.ethos_n import TVM_FORMS
from graphfix.backends.tflite.backend import TfliteBackend
from graphfix.backends.vela import VelaBackend
from graphfix.config.options import Options
from graphfix.config.toolchain import ToolchainProfile
from graphfix.passes import AttentionToConv, EqualizeChannels, FoldResidual, SiluToLeakyRelu
from graphfix.passes.base import Context, Pass
from graphfix.passes.optimize.fold_stem import FoldStemIfFaster
from graphfix.targets import base_target
from graphfix.targets.base import Target
from graphfix.targets.ethos_n.cost import Overheads, estimate
from graphfix.targets.first_release.equalize_channels import FirstEqualization


def as_first_released(target: Target) -> Target:
    limits = base_target("ethos-n78", Options(toolchain=ToolchainProfile("tvmc", "23.02")))

    def as_then(steps: Sequence[Pass]) -> list[Pass]:
        return [
            _WithLimits(_earlier_form(step), limits, timed)
            for step in steps
            if not isinstance(step, FoldStemIfFaster | FoldResidual)
        ]

    backend = target.backend
    if isinstance(backend, TfliteBackend):
        backend = replace(backend, by_effect=False)
    if isinstance(backend, VelaBackend):  # It shared TVM's workarounds.
        backend = replace(backend, forms=replace(TVM_FORMS, deconvs_by_channel=backend.forms.deconvs_by_channel))
    timed = target
    if isinstance(target.cost_model, partial) and target.cost_model.func is estimate:  # Separable layers go by it.
        overheads = Overheads(for_work=0, for_dram=0, for_any_pass=1600, deconv_factor=3)
        timed = replace(target, cost_model=partial(target.cost_model, overheads=overheads))
    return replace(target, prepare=as_then(target.prepare), passes=as_then(target.passes), backend=backend, clock=None)


def _earlier_form(step: Pass) -> Pass:
    if type(step) is AttentionToConv:
        return _AlwaysByObjects(step.mode, step.sites)
    if type(step) is SiluToLeakyRelu:
        return _FitAlone(step.mode, step.sites)
    return FirstEqualization() if type(step) is EqualizeChannels else step


class _FitAlone(SiluToLeakyRelu):
    _by_effect = False


class _AlwaysByObjects(AttentionToConv):
    _least_predictable = -math.inf


class _WithLimits(Pass):
    """Passes then had the default Ethos-N78's limits built in, whatever the target."""

    def __init__(self, step: Pass, limits: Target, timed: Target) -> None:
        self._step, self._limits, self._timed = step, limits, timed
        vars(self).update(name=step.name, fidelity=step.fidelity)

    def apply(self, context: Context) -> None:
        context.broken_rules, context.cost = self._limits.broken_rules, self._timed.cost
        self._step.apply(context)
