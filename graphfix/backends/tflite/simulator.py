"""Simulates a TFLite stage on this machine's CPU."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from graphfix.errors import GraphfixError


class Simulator:
    def __init__(self, content: bytes, label: str) -> None:
        try:
            with _native_log_silenced():
                self._interpreter = Interpreter(model_content=content, num_threads=min(os.cpu_count() or 1, 4))
                self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise GraphfixError(f"LiteRT cannot load {label}: {error}") from error
        self._inputs = [detail["index"] for detail in self._interpreter.get_input_details()]
        self._outputs = [detail["index"] for detail in self._interpreter.get_output_details()]

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """int8 NHWC arrays in and out, in the file's order."""
        for index, values in zip(self._inputs, inputs, strict=True):
            self._interpreter.set_tensor(index, np.ascontiguousarray(values))
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs]


@contextmanager
def _native_log_silenced() -> Iterator[None]:
    """LiteRT announces its delegate on standard error, and has no switch for that."""
    sys.stderr.flush()
    saved, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(null)
