"""`graphfix.lint`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

import onnx

from graphfix.config.options import Options
from graphfix.errors import GraphfixError
from graphfix.ir.files import ModelSource, load
from graphfix.ir.normalize import normalize
from graphfix.linting.diagnose import diagnose
from graphfix.linting.finding import Finding
from graphfix.linting.model_rules import all_rules
from graphfix.linting.selection import Selection
from graphfix.targets import get_target
from graphfix.targets.base import Target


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

    `target` replaces that of `options`.
    `select` and `ignore` take codes, their starts, or rule names. `suppress` maps those to node name patterns.
    """
    options = options or Options()
    options = replace(options, target=target or options.target)
    chosen = get_target(options)
    selection = Selection.of(all_rules(chosen), select, ignore, suppress or {})
    file = None if isinstance(source, onnx.ModelProto) else os.fspath(source)
    model = load(source)
    try:
        model = normalize(model, options.input_shapes)
        findings = diagnose(model, file, chosen, options)
    except GraphfixError as error:
        raise GraphfixError(f"{file}: {error}" if file else str(error)) from error
    return list(filter(selection.keeps, findings))
