"""Simulates a stage with the arithmetic of Arm's product kernel in place of TFLite's MUL."""

from graphfix.backends.ethos_n.products import npu_product
from graphfix.backends.tflite.graph import Graph
from graphfix.backends.tflite.simulator import Simulator


class WithNpuProducts:
    """Has the `run` of a `Simulator`. What lies between the products still runs in LiteRT."""

    def __init__(self, graph):
        self._graph, self._steps, waiting = graph, [], []
        for operator in [*graph.operators, None]:
            if operator is not None and operator.code != "MUL":
                waiting.append(operator)
                continue
            if waiting:
                made = [tensor for each in waiting for tensor in each.outputs]
                inputs = list(dict.fromkeys(t for each in waiting for t in each.sources if t not in made))
                kept = [t for t in made if t in graph.outputs or any(r not in waiting for r in graph.readers[t])]
                self._steps.append((inputs, kept, Simulator(Graph(waiting, inputs, kept).to_bytes(), "a part").run))
            if operator is not None:
                self._steps.append((operator.inputs, operator.outputs, lambda x, mul=operator: [npu_product(mul, *x)]))
            waiting = []

    def run(self, inputs):
        values = dict(zip(self._graph.inputs, inputs, strict=True))
        for sources, results, run in self._steps:
            values.update(zip(results, run([values[tensor] for tensor in sources]), strict=True))
        return [values[tensor] for tensor in self._graph.outputs]
