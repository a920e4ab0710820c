"""Gets a stage past a fault of Arm's compiler that no rule knows: finds the layer by bisection, and writes it anew.

Every way of writing it gives the same integers.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ai_edge_litert import schema_py_generated as schema

from graphfix.backends.base import CompilerFault, StageError
from graphfix.backends.ethos_n.copies import copy, twin
from graphfix.backends.ethos_n.padding import padded_beforehand
from graphfix.backends.ethos_n.safe_forms import with_qparams_stated
from graphfix.backends.ethos_n.shapes import needs_a_stripe_too_many
from graphfix.backends.tflite.graph import Graph, Operator, Tensor
from graphfix.errors import GraphfixError

_MOST_LAYERS = 8
_WIDTH, _BRICK_ROWS, _BANDS = 2, 8, (2, 4, 16)
_Result = TypeVar("_Result")


def compiled_somehow(graph: Graph, compile_graph: Callable[[Graph], _Result]) -> tuple[_Result, dict[str, str]]:
    """The result, and how each layer that had to change was written, by the name of its result."""
    changes: dict[str, str] = {}
    while True:
        try:
            return compile_graph(graph), changes
        except CompilerFault as fault:
            if len(changes) == _MOST_LAYERS:
                raise
            culprit, found = None, None
            with suppress(GraphfixError):  # The first failure tells the user more than one of a part.
                culprit = _first_to_fail(graph, compile_graph)
                ways = _other_ways(graph, graph.producers[culprit]) if culprit.name not in changes else ()
                found = next((way for way in ways if not _fails(compile_graph, way[1], culprit)), None)
            if culprit is None or found is None:
                fault.tensor = fault.tensor or (culprit.name if culprit else None)
                raise
            changes[culprit.name], graph = found


def _first_to_fail(graph: Graph, compile_graph: Callable[[Graph], object]) -> Tensor:
    results = [operator.outputs[0] for operator in graph.operators if operator.code != "PAD"]
    return results[bisect_left(results, True, hi=len(results) - 1, key=partial(_fails, compile_graph, graph))]


def _fails(compile_graph: Callable[[Graph], object], graph: Graph, last: Tensor) -> bool:
    try:
        compile_graph(_up_to(graph, last))
    except StageError:
        return True
    return False


def _up_to(graph: Graph, last: Tensor) -> Graph:
    """What later operators read becomes an output, so that the compiler sees the same branches."""
    count = graph.operators.index(graph.producers[last]) + 1
    if count == len(graph.operators):
        return graph
    later = [operator for operator in graph.operators[count:] if operator.code != "PAD"]
    needed = {*graph.outputs, *map(graph.image_of, later), *(tensor for each in later for tensor in each.sources)}
    made = [tensor for operator in graph.operators[:count] if operator.code != "PAD" for tensor in operator.outputs]
    return with_qparams_stated(graph.part([tensor for tensor in made if tensor in needed]))


def _other_ways(graph: Graph, operator: Operator) -> Iterator[tuple[str, Graph]]:
    """The cheapest first. The fault may lie with what comes just before it."""
    # A build for driver 23.02 may have many of these, which only that driver is sure to take.
    padded = padded_beforehand(graph, lambda each: needs_a_stripe_too_many(graph.window(each)))
    if padded.operators != graph.operators:
        yield "with the padding of it and its like as passes of their own", padded
    operands = list(dict.fromkeys([graph.image_of(operator), *operator.sources[1:]]))
    yield "with a copy of its input", _with_detours(graph, operands, _copied)
    yield "with its input passed through DRAM", _with_detours(graph, operands, _through_dram)
    yield "with a copy of its result", _with_detours(graph, operator.outputs, _copied)
    yield "with its result passed through DRAM", _with_detours(graph, operator.outputs, _through_dram)
    if (padded := padded_beforehand(graph, lambda each: each is operator)).operators != graph.operators:
        yield "with its padding as a pass of its own", padded
    for count in _BANDS:  # Any layer can take from the SRAM that a cut needs.
        banded = [step for each in graph.operators for step in _in_bands(each, count)]
        if banded != graph.operators:
            yield f"with each cut of columns in {count} bands of rows", Graph(banded, graph.inputs, graph.outputs)
    makers = [graph.producers[tensor] for tensor in operands if tensor in graph.producers]
    earlier = list(dict.fromkeys([*operands, *map(graph.image_of, makers)]))
    yield (
        "with the layer before it by itself, between passes through DRAM",
        _with_detours(graph, earlier, _through_dram),
    )


def _with_detours(graph: Graph, tensors: list[Tensor], detour: Callable[[Tensor, Tensor], list[Operator]]) -> Graph:
    """All that read one of these tensors, the stage's outputs too, get it by way of the detour."""
    # A computed tensor stays the end of its detour, since the bisection and the ports know it.
    before = {tensor: twin(tensor, "before") for tensor in tensors if tensor not in graph.inputs}
    after = {tensor: twin(tensor, "again") for tensor in tensors if tensor in graph.inputs}
    operators = [each for tensor, result in after.items() for each in detour(tensor, result)]
    for operator in graph.operators:
        inputs, outputs = [after.get(t, t) for t in operator.inputs], [before.get(t, t) for t in operator.outputs]
        operators.append(replace(operator, inputs=inputs, outputs=outputs))
        operators += [each for t in operator.outputs if t in before for each in detour(before[t], t)]
    return Graph(operators, graph.inputs, graph.outputs)


def _in_bands(split: Operator, count: int) -> list[Operator]:
    """Driver 23.02 cuts columns off a map only if it fits the SRAM. Any other operator stays as it is."""
    source = split.sources[0]
    if split.code != "SPLIT_V" or split.axis != _WIDTH or source.shape[1] <= _BRICK_ROWS:
        return [split]
    rows = -(-source.shape[1] // (count * _BRICK_ROWS)) * _BRICK_ROWS
    heights = [min(rows, source.shape[1] - top) for top in range(0, source.shape[1], rows)]

    def bands(tensor: Tensor, role: str) -> list[Tensor]:
        return [replace(twin(tensor, f"{role}_{n}"), shape=(1, h, *tensor.shape[2:])) for n, h in enumerate(heights)]

    cut, copied, parts = bands(source, "cut"), bands(source, "band"), [bands(part, "band") for part in split.outputs]
    options = schema.SplitVOptionsT(numSplits=len(heights))
    steps = [Operator("SPLIT_V", [source, Tensor.indices(heights), Tensor.indices(1)], cut, options)]
    for before, band, *results in zip(cut, copied, *parts, strict=True):
        steps += [copy(before, band), replace(split, inputs=[band, *split.inputs[1:]], outputs=results)]
    joins = schema.ConcatenationOptionsT(axis=1)
    steps += [Operator("CONCATENATION", each, [part], joins) for each, part in zip(parts, split.outputs, strict=True)]
    return steps


def _copied(source: Tensor, result: Tensor) -> list[Operator]:
    return [copy(source, result)]


def _through_dram(source: Tensor, result: Tensor) -> list[Operator]:
    """A reshape ends a cascade. The copy keeps TVM from folding the two away."""
    _, height, width, channels = source.shape
    turned = replace(twin(source, "turned"), shape=(1, width, height, channels))
    copied = twin(turned, "copied")
    return [_reshape(source, turned), copy(turned, copied), _reshape(copied, result)]


def _reshape(source: Tensor, result: Tensor) -> Operator:
    options = schema.ReshapeOptionsT(newShape=list(result.shape))
    return Operator("RESHAPE", [source, Tensor.indices(result.shape)], [result], options)
