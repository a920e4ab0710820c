"""Finds out whether a graph treats each pixel of the NPU's outputs alone, by running it on formulas for numbers.

Each element of each tensor becomes one integer: a formula, and the pixel that it is evaluated at. Operators that move
data move those integers, whatever their spelling. Any other makes new formulas, if its operands share their pixel.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.special import expit

from graphfix.backends.cpu.operators import needs_runtime
from graphfix.ir.movement import move_all, only_moves
from graphfix.ir.network import upstream
from graphfix.ir.nodes import Node, Tensor, axis_of, constant, has_constant_parameters, kind, parameter

_PIXEL_BITS = 32
ANY_PIXEL = 2**_PIXEL_BITS - 1
"""That of a constant."""
_MOST_FORMULAS = 30_000

OPERATIONS: dict[str, tuple[Callable[..., np.ndarray], str]] = {
    "Add": (np.add, "{} + {}"),
    "Sub": (np.subtract, "{} - {}"),
    "Mul": (np.multiply, "{} * {}"),
    "Div": (np.divide, "{} / {}"),
    "Pow": (np.power, "std::pow({}, {})"),
    "Max": (np.maximum, "{0} > {1} ? {0} : {1}"),
    "Min": (np.minimum, "{0} < {1} ? {0} : {1}"),
    "Neg": (np.negative, "-({})"),
    "Abs": (np.abs, "std::abs({})"),
    "Exp": (np.exp, "std::exp({})"),
    "Log": (np.log, "std::log({})"),
    "Sqrt": (np.sqrt, "std::sqrt({})"),
    "Sin": (np.sin, "std::sin({})"),
    "Cos": (np.cos, "std::cos({})"),
    "Tanh": (np.tanh, "std::tanh({})"),
    "Sigmoid": (expit, "1 / (1 + std::exp(-({})))"),
}
"""In NumPy and in C++."""
_REDUCTIONS = {"ReduceSum": "Add", "ReduceMean": "Add", "ReduceMax": "Max", "ReduceMin": "Min"}


class NotByAnchor(Exception):
    """Its message completes "threshold first is off, because"."""


@dataclass(frozen=True)
class Formula:
    op: str
    """One of `OPERATIONS`, or "byte", "number" or "table"."""
    operands: tuple[int, ...] = ()
    """Earlier formulas. For a byte, its port and channel."""
    content: bytes = b""
    """The float32 of a number, or of a table's entry for each pixel."""


def split(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The formulas and the pixels."""
    return codes >> _PIXEL_BITS, codes & ANY_PIXEL


class Tracer:
    """A traced array is int64. A constant stays float32 until it meets one."""

    def __init__(self, ports: Sequence[Tensor]) -> None:
        self.formulas: list[Formula] = []
        self._ids: dict[Formula, int] = {}
        self._ports = {port.name: index for index, port in enumerate(ports)}
        self._arrays: dict[str, np.ndarray] = {}

    def trace(self, tensors: Sequence[Tensor]) -> list[np.ndarray]:
        for node in upstream(tensors, frozenset(self._arrays)):
            if needs_runtime(node):
                raise NotByAnchor(f"its {node.op} depends on the data")
            self._arrays.update(zip((tensor.name for tensor in node.outputs), self._run(node), strict=True))
        return [self._traced(self._array(tensor)) for tensor in tensors]

    def _id(self, formula: Formula) -> int:
        if formula not in self._ids:
            if len(self.formulas) == _MOST_FORMULAS:
                raise NotByAnchor("an anchor takes too many steps")
            self._ids[formula] = len(self.formulas)
            self.formulas.append(formula)
        return self._ids[formula]

    def _array(self, tensor: Tensor) -> np.ndarray:
        if (values := constant(tensor)) is not None:
            return values.astype(np.float32)
        if tensor.name not in self._arrays:
            if tensor.name not in self._ports:
                raise NotByAnchor("the head reads the model's input")
            *sides, channels = tensor.shape
            ids = np.array([self._id(Formula("byte", (self._ports[tensor.name], c))) for c in range(channels)])
            self._arrays[tensor.name] = ids << _PIXEL_BITS | np.arange(np.prod(sides)).reshape(*sides, 1)
        return self._arrays[tensor.name]

    def _traced(self, array: np.ndarray) -> np.ndarray:
        if array.dtype == np.int64:
            return array
        numbers, which = np.unique(array, return_inverse=True)
        ids = np.array([self._id(Formula("number", content=number.tobytes())) for number in numbers])
        return ids[which].reshape(array.shape) << _PIXEL_BITS | ANY_PIXEL

    def _run(self, node: Node) -> Sequence[np.ndarray]:
        if kind(node) == "Concat":
            return move_all(node, lambda tensor: self._traced(self._array(tensor)))
        if kind(node) == "Split" or only_moves(node):
            return move_all(node, self._array)
        if node.outputs[0].dtype != np.float32:
            raise NotByAnchor(f"its {node.op} gives {node.outputs[0].dtype}")
        return [self._compute(node, self._array(node.inputs[0])).reshape(node.outputs[0].shape)]

    def _compute(self, node: Node, first: np.ndarray) -> np.ndarray:
        op = kind(node)
        if op in ("Cast", "Identity"):
            return first
        if op in OPERATIONS:
            operands = list(map(self._array, node.inputs))
            return self._fold(op, operands) if op in ("Max", "Min") else self._apply(op, *operands)
        if op == "Relu":
            return self._apply("Max", first, np.float32(0))
        if op == "Softmax":
            parts = np.split(first, first.shape[axis := axis_of(node, -1)], axis)
            powers = self._apply("Exp", self._apply("Sub", first, self._fold("Max", parts)))
            return self._apply("Div", powers, self._fold("Add", np.split(powers, len(parts), axis)))
        if has_constant_parameters(node):
            return self._with_parameters(node, first)
        raise NotByAnchor(f"it has a {node.op} of several tensors")

    def _with_parameters(self, node: Node, first: np.ndarray) -> np.ndarray:
        op, second, third = kind(node), parameter(node, 1), parameter(node, 2)
        if op == "Clip":
            raised = first if second is None else self._apply("Max", first, second)
            return raised if third is None else self._apply("Min", raised, third)
        if op in _REDUCTIONS and (axes := node.attrs.get("axes", second)) is not None and len(axes) == 1:
            result = self._fold(_REDUCTIONS[op], np.split(first, first.shape[axes[0]], axes[0]))
            return self._apply("Div", result, np.float32(first.shape[axes[0]])) if op == "ReduceMean" else result
        if op == "MatMul" and second is not None and second.ndim <= 2:
            return self._weighted(first, second.reshape(len(second), -1))
        if op == "Conv" and second is not None and _is_pointwise(node, second):
            result = self._weighted(np.moveaxis(first, 1, -1), second.reshape(len(second), -1).T)
            return np.moveaxis(result if third is None else self._apply("Add", result, third), -1, 1)
        raise NotByAnchor(f"it has a {node.op}")

    def _weighted(self, array: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if weights.size > _MOST_FORMULAS // 30:
            raise NotByAnchor("an anchor takes too many steps")
        return self._fold(
            "Add", [self._apply("Mul", array[..., index, None], row) for index, row in enumerate(weights)]
        )

    def _fold(self, op: str, arrays: Sequence[np.ndarray]) -> np.ndarray:
        return reduce(lambda left, right: self._apply(op, left, right), arrays)

    def _apply(self, op: str, *given: np.ndarray | np.float32) -> np.ndarray:
        """A constant operand becomes a number for each formula, or a table if it differs from pixel to pixel."""
        operands = np.broadcast_arrays(*given)
        traced = [split(operand.ravel()) for operand in operands if operand.dtype == np.int64]
        if not traced:
            return OPERATIONS[op][0](*operands)
        pixels = np.minimum(traced[0][1], traced[-1][1])
        if any(((own != pixels) & (own != ANY_PIXEL)).any() for _, own in traced):
            raise NotByAnchor("it mixes the values of several anchors")
        keys = traced[0][0] * _MOST_FORMULAS + traced[-1][0]
        order, result = np.argsort(keys, kind="stable"), np.empty_like(keys)
        flat = [operand.ravel() for operand in operands]
        for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            ids = [self._operand(operand[members], pixels[members]) for operand in flat]
            result[members] = self._id(Formula(op, tuple(ids)))
        return (result << _PIXEL_BITS | pixels).reshape(operands[0].shape)

    def _operand(self, values: np.ndarray, pixels: np.ndarray) -> int:
        if values.dtype == np.int64:
            return int(split(values[0])[0])
        if (values == values[0]).all():
            return self._id(Formula("number", content=np.float32(values[0]).tobytes()))
        if pixels.max() != ANY_PIXEL:
            table = np.zeros(pixels.max() + 1, np.float32)
            table[pixels] = values
            if (table[pixels] == values).all():
                return self._id(Formula("table", content=table.tobytes()))
        raise NotByAnchor("it weighs one value in several ways")


def _is_pointwise(node: Node, weights: np.ndarray) -> bool:
    is_plain = node.attrs.get("group", 1) == 1 and not any(node.attrs.get("pads", ()))
    return is_plain and set(weights.shape[2:]) == {1} and set(node.attrs.get("strides", [1])) == {1}
