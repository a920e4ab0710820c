"""graphfix: compiler passes that put ONNX vision models on small NPUs.

The names below are the public interface. Each is imported on first use, so that start-up stays quick.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphfix import passes, testing
    from graphfix.api import run
    from graphfix.build_folder import Build, open_build
    from graphfix.build_folder.packed import load_weights
    from graphfix.data.preprocess import Preprocess
    from graphfix.errors import GraphfixError
    from graphfix.ir.builder import Builder
    from graphfix.ir.files import load, save
    from graphfix.ir.nodes import Node, Tensor
    from graphfix.ir.pattern import Match, op
    from graphfix.linting.check import lint
    from graphfix.linting.finding import Finding
    from graphfix.options import Options
    from graphfix.passes.base import Context, Fidelity, Pass, Rewrite
    from graphfix.pipeline import compile
    from graphfix.retraining import from_torch, to_torch
    from graphfix.targets import base_target
    from graphfix.targets.base import Rule, Target, Violation

__all__ = [
    "Build",
    "Builder",
    "Context",
    "Fidelity",
    "Finding",
    "GraphfixError",
    "Match",
    "Node",
    "Options",
    "Pass",
    "Preprocess",
    "Rewrite",
    "Rule",
    "Target",
    "Tensor",
    "Violation",
    "base_target",
    "compile",
    "from_torch",
    "lint",
    "load",
    "load_weights",
    "op",
    "open_build",
    "passes",
    "run",
    "save",
    "testing",
    "to_torch",
]

_HOMES = {
    "Build": "build_folder",
    "Builder": "ir.builder",
    "Context": "passes.base",
    "Fidelity": "passes.base",
    "Finding": "linting.finding",
    "GraphfixError": "errors",
    "Match": "ir.pattern",
    "Node": "ir.nodes",
    "Options": "options",
    "Pass": "passes.base",
    "Preprocess": "data.preprocess",
    "Rewrite": "passes.base",
    "Rule": "targets.base",
    "Target": "targets.base",
    "Tensor": "ir.nodes",
    "Violation": "targets.base",
    "base_target": "targets",
    "compile": "pipeline",
    "from_torch": "retraining",
    "lint": "linting.check",
    "load": "ir.files",
    "load_weights": "build_folder.packed",
    "op": "ir.pattern",
    "open_build": "build_folder",
    "run": "api",
    "save": "ir.files",
    "to_torch": "retraining",
}
_MODULES = ("passes", "testing")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"graphfix.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'graphfix' has no attribute {name!r}")
    return getattr(import_module(f"graphfix.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
