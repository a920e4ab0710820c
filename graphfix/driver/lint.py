"""`graphfix.lint`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import onnx

from graphfix.backends.board import BoardBackend
from graphfix.config.options import Options, ResolvedOptions, flag
from graphfix.config.toolchain import PRODUCT
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.ir.files import ModelSource
from graphfix.linting import stages
from graphfix.linting.diagnose import Switches, diagnose, training_findings
from graphfix.linting.finding import Finding
from graphfix.linting.model_rules import all_rules
from graphfix.linting.selection import Selection
from graphfix.passes import AttentionToConv, SiluToLeakyRelu, SpreadGates, StaticGates, StaticNorms
from graphfix.targets import get_target, resolve
from graphfix.targets.base import Target

# The options that keep a layer exact on the CPU: the value that does so, the one that mends it, and with which pass.
_OPTIONAL_PASSES = (
    ("gates", "cpu", "static", StaticGates.name),
    ("norms", "cpu", "static", StaticNorms.name),
    ("attention", "cpu", "conv", AttentionToConv.name),
    ("attention", "pooled", "conv", AttentionToConv.name),
    ("silu", "keep", "fit", SiluToLeakyRelu.name),
)


def lint(
    source: ModelSource,
    options: Options | None = None,
    *,
    target: str | Target | None = None,
    select: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    suppress: Mapping[str, str | Iterable[str]] | None = None,
) -> list[Finding]:
    """What would keep parts of a model off the NPU, in the order of its nodes. Needs no data and runs no model.

    In an Ethos-N build's .tflite file, it finds the forms that Arm's compilers get wrong.
    `target` replaces that of `options`.
    `select` and `ignore` take codes, their starts, or rule names. `suppress` maps those to node name patterns.
    """
    options = options or Options()
    options = resolve(replace(options, target=target or options.target))
    chosen = get_target(options)
    selection = Selection.of(all_rules(chosen), select, ignore, suppress or {})
    file = None if isinstance(source, onnx.ModelProto) else os.fspath(source)
    if file and file.lower().endswith(stages.SUFFIX):
        if not isinstance(chosen.backend, BoardBackend):
            raise GraphfixError(f"{file}: lint takes a build's {stages.SUFFIX} file only for an Ethos-N")
        return list(filter(selection.keeps, stages.stage_findings(file, chosen.backend)))
    model = Source(source, options)
    try:
        findings = training_findings(model.model, file) or diagnose(
            model.normalized, file, chosen, options.cut, _switches(options)
        )
    except GraphfixError as error:
        raise GraphfixError(f"{file}: {error}" if file else str(error)) from error
    return list(filter(selection.keeps, findings))


def _switches(options: ResolvedOptions) -> Switches:
    flags: dict[str, str] = {}
    values: dict[str, Any] = {}
    for option, off, on, pass_name in _OPTIONAL_PASSES:
        if getattr(options, option) == off:
            flags[pass_name], values[option] = f"{flag(option)} {on}", on
    if options.gates == "cpu" and PRODUCT in options.profile.forms:
        flags[SpreadGates.name], values["gates"] = "--gates npu", "npu"
    return Switches(flags, lambda: get_target(replace(options, **values)))
