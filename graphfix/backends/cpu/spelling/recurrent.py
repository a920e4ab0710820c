"""RNN, GRU and LSTM, step by step. The steps are alike, so they share their kernels."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Node, Tensor, constant, optional_input
from graphfix.ir.pattern import Declined

MOST_STEPS = 512
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_WITH_ALPHA = {"LeakyRelu": 0.01, "HardSigmoid": 0.2}
_WITH_ALPHA |= dict.fromkeys(("Affine", "Elu", "ScaledTanh", "ThresholdedRelu"), 1.0)
_WITH_BETA = {"Affine": 0.0, "ScaledTanh": 1.0, "HardSigmoid": 0.5}
_PLAIN = ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")

_Function = Callable[[Tensor], Tensor]


def unrolled(build: Builder, node: Node) -> list[Tensor]:
    is_batch_first, direction = node.attrs.get("layout", 0), node.attrs.get("direction", "forward")

    def by_time(tensor: Tensor | None) -> Tensor | None:
        return build.op("Transpose", tensor, perm=[1, 0, 2]) if tensor is not None and is_batch_first else tensor

    x, *firsts = (by_time(optional_input(node, at)) for at in (0, 5, 6)[: 2 + (node.op == "LSTM")])
    assert x is not None
    if (steps := x.shape[0]) > MOST_STEPS:
        raise Declined(f"it has {steps} steps; the limit is {MOST_STEPS}")
    lengths = optional_input(node, 4)
    if lengths is not None and (known := constant(lengths)) is not None and (known == steps).all():
        lengths = None
    functions, sequences, lasts = _functions(build, node), [], []
    for side, step in enumerate({"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[direction]):
        cell = _Cell(build, node, side, [next(functions) for _ in _USUAL[node.op]])
        zeros = build.constant(np.zeros((x.shape[1], cell.size)))
        state = [zeros if first is None else build.op("Gather", first, np.array(side), axis=0) for first in firsts]
        results = []
        for time, given in list(enumerate(cell.of_inputs(x)))[::step]:
            new = cell.step(given, *state)
            results.append(new[0])
            if lengths is not None:
                is_live = build.op("Unsqueeze", build.op("Greater", lengths, np.array(time, np.int32)), [1])
                results[-1] = build.op("Where", is_live, new[0], zeros)
                new = [build.op("Where", is_live, *pair) for pair in zip(new, state, strict=True)]
            state = new
        sequences.append(build.stack(results[::step], is_batch_first))
        lasts.append(state)
    every = build.stack(sequences, 1 + is_batch_first)
    return [every, *(build.stack(sides, is_batch_first) for sides in zip(*lasts, strict=True))][: len(node.outputs)]


def _functions(build: Builder, node: Node) -> Iterator[_Function]:
    """Each that takes an alpha or a beta takes the next."""
    names = {name.lower(): name for name in (*_PLAIN, *_WITH_ALPHA)}
    alphas, betas = (iter(node.attrs.get(f"activation_{name}", ())) for name in ("alpha", "beta"))

    def function(name: str, attributes: dict[str, float], x: Tensor) -> Tensor:
        if name == "Affine":
            return build.op("Add", build.op("Mul", x, attributes["alpha"]), attributes["beta"])
        if name == "ScaledTanh":
            return build.op("Mul", build.op("Tanh", build.op("Mul", x, attributes["beta"])), attributes["alpha"])
        return build.op(name, x, **attributes)

    for written in 2 * list(node.attrs.get("activations", _USUAL[node.op])):
        if (name := names.get(written.lower())) is None:
            raise Declined(f"it has the unknown activation {written!r}")
        given = (("alpha", alphas, _WITH_ALPHA), ("beta", betas, _WITH_BETA))
        yield partial(function, name, {key: next(own, usual[name]) for key, own, usual in given if name in usual})


class _Cell:
    """Of one direction."""

    def __init__(self, build: Builder, node: Node, side: int, functions: list[_Function]) -> None:
        self._build, self._node, self._functions, self.size = build, node, functions, node.inputs[2].shape[2]
        weights, recurrence, bias, peepholes = (
            None if (tensor := optional_input(node, at)) is None else build.op("Gather", tensor, np.array(side), axis=0)
            for at in (1, 2, 3, 7)
        )
        self._weights, self._recurrence = build.op("Transpose", weights, perm=[1, 0]), recurrence
        width = self._weights.shape[1]
        self._biases = build.split(bias or build.constant(np.zeros(2 * width)), 0, [width, width])
        self._peepholes = None if peepholes is None else self._gates(peepholes, 3)

    def of_inputs(self, x: Tensor) -> list[Tensor]:
        """Their share of the gates, at each step."""
        op = self._build.op
        return self._build.unstack(op("Add", op("MatMul", x, self._weights), self._biases[0]), 0)

    def step(self, given: Tensor, *state: Tensor) -> list[Tensor]:
        op = self._build.op
        fed_back = self._recalled(state[0], self._recurrence, self._biases[1])
        if self._node.op == "GRU":
            return [self._gru(self._gates(given, 3), self._gates(fed_back, 3), state[0])]
        sums = op("Add", given, fed_back)
        return self._lstm(self._gates(sums, 4), state[1]) if self._node.op == "LSTM" else [self._activated(0, sums)]

    def _recalled(self, hidden: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        """Row by row, so that each step reads its weights in their order in memory."""
        op = self._build.op
        return op(
            "Add", self._build.reduce("ReduceSum", op("Mul", op("Unsqueeze", hidden, [1]), weights), [2], 0), bias
        )

    def _gates(self, tensor: Tensor, count: int) -> list[Tensor]:
        return self._build.split(tensor, len(tensor.shape) - 1, [self.size] * count)

    def _activated(self, which: int, x: Tensor) -> Tensor:
        limit = self._node.attrs.get("clip")
        return self._functions[which](x if limit is None else self._build.op("Clip", x, -limit, limit))

    def _gru(self, given: list[Tensor], fed_back: list[Tensor], hidden: Tensor) -> Tensor:
        op = self._build.op
        update, reset = (self._activated(0, op("Add", given[at], fed_back[at])) for at in (0, 1))
        if self._node.attrs.get("linear_before_reset"):
            recalled = op("Mul", reset, fed_back[2])
        else:
            weights, bias = (self._build.split(x, 0, [self.size] * 3)[2] for x in (self._recurrence, self._biases[1]))
            recalled = self._recalled(op("Mul", reset, hidden), weights, bias)
        new = self._activated(1, op("Add", given[2], recalled))
        return op("Add", new, op("Mul", update, op("Sub", hidden, new)))

    def _lstm(self, sums: list[Tensor], cell: Tensor) -> list[Tensor]:
        op = self._build.op

        def gate(at: int, seen: Tensor) -> Tensor:
            peeped = sums[at] if self._peepholes is None else op("Add", sums[at], op("Mul", self._peepholes[at], seen))
            return self._activated(0, peeped)

        let_in = gate(0, cell)
        kept = op("Sub", 1.0, let_in) if self._node.attrs.get("input_forget") else gate(2, cell)
        cell = op("Add", op("Mul", kept, cell), op("Mul", let_in, self._activated(1, sums[3])))
        return [op("Mul", gate(1, cell), self._functions[2](cell)), cell]


SPELLINGS = dict.fromkeys(_USUAL, unrolled)
