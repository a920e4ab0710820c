"""One accelerator stage in torch: in float, or on the int8 grids that its TFLite file uses."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional

from graphfix.ir.builder import Builder
from graphfix.ir.filters import Filter
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, clip_bounds, variables
from graphfix.ir.scales import INT8_MAX, Grid
from graphfix.quantize.sharing import is_clipped_at_once, keeps_grid, moves_zero_point
from graphfix.quantize.stage import IntegerStage, moved_amount
from graphfix.quantize.weights import IntegerFilter, quantize_filter
from graphfix.train.module import GraphModule, Values, has_weights
from graphfix.train.operators import Operator

_SAFE_MULTIPLIER = 100.0
"""Of input step times weight step to output step: training must not grow a filter past what the NPU rescales."""
_LEAST_FLOAT_STEP = 1e-3


@dataclass(frozen=True)
class State:
    """A stage's share of what is trained."""

    weights: Sequence[torch.Tensor]
    """In the axis order of `Filter`."""
    biases: Sequence[torch.Tensor]
    steps: Sequence[torch.Tensor] = ()
    """Logarithms of the learned step sizes: for each low-bit layer, then for the low-bit activations."""


class FloatStage(GraphModule):
    """Its convolutions train."""

    def __init__(self, network: Network, computed: Network | None = None) -> None:
        self.layers = [node for node in network.nodes if Filter.of(node) and has_weights(node)]
        super().__init__(computed or network, [node.name for node in self.layers])
        self.filters = [conv for node in self.layers if (conv := Filter.of(node))]
        own = {node.name: node for node in self.network.nodes}
        self.operands = [tensor.name for layer in self.layers for tensor in own[layer.name].inputs[1:]]

    def starting_state(self) -> tuple[list[Filter], list[np.ndarray]]:
        return self.filters, []

    def step_of(self, name: str) -> float:
        return _LEAST_FLOAT_STEP

    def prepare(self, state: State, *, rounded: bool) -> list[Filter] | None:
        """The filters to compute with, if not those of `state`."""
        return None

    def step_parameters(self) -> list[torch.Tensor]:
        """The learned steps whose gradients autograd finds."""
        return []

    def step_gradients(self, by_weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Those of the other learned steps, which come first. It may change `by_weights`."""
        return []

    def export(self, state: State) -> Network | IntegerStage:
        """`state` is the one that was last loaded."""
        return self.trained_network()


class IntegerModule(FloatStage):
    """Values always saturate as int8 does, and are rounded too while `rounds` is set.

    Below 8 bits, step sizes are learned as in LSQ (Esser et al., 2020). A filter's step is kept relative to
    its root mean square, so that scaling the filter leaves its integers as they are.
    """

    def __init__(self, stage: IntegerStage) -> None:
        super().__init__(stage.network, _with_rounded_constants(stage))
        self.stage, self.rounds, self._grids = stage, True, stage.grids
        self._integers = [stage.filters[node.outputs[0].name] for node in self.layers]
        self._low_bit = [at for at, integer in enumerate(self._integers) if integer.bits < 8]
        self._slopes: list[tuple[torch.Tensor, torch.Tensor]] = []
        # A move of the zero point is a whole number of steps, so a step that one uses must stay.
        moved = {
            stage.grids[n.outputs[0].name].scale for n in stage.network.nodes if moves_zero_point(stage.network, n)
        }
        self._learned = sorted({stage.grids[name].scale for name in stage.levels} - moved)
        self._growth = torch.nn.Parameter(torch.zeros(len(self._learned)))
        for node in stage.network.nodes:
            if _makes_new_values(stage.network, node):
                self.operators[node.name] = self._onto_grid(node, self.operators[node.name])

    def evaluate(self, inputs: Mapping[str, torch.Tensor], keep: Collection[str] = ()) -> Values:
        fed = {t.name: self._limit(inputs[t.name], t.name) for t in self.network.inputs}
        return super().evaluate(fed, set(keep) - fed.keys())

    def _onto_grid(self, node: Node, operator: Operator) -> Operator:
        name, bounds = node.outputs[0].name, clip_bounds(node)
        if bounds and name in self.stage.levels and self.stage.grids[name].scale in self._learned:
            return lambda x, *_: self._with_learned_step(x.clamp(max=bounds[1]), name)
        if bounds:
            return lambda x, *_: self._limit(x, name, *bounds)
        if node.op == "LeakyRelu":  # Its input has saturated already, and this pass over memory is dear.
            return lambda x: self._limit(operator(x), name) if self.rounds else operator(x)
        return lambda *inputs: self._limit(operator(*inputs), name)

    def _limit(self, x: torch.Tensor, name: str, low: float = -math.inf, high: float = math.inf) -> torch.Tensor:
        grid = self._grids[name]
        x = functional.hardtanh(x, max(low, grid.low), max(min(high, grid.high), low))
        if self.rounds:  # Out of autograd's sight, so the gradient passes straight through.
            x.detach().div_(grid.scale).round_().mul_(grid.scale)
        return x

    def _with_learned_step(self, x: torch.Tensor, name: str) -> torch.Tensor:
        first = self.stage.grids[name].scale
        step = first * self._growth[self._learned.index(first)].exp()
        x = functional.hardtanh(x / step, 0, self.stage.levels[name])
        x.detach().round_()
        return x * step

    def starting_state(self) -> tuple[list[Filter], list[np.ndarray]]:
        filters = [integer.as_float(conv) for integer, conv in zip(self._integers, self.filters, strict=True)]
        steps = []
        for at in self._low_bit:
            scales = self._integers[at].scales
            steps.append(np.log(scales / _root_mean_squares(filters[at].weights, len(scales))))
        return filters, steps + [np.zeros(len(self._learned), np.float32)] * bool(self._learned)

    def step_of(self, name: str) -> float:
        return self.stage.grids[name].scale

    def prepare(self, state: State, *, rounded: bool) -> list[Filter] | None:
        self.rounds = rounded
        if self._learned:
            self._growth.data.copy_(state.steps[-1])
            grown = dict(zip(self._learned, np.exp(state.steps[-1].cpu().numpy()) * self._learned, strict=True))
            self._grids = {n: Grid(grown.get(g.scale, g.scale), g.zero_point) for n, g in self.stage.grids.items()}
        if not rounded:
            return None
        integers, self._slopes = self._quantized(state), []
        for at in self._low_bit:
            weights, integer = state.weights[at], integers[at]
            scales = weights.new_tensor(integer.scales)[:, None, None, None]
            rounded_values = weights.new_tensor(integer.steps) * scales
            is_inside = (rounded_values - weights).abs() <= scales / 2
            self._slopes.append((is_inside, rounded_values - weights * is_inside))
        return [integer.as_float(conv) for integer, conv in zip(integers, self.filters, strict=True)]

    def _quantized(self, state: State) -> list[IntegerFilter]:
        """By the quantizer that every build uses."""
        integers, steps = [], dict(zip(self._low_bit, state.steps, strict=False))
        for at, (node, first) in enumerate(zip(self.layers, self._integers, strict=True)):
            source, result = self._grids[node.inputs[0].name], self._grids[node.outputs[0].name]
            limit = _SAFE_MULTIPLIER * INT8_MAX * result.scale / source.scale
            values, given = state.weights[at].clamp(-limit, limit).cpu().numpy(), None
            if at in steps:
                values *= self.filters[at].weights != 0
                given = steps[at].exp().cpu().numpy() * _root_mean_squares(values, len(first.scales))
            conv = replace(self.filters[at], weights=values, bias=state.biases[at].cpu().numpy())
            integers.append(
                quantize_filter(conv, source, result, given, bits=first.bits, by_channel=len(first.scales) > 1)
            )
        return integers

    def step_parameters(self) -> list[torch.Tensor]:
        return [self._growth] if self._learned else []

    def step_gradients(self, by_weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        gradients = []
        for at, (is_inside, slope) in zip(self._low_bit, self._slopes, strict=True):
            gradients.append((by_weights[at] * slope).reshape(len(self._integers[at].scales), -1).sum(1))
            by_weights[at].mul_(is_inside)
        return gradients

    def export(self, state: State) -> IntegerStage:
        filters = dict(self.stage.filters)
        for node in (node for node in self.stage.network.nodes if self._learned and node.outputs[0].name in filters):
            filters[node.outputs[0].name] = filters[node.outputs[0].name].after(self._grids[node.inputs[0].name])
        filters.update(zip((node.outputs[0].name for node in self.layers), self._quantized(state), strict=True))
        return replace(self.stage, grids=self._grids, filters=filters)


def _root_mean_squares(weights: np.ndarray, rows: int) -> np.ndarray:
    return np.sqrt(np.square(weights.reshape(rows, -1)).mean(axis=1)) + np.float32(1e-12)


def _with_rounded_constants(stage: IntegerStage) -> Network:
    network = stage.network.copy()
    for node in network.nodes:
        build = Builder(network, node)
        if (conv := Filter.of(node)) and has_weights(node):
            conv = stage.filters[node.outputs[0].name].as_float(conv)
            node.inputs = [node.inputs[0], build.constant(conv.stored_weights()), build.constant(conv.offsets)]
        elif conv and (integer := stage.filters[node.outputs[0].name]).bias.any():
            node.inputs = [*node.inputs[:2], build.constant(integer.as_float(conv).offsets)]
        elif moves_zero_point(network, node):
            node.inputs = [*variables(node), build.constant(moved_amount(node, stage.grids))]
    return network


def _makes_new_values(network: Network, node: Node) -> bool:
    """Whether the node's result can fall between the steps of its grid, or beyond them."""
    if node.op in ("AveragePool", "GlobalAveragePool"):
        return True
    stays = node.op == "Concat" or keeps_grid(network, node) or moves_zero_point(network, node)
    return not (stays or is_clipped_at_once(network, node.outputs[0]))
