"""Folds constant arithmetic with onnxsim, without its slow imports and its chatter."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import onnx

_STANDARD_ERROR = 2


def fold_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    with _hiding("torch", "sympy"):  # onnxsim takes seconds to import them, for features that folding never uses.
        import onnxsim
    with _silence():  # It warns of each node that it puts off to its next round.
        # Its fusions would merge Concats, absorb Pads and hide attention, all of which the passes must see.
        folded, _ = onnxsim.simplify(model, perform_optimization=False)
    return folded


@contextmanager
def _hiding(*packages: str) -> Iterator[None]:
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@contextmanager
def _silence() -> Iterator[None]:
    """At the file descriptor, since C++ writes there."""
    saved, nowhere = os.dup(_STANDARD_ERROR), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, _STANDARD_ERROR)
        yield
    finally:
        os.dup2(saved, _STANDARD_ERROR)
        os.close(saved)
        os.close(nowhere)
