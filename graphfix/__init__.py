"""graphfix: compiler passes that put ONNX vision models on small NPUs.

The names below are the public interface. Each is imported on first use, so that start-up stays quick.
"""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# onnxruntime writes a device id and queues an event for Microsoft as it is imported, so no later call can stop it.
# Child processes inherit this.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from graphfix import passes, testing
    from graphfix.artifact import Build, open_build
    from graphfix.artifact.packed import load_weights
    from graphfix.backends.base import Backend, Compilation, Toolchain
    from graphfix.backends.tflite.backend import TfliteBackend
    from graphfix.config.options import Options
    from graphfix.config.plan import Plan
    from graphfix.data.preprocess import Preprocess
    from graphfix.driver.lint import lint
    from graphfix.driver.pipeline import compile
    from graphfix.driver.retraining import from_torch, to_torch
    from graphfix.driver.rewriting import run
    from graphfix.errors import GraphfixError, TooMuchLost
    from graphfix.evaluate.options import EvalOptions
    from graphfix.ir.builder import Builder
    from graphfix.ir.files import load, save
    from graphfix.ir.network import Network
    from graphfix.ir.nodes import Node, Tensor
    from graphfix.ir.pattern import Declined, Match, op
    from graphfix.linting.finding import Finding
    from graphfix.passes.base import Context, Fidelity, Pass, Rewrite
    from graphfix.report.model import Report
    from graphfix.targets import base_target
    from graphfix.targets.base import Cost, Rule, Target, Violation

__all__ = [
    "Backend",
    "Build",
    "Builder",
    "Compilation",
    "Context",
    "Cost",
    "Declined",
    "EvalOptions",
    "Fidelity",
    "Finding",
    "GraphfixError",
    "Match",
    "Network",
    "Node",
    "Options",
    "Pass",
    "Plan",
    "Preprocess",
    "Report",
    "Rewrite",
    "Rule",
    "Target",
    "Tensor",
    "TfliteBackend",
    "TooMuchLost",
    "Toolchain",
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
    "Backend": "backends.base",
    "Build": "artifact",
    "Builder": "ir.builder",
    "Compilation": "backends.base",
    "Context": "passes.base",
    "Cost": "targets.base",
    "Declined": "ir.pattern",
    "EvalOptions": "evaluate.options",
    "Fidelity": "passes.base",
    "Finding": "linting.finding",
    "GraphfixError": "errors",
    "Match": "ir.pattern",
    "Network": "ir.network",
    "Node": "ir.nodes",
    "Options": "config.options",
    "Pass": "passes.base",
    "Plan": "config.plan",
    "Preprocess": "data.preprocess",
    "Report": "report.model",
    "Rewrite": "passes.base",
    "Rule": "targets.base",
    "Target": "targets.base",
    "Tensor": "ir.nodes",
    "TfliteBackend": "backends.tflite.backend",
    "TooMuchLost": "errors",
    "Toolchain": "backends.base",
    "Violation": "targets.base",
    "base_target": "targets",
    "compile": "driver.pipeline",
    "from_torch": "driver.retraining",
    "lint": "driver.lint",
    "load": "ir.files",
    "load_weights": "artifact.packed",
    "op": "ir.pattern",
    "open_build": "artifact",
    "run": "driver.rewriting",
    "save": "ir.files",
    "to_torch": "driver.retraining",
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
