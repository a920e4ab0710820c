"""Sees a tensor as a moved and scaled copy of an earlier one, however that is spelt."""

import math
from dataclasses import dataclass

import numpy as np

from graphfix.ir.movement import move_all, only_moves
from graphfix.ir.nodes import Node, Tensor, constant, kind, producer, static_shape, variables

_MOST_ELEMENTS = 2**25
"""Tracing more takes too much memory."""


@dataclass(frozen=True)
class View:
    """A tensor as `scale * root.ravel()[places] + offset`."""

    root: Tensor
    places: np.ndarray
    scale: float
    offset: np.ndarray
    """One number, or one for each place."""


def view_of(tensor: Tensor, *, may_quantize: bool = False, has_one_offset: bool = False) -> View | None:
    """Back through moves, constant terms and plain factors, as far as they go."""
    chain: list[tuple[Node, Tensor]] = []
    while (node := producer(tensor)) and len(variables(node)) == 1 and _is_affine(node, may_quantize):
        if has_one_offset and not only_moves(node) and kind(node) != "Cast" and _factor_and_term(node)[1].size > 1:
            break
        may_quantize &= only_moves(node)
        chain.append((node, tensor))
        tensor = variables(node)[0]
    if (
        (shape := static_shape(tensor)) is None
        or not 0 < math.prod(shape) <= _MOST_ELEMENTS
        or constant(tensor) is not None
    ):
        return None
    places, scale, offset = np.arange(math.prod(shape), dtype=np.int32).reshape(shape), 1.0, np.zeros(())
    for node, made in reversed(chain):
        if only_moves(node):
            index = [each.name for each in node.outputs].index(made.name)
            offset = _moved(node, index, offset) if offset.ndim else offset
            places = _moved(node, index, places)
        elif kind(node) != "Cast":
            factor, term = _factor_and_term(node)
            scale, offset = factor * scale, factor * offset + (term.reshape(()) if term.size == 1 else term)
            places = np.broadcast_to(places, made.shape)
            offset = np.broadcast_to(offset, made.shape) if offset.ndim else offset
    is_usable = scale and math.isfinite(scale) and (offset < math.inf).all()
    return View(tensor, places, scale, np.asarray(offset)) if is_usable else None


def _moved(node: Node, output: int, values: np.ndarray) -> np.ndarray:
    return move_all(node, lambda _: values)[output]


def _is_affine(node: Node, may_quantize: bool) -> bool:
    if only_moves(node):
        return True
    if any(static_shape(each) is None for each in node.outputs):
        return False
    others = [values for each in node.inputs if (values := constant(each)) is not None]
    are_plain, comes_first = all(each.size == 1 for each in others), constant(node.inputs[0]) is None
    if kind(node) == "QuantizeLinear":
        return may_quantize and are_plain and len(others) == 2
    forms = {"Cast": node.inputs[0].dtype == np.int8, "Add": True, "Sub": comes_first, "Mul": are_plain}
    is_known = forms.get(kind(node), kind(node) == "Div" and comes_first and are_plain and bool(others[0].all()))
    return bool(is_known and node.outputs[0].dtype == np.float32 and len(others) == len(node.inputs) - 1)


def _factor_and_term(node: Node) -> tuple[float, np.ndarray]:
    first, *rest = (values.astype(np.float64) for each in node.inputs if (values := constant(each)) is not None)
    if node.op in ("Add", "Sub"):
        return 1.0, first if node.op == "Add" else -first
    return first.item() if node.op == "Mul" else 1 / first.item(), rest[0] if rest else np.zeros(())
