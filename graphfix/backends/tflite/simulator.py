"""Simulates a TFLite stage on this machine's CPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from graphfix.errors import GraphfixError
from graphfix.ir.cores import core_count


class Simulator:
    def __init__(self, content: bytes, label: str) -> None:
        try:
            self._interpreter = Interpreter(model_content=content, num_threads=core_count())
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
