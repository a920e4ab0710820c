"""Turns segments into the steps and values of a definition, and gives each value its memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.backends.cpu.operators import MAX_RANK
from graphfix.deploy.attention import FusedAttention
from graphfix.deploy.definition import CONSTANTS, NONE, PORT, VARYING, WORKSPACE, Code, Program, Step, Value
from graphfix.deploy.model_file import Arrays
from graphfix.deploy.operators import c_type, runtime_call
from graphfix.deploy.segments import CompiledSegments, Segment
from graphfix.deploy.workspace import pack
from graphfix.errors import GraphfixError
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, constant, static_shape

_BYTES = Code("GF_UINT8")


@dataclass(eq=False)
class _Buffer:
    """Written once a run. A reshape is another value in the same buffer."""

    size: int
    place: Code = WORKSPACE
    offset: int = 0


class Planner:
    """Takes the programs in running order."""

    def __init__(self, compiled: CompiledSegments, constants: Arrays) -> None:
        self._compiled, self._constants = compiled, constants
        self._values: list[tuple[_Buffer, Code, list[int]]] = []
        self._indices: dict[str, int] = {}
        self._uses: list[list[_Buffer]] = []
        self.port_bytes: list[int] = []
        self.kernels: dict[str, int] = {}
        """How many pointers each takes."""

    def value(self, tensor: Tensor) -> int:
        if (values := constant(tensor)) is not None:
            return self._add(self._stored(values), c_type(tensor), list(values.shape))
        if tensor.name and tensor.name not in self._indices:
            shape = static_shape(tensor)
            size = 0 if shape is None else math.prod(shape) * np.dtype(tensor.dtype).itemsize
            self._bind(tensor, _Buffer(size, VARYING if shape is None else WORKSPACE))
        return self._indices.get(tensor.name, NONE)

    def port(self, tensor: Tensor) -> int:
        """Its value, which is now in a buffer of the NPU."""
        buffer = self._values[self.value(tensor)][0]
        if buffer.place == CONSTANTS:
            raise GraphfixError("cannot deploy a build with an NPU stage whose input is a constant")
        if buffer.place != PORT:
            buffer.place, buffer.offset = PORT, len(self.port_bytes)
            self.port_bytes.append(buffer.size)
        return self.value(tensor)

    def port_index(self, tensor: Tensor) -> int:
        return self._values[self.port(tensor)][0].offset

    def need(self, tensors: Iterable[Tensor]) -> None:
        """These must be in memory at this point."""
        self._use(map(self.value, tensors))

    def program(self, name: str, segments: Sequence[Segment]) -> Program:
        steps = []
        for segment in segments:
            if isinstance(segment, FusedAttention):
                steps.append(self._attention_step(segment))
            else:
                steps += self._kernel_steps(segment) if isinstance(segment, Network) else [self._runtime_step(segment)]
        for step in steps:
            self._use(step.inputs + step.outputs)
        return Program(name, steps)

    def finish(self) -> tuple[list[Value], int]:
        """The values, and the size of the workspace."""
        offsets, size = pack({b: b.size for b, _, _ in self._values if b.place == WORKSPACE}, self._uses)
        return [Value(b.place, offsets.get(b, b.offset), kind, shape) for b, kind, shape in self._values], size

    def _use(self, values: Iterable[int]) -> None:
        self._uses.append([self._values[value][0] for value in values if value != NONE])

    def _stored(self, values: np.ndarray) -> _Buffer:
        return _Buffer(values.nbytes, CONSTANTS, self._constants.add(values))

    def _add(self, buffer: _Buffer, kind: Code, shape: list[int]) -> int:
        if len(shape) > MAX_RANK:
            raise GraphfixError(f"cannot deploy a tensor with {len(shape)} axes; the limit is {MAX_RANK}")
        self._values.append((buffer, kind, shape))
        return len(self._values) - 1

    def _bind(self, tensor: Tensor, buffer: _Buffer) -> None:
        self._indices[tensor.name] = self._add(buffer, c_type(tensor), list(static_shape(tensor) or ()))

    def _runtime_step(self, node: Node) -> Step:
        function, inputs, attributes = runtime_call(node)
        return Step(function, list(map(self.value, inputs)), list(map(self.value, node.outputs)), attributes)

    def _attention_step(self, fused: FusedAttention) -> Step:
        arrays, attributes = fused.constants()
        stored = [self._add(self._stored(each), _BYTES, [each.nbytes]) for each in arrays]
        inputs = [*map(self.value, fused.sources), *stored]
        return Step(Code("onnx::Attention"), inputs, [self.value(fused.result)], attributes)

    def _kernel_steps(self, part: Network) -> list[Step]:
        graph = self._compiled.objects.graphs[self._compiled.indices[id(part)]]
        values = list(map(self.value, part.inputs))
        for number, size in list(enumerate(graph.sizes))[len(values) :]:
            buffer = self._stored(graph.constants[number]) if number in graph.constants else _Buffer(size)
            values.append(self._add(buffer, _BYTES, [size]))
        for tensor, number in zip(part.outputs, graph.outputs, strict=True):
            self._bind(tensor, self._values[values[number]][0])
        self.kernels.update((call.kernel, len(call.inputs + call.outputs)) for call in graph.calls)
        return [
            Step(Code(f"run_{call.kernel}"), [values[n] for n in call.inputs], [values[n] for n in call.outputs])
            for call in graph.calls
        ]
