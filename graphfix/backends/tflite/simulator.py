"""Simulates a TFLite stage on this machine's CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from graphfix.backends.tflite.file import TfliteFile
from graphfix.backends.tflite.graph import Graph, Operator
from graphfix.errors import GraphfixError
from graphfix.ir.cores import core_count


class Arithmetic:
    """LiteRT's, unless a subclass has an accelerator's own."""

    def __call__(self, graph: Graph, label: str) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
        """A stage as a function of its int8 NHWC inputs. `label` names it in errors."""
        return Simulator(graph.to_bytes(), label).run

    def division_shift(self, operator: Operator) -> int | None:
        """If this is an average that divides by a multiplier and a shift, that shift."""
        return None


in_litert = Arithmetic()


class Simulator:
    def __init__(self, content: bytes, label: str) -> None:
        self._interpreter = _interpreter(content, label)
        self._inputs = [detail["index"] for detail in self._interpreter.get_input_details()]
        self._outputs = [detail["index"] for detail in self._interpreter.get_output_details()]

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """int8 NHWC arrays in and out, in the file's order."""
        for index, values in zip(self._inputs, inputs, strict=True):
            self._interpreter.set_tensor(index, np.ascontiguousarray(values))
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs]


def simulators(graphs: Sequence[Graph], label: str) -> list[Callable[[Sequence[np.ndarray]], list[np.ndarray]]]:
    """A function that runs each. They share one interpreter, and so its threads."""
    if not graphs:
        return []
    file = TfliteFile()
    for graph in graphs:
        graph.add_to(file)
    interpreter = _interpreter(file.finish(with_signatures=True), label)
    return [partial(_run, interpreter.get_signature_runner(str(number))) for number in range(len(graphs))]


def _run(signature: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    results = signature(**{f"input_{number}": values for number, values in enumerate(inputs)})
    return [results[f"output_{number}"] for number in range(len(results))]


def _interpreter(content: bytes, label: str) -> Any:
    try:
        interpreter = Interpreter(model_content=content, num_threads=core_count())
        interpreter.allocate_tensors()
    except (ValueError, RuntimeError) as error:
        raise GraphfixError(f"LiteRT cannot load {label}: {error}") from error
    return interpreter
