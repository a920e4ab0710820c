"""graphfix: compiler passes that put ONNX vision models on small NPUs.

The names below are the public interface. Each is imported on first use, so that start-up stays quick.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphfix.build_folder import Build, open_build
    from graphfix.data.preprocess import Preprocess
    from graphfix.errors import GraphfixError
    from graphfix.options import Options
    from graphfix.pipeline import compile

__all__ = ["Build", "GraphfixError", "Options", "Preprocess", "compile", "open_build"]

_HOMES = {
    "Build": "build_folder",
    "GraphfixError": "errors",
    "Options": "options",
    "Preprocess": "data.preprocess",
    "compile": "pipeline",
    "open_build": "build_folder",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphfix' has no attribute {name!r}")
    return getattr(import_module(f"graphfix.{_HOMES[name]}"), name)
