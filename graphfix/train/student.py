"""The stages of a build in torch, on the int8 grids that the TFLite files use."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional

from graphfix.data.inputs import Feeds
from graphfix.ir.builder import Builder
from graphfix.ir.filters import Filter
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, clip_bounds, variables
from graphfix.ir.scales import INT8_MAX, Grid
from graphfix.partition.stages import Stage
from graphfix.quantize.sharing import is_clipped_at_once, keeps_grid, moves_zero_point
from graphfix.quantize.stage import IntegerStage, moved_amount
from graphfix.quantize.weights import IntegerFilter, quantize_filter
from graphfix.train.module import GraphModule, Values, has_weights, runnable_part
from graphfix.train.operators import Operator

Weights = list[torch.Tensor]
"""Each trained layer's weights, in the axis order of `Filter`, and then its bias."""

_SAFE_MULTIPLIER = 100.0
"""Of input step times weight step to output step: training must not grow a filter past what the NPU rescales."""


@dataclass(frozen=True)
class Levels:
    """How large a trained layer's values are."""

    input_power: float
    """The mean square."""
    spreads: torch.Tensor
    """The standard deviation of each output channel, and no less than one int8 step."""


class IntegerModule(GraphModule):
    """One NPU stage. Values always saturate as int8 does, and are rounded too while `rounds` is set."""

    def __init__(self, stage: IntegerStage) -> None:
        network = _with_rounded_constants(stage)
        super().__init__(network, [node.name for node in stage.network.nodes if has_weights(node)])
        self.stage, self.rounds = stage, True
        self.layers = [node for node in stage.network.nodes if has_weights(node)]
        self._filters = [conv for node in self.layers if (conv := Filter.of(node))]
        own = {node.name: node for node in self.network.nodes}
        self.operands = [tensor.name for layer in self.layers for tensor in own[layer.name].inputs[1:]]
        for node in stage.network.nodes:
            if _makes_new_values(stage.network, node):
                self.operators[node.name] = self._onto_grid(node, self.operators[node.name])

    def evaluate(self, inputs: Mapping[str, torch.Tensor], keep: Collection[str] = ()) -> Values:
        fed = {t.name: self._limit(inputs[t.name], self.stage.grids[t.name]) for t in self.network.inputs}
        return super().evaluate(fed, set(keep) - fed.keys())

    def _onto_grid(self, node: Node, operator: Operator) -> Operator:
        grid = self.stage.grids[node.outputs[0].name]
        if bounds := clip_bounds(node):
            return lambda x, *_: self._limit(x, grid, *bounds)
        if node.op == "LeakyRelu":  # Its input has saturated already, and this pass over memory is dear.
            return lambda x: self._limit(operator(x), grid) if self.rounds else operator(x)
        return lambda *inputs: self._limit(operator(*inputs), grid)

    def _limit(self, x: torch.Tensor, grid: Grid, low: float = -math.inf, high: float = math.inf) -> torch.Tensor:
        x = functional.hardtanh(x, max(low, grid.low), max(min(high, grid.high), low))
        if self.rounds:  # Out of autograd's sight, so the gradient passes straight through.
            x.detach().div_(grid.scale).round_().mul_(grid.scale)
        return x

    def starting_filters(self) -> Iterator[Filter]:
        for node, conv in zip(self.layers, self._filters, strict=True):
            yield self.stage.filters[node.outputs[0].name].as_float(conv)

    def quantized(self, weights: Iterator[torch.Tensor]) -> Iterator[tuple[str, IntegerFilter, Filter]]:
        """Takes two tensors for each layer, and rounds them with the quantizer that every build uses."""
        for node, conv in zip(self.layers, self._filters, strict=True):
            name = node.outputs[0].name
            source, result = self.stage.grids[node.inputs[0].name], self.stage.grids[name]
            limit = _SAFE_MULTIPLIER * INT8_MAX * result.scale / source.scale
            values, bias = next(weights).clamp(-limit, limit).cpu().numpy(), next(weights).cpu().numpy()
            integer = quantize_filter(replace(conv, weights=values, bias=bias), source, result)
            yield name, integer, integer.as_float(conv)


class Student:
    """All the stages in order. Only the NPU's convolutions train; the grids stay as calibration chose them."""

    def __init__(self, stages: Sequence[Stage], integer: Mapping[str, IntegerStage], device: torch.device) -> None:
        self.device = device
        self.modules: list[GraphModule] = []
        self._on_npu: dict[str, IntegerModule] = {}
        for stage in stages:
            if stage.device == "npu":
                module = self._on_npu[stage.name] = IntegerModule(integer[stage.name])
                self.modules.append(module)
            else:
                head = {node.name for node in stage.network.nodes if stage is stages[-1]}
                self.modules.append(GraphModule(runnable_part(stage.network, head)))
        for each in self.modules:
            each.to(device)
        self._filters = [conv for module in self._on_npu.values() for conv in module.starting_filters()]
        self._parameters = [module.constant(name) for module in self._on_npu.values() for name in module.operands]
        for weights in self._parameters[::2]:
            weights.data = weights.data.contiguous(memory_format=torch.channels_last)

    def starting_weights(self) -> Weights:
        return self._tensors(self._filters)

    def load(self, weights: Weights, *, rounded: bool) -> None:
        """`rounded` computes as the TFLite files would with these weights."""
        if rounded:
            remaining = iter(weights)
            weights = self._tensors([conv for m in self._on_npu.values() for _, _, conv in m.quantized(remaining)])
        for module in self._on_npu.values():
            module.rounds = rounded
        for parameter, values in zip(self._parameters, self._swap_transposed(weights), strict=True):
            parameter.data.copy_(values)

    def run(self, feeds: Mapping[str, np.ndarray], keep: Collection[str] = ()) -> Values:
        """Every stage's outputs, and the inner tensors named in `keep`."""
        values = {name: torch.tensor(array, device=self.device) for name, array in feeds.items()}
        values = {n: x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for n, x in values.items()}
        for module in self.modules:
            values |= module.evaluate(values, keep)
        return values

    @torch.no_grad()
    def levels(self, samples: Sequence[Feeds]) -> list[Levels]:
        layers = [
            (node.inputs[0].name, node.outputs[0].name, module.stage.grids[node.outputs[0].name].scale)
            for module in self._on_npu.values()
            for node in module.layers
        ]
        seen = []
        for feeds in samples:
            values = self.run(feeds, {name for layer in layers for name in layer[:2]})
            seen.append(
                [(values[x].square().mean(), *torch.var_mean(values[y], (0, 2, 3), correction=0)) for x, y, _ in layers]
            )
        levels = []
        for moments, (_, _, step) in zip(zip(*seen, strict=True), layers, strict=True):
            power, variance, mean = map(torch.stack, zip(*moments, strict=True))
            spreads = (variance.mean(0) + mean.var(0, correction=0)).sqrt()
            levels.append(Levels(float(power.mean()), spreads.clamp(min=step)))
        return levels

    def gradients(self, loss: torch.Tensor) -> Weights:
        return self._swap_transposed(torch.autograd.grad(loss, self._parameters, materialize_grads=True))

    def export(self, weights: Weights) -> dict[str, IntegerStage]:
        remaining, stages = iter(weights), {}
        for name, module in self._on_npu.items():
            trained = {output: integer for output, integer, _ in module.quantized(remaining)}
            stages[name] = replace(module.stage, filters=module.stage.filters | trained)
        return stages

    def _tensors(self, filters: Sequence[Filter]) -> Weights:
        return [torch.tensor(values, device=self.device) for conv in filters for values in (conv.weights, conv.offsets)]

    def _swap_transposed(self, tensors: Sequence[torch.Tensor]) -> Weights:
        """Between `Filter`'s axis order and ONNX's, either way."""
        swapped = list(tensors)
        for index, conv in enumerate(self._filters):
            if conv.transposed:
                swapped[2 * index] = tensors[2 * index].unflatten(0, (conv.group, -1)).transpose(1, 2).flatten(0, 1)
        return swapped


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
