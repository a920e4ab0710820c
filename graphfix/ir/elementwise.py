"""Elementwise operators as NumPy functions, to tell what a small subgraph computes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphfix.ir.nodes import Node, Tensor, constant, kind

_erf = np.vectorize(math.erf, otypes=[np.float64])


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _elu(x: np.ndarray, alpha: float) -> np.ndarray:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


# Each takes the node's inputs in order, and its attributes by name.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Max": lambda *xs: np.max(np.broadcast_arrays(*xs), axis=0),
    "Min": lambda *xs: np.min(np.broadcast_arrays(*xs), axis=0),
    "Neg": np.negative,
    "Abs": np.abs,
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Tanh": np.tanh,
    "Erf": _erf,
    "Sigmoid": _sigmoid,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x > 0, x, alpha * x),
    "Clip": lambda x, low=None, high=None: np.clip(x, -np.inf if low is None else low, high),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Swish": lambda x, alpha=1.0: x * _sigmoid(alpha * x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Gelu": lambda x, approximate="none": 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    "Elu": lambda x, alpha=1.0: _elu(x, alpha),
    "Celu": lambda x, alpha=1.0: alpha * _elu(x / alpha, 1.0),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * _elu(x, alpha),
    "com.microsoft.QuickGelu": lambda x, alpha=1.702: x * _sigmoid(alpha * x),
    "com.microsoft.Gelu": lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    "com.microsoft.FastGelu": lambda x, bias=0.0: 0.5 * (x + bias) * (1 + _erf((x + bias) / math.sqrt(2))),
}
ELEMENTWISE = (*(name for name in _FUNCTIONS if "." not in name), "PRelu", "Sum", "Mean")
"""The standard operators that compute each element from those at the same place."""


def is_scalar_function(node: Node) -> bool:
    """Whether the node treats every element alike: elementwise, with only single-number constants."""
    values = (constant(tensor) for tensor in node.inputs)
    return kind(node) in _FUNCTIONS and all(value is None or value.size == 1 for value in values)


def evaluate(nodes: Sequence[Node], source: Tensor, values: np.ndarray) -> np.ndarray:
    """The last node's output when `source` holds `values`. The nodes read nothing else but constants."""
    known: dict[str, np.ndarray | None] = {"": None, source.name: values}
    with np.errstate(all="ignore"):
        for node in nodes:
            operands = [known[t.name] if constant(t) is None else t.values.item() for t in node.inputs]
            known[node.outputs[0].name] = _FUNCTIONS[kind(node)](*operands, **node.attrs)
    return np.asarray(known[nodes[-1].outputs[0].name])
