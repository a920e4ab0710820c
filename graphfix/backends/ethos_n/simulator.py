"""Simulates a stage with the NPU's arithmetic: the layer engine's kernels in NumPy, and the rest in LiteRT.

How the MAC engine rounds is not documented, so it is taken to round to the nearest, as LiteRT does.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphfix.backends.ethos_n import kernels
from graphfix.backends.tflite.graph import Graph, Operator, Tensor
from graphfix.backends.tflite.simulator import Arithmetic, simulators

_BYTES = np.arange(256, dtype=np.uint8).view(np.int8)
_Run = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


def has_own_kernel(operator: Operator) -> bool:
    """Whether the NPU's result can differ from TFLite's."""
    if operator.code == "ADD":
        return not operator.moves_zero_point and any(t.params != operator.outputs[0].params for t in operator.inputs)
    return operator.code in kernels.ELEMENTWISE or operator.code in kernels.AVERAGES


@dataclass(frozen=True)
class NpuArithmetic(Arithmetic):
    clamps_sigmoids: bool = False
    """As stack 23.02 does with an input beyond the kernel's reach. Only earlier builds have one."""

    def __call__(self, graph: Graph, label: str = "the stage") -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
        return _Simulator(graph, label, self.clamps_sigmoids).run

    def division_shift(self, operator: Operator) -> int | None:
        return kernels.division_shift(operator) if operator.code in kernels.AVERAGES else None


class _Simulator:
    def __init__(self, graph: Graph, label: str, clamps_sigmoids: bool) -> None:
        self._graph, depths = graph, dict.fromkeys(graph.inputs, 0)
        rounds: dict[int, list[Operator]] = defaultdict(list)
        """The even ones are LiteRT's."""
        for operator in graph.operators:
            depth = max(depths[tensor] for tensor in operator.sources)
            depth += depth % 2 != has_own_kernel(operator)
            rounds[depth].append(operator)
            depths.update(dict.fromkeys(operator.outputs, depth))
        parts = {depth: _part(graph, rounds[depth]) for depth in rounds if depth % 2 == 0}
        runs = dict(zip(parts, simulators(list(parts.values()), label), strict=True))
        self._steps: list[tuple[list[Tensor], list[Tensor], _Run]] = []
        for depth in sorted(rounds):
            if depth in parts:
                self._steps.append((parts[depth].inputs, parts[depth].outputs, runs[depth]))
            else:
                for each in rounds[depth]:
                    operands = each.inputs if each.code in kernels.ELEMENTWISE else each.sources
                    self._steps.append((operands, each.outputs, _kernel(each, clamps_sigmoids)))
        self._last_uses = {tensor: index for index, (sources, _, _) in enumerate(self._steps) for tensor in sources}

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """int8 NHWC arrays in and out, in the stage's order."""
        values = dict(zip(self._graph.inputs, map(np.ascontiguousarray, inputs), strict=True))
        for index, (sources, results, run) in enumerate(self._steps):
            values.update(zip(results, run([values.get(tensor, tensor.values) for tensor in sources]), strict=True))
            for tensor in sources:
                if self._last_uses[tensor] == index and tensor not in self._graph.outputs:
                    values.pop(tensor, None)
        return [values[tensor] for tensor in self._graph.outputs]


def _part(graph: Graph, operators: list[Operator]) -> Graph:
    own, made = set(operators), dict.fromkeys(tensor for each in operators for tensor in each.outputs)
    inputs = dict.fromkeys(tensor for each in operators for tensor in each.sources if tensor not in made)
    outputs = [tensor for tensor in made if tensor in graph.outputs or not own.issuperset(graph.readers[tensor])]
    return Graph(operators, list(inputs), outputs)


def _kernel(operator: Operator, clamps_sigmoids: bool) -> _Run:
    if operator.code in kernels.AVERAGES:
        return lambda inputs: [kernels.average(operator, inputs[0])]
    values = _BYTES
    if clamps_sigmoids and kernels.ELEMENTWISE[operator.code] is kernels.sigmoid:
        reach = int((kernels.SIGMOID_REACH - 1) / kernels.rescale_factors(operator)[0])
        zero = operator.inputs[0].zero_point
        values = values.astype(np.int64).clip(zero - reach, zero + reach)
    table = kernels.results(operator, *np.meshgrid(*[values] * len(operator.inputs), indexing="ij", sparse=True))
    return partial(_look_up, table)


def _look_up(table: np.ndarray, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    if table.ndim == 1:  # Twice as fast as NumPy's indexing.
        return [np.frombuffer(bytearray(inputs[0].data).translate(table.data), np.int8).reshape(inputs[0].shape)]
    left, right = (values.view(np.uint8) for values in inputs)
    return [table.take(np.left_shift(left, 8, dtype=np.uint16) | right)]
