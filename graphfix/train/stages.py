"""One accelerator stage in torch: in float, or quantized as its TFLite file is."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.gates import is_silu_product
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, clip_bounds, kind, variables
from graphfix.ir.quant_params import INT8_MAX, QuantParams
from graphfix.quantize.bias_correction import with_mean_kept
from graphfix.quantize.sharing import is_clipped_at_once, keeps_qparams, moves_zero_point
from graphfix.quantize.stage import IntegerStage, moved_amount
from graphfix.quantize.weights import IntegerConvolution, quantize_convolution
from graphfix.train.module import GraphModule, Values, has_weights
from graphfix.train.operators import Operator

_SAFE_MULTIPLIER = 100.0
"""Of input step times weight step to output step: training must not grow a filter past what the NPU rescales."""
_LEAST_FLOAT_STEP = 1e-3
_MOST_GROWTH = 1.5
"""Of an 8-bit filter's step, unless its weights need more. One that starts all but empty must get more levels."""


@dataclass(frozen=True)
class State:
    """A stage's share of what is trained."""

    weights: Sequence[torch.Tensor]
    """In the axis order of `Convolution`."""
    biases: Sequence[torch.Tensor]
    steps: Sequence[torch.Tensor] = ()
    """Logarithms of the learned step sizes: for each low-bit layer, then for the low-bit activations."""


class FloatStage(GraphModule):
    """Its convolutions train."""

    def __init__(self, network: Network, computed: Network | None = None) -> None:
        self.layers = [node for node in network.nodes if Convolution.of(node) and has_weights(node)]
        super().__init__(computed or _with_own_constants(network), [node.name for node in self.layers])
        self.convolutions = [conv for node in self.layers if (conv := Convolution.of(node))]
        self.in_bfloat16 = False
        own = {node.name: node for node in self.network.nodes}
        self.operands = [tensor.name for layer in self.layers for tensor in own[layer.name].inputs[1:]]
        for gate in self.network.nodes if computed is None else ():
            if product := _silu_product(self.network, gate):  # One pass over memory, not several.
                self.operators[gate.name], self.operators[product.name] = lambda x: x, lambda x, _: functional.silu(x)

    def evaluate(self, inputs: Mapping[str, torch.Tensor], keep: Collection[str] = ()) -> Values:
        with torch.autocast("cpu", torch.bfloat16, self.in_bfloat16, cache_enabled=False):
            values = super().evaluate(inputs, keep)
        return {name: x.float() if x.dtype == torch.bfloat16 else x for name, x in values.items()}

    def starting_state(self) -> tuple[list[Convolution], list[np.ndarray]]:
        return self.convolutions, []

    def step_of(self, name: str) -> float:
        return _LEAST_FLOAT_STEP

    def prepare(self, state: State, *, rounded: bool) -> list[Convolution] | None:
        """The convolutions to compute with, if not those of `state`."""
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

    A filter's step is kept relative to its root mean square, so that scaling the filter leaves its integers as they
    are. Below 8 bits, the steps are learned as in LSQ (Esser et al., 2020).
    """

    def __init__(self, stage: IntegerStage) -> None:
        super().__init__(stage.network, _with_rounded_constants(stage))
        self.stage, self.rounds, self._qparams = stage, True, stage.qparams
        self.input_means: list[np.ndarray] = []
        """For each layer, of each channel that it reads."""
        self._integers = [stage.convolutions[node.outputs[0].name] for node in self.layers]
        self._low_bit = [at for at, integer in enumerate(self._integers) if integer.bits < 8]
        self._slopes: list[tuple[torch.Tensor, torch.Tensor]] = []
        # A move of the zero point is a whole number of steps, so a step that one uses must stay.
        moved = {
            stage.qparams[n.outputs[0].name].scale for n in stage.network.nodes if moves_zero_point(stage.network, n)
        }
        self._learned = sorted({stage.qparams[name].scale for name in stage.levels} - moved)
        self._growth = torch.nn.Parameter(torch.zeros(len(self._learned)))
        for node in stage.network.nodes:
            if _makes_new_values(stage.network, node):
                self.operators[node.name] = self._quantizing(node, self.operators[node.name])

    def evaluate(self, inputs: Mapping[str, torch.Tensor], keep: Collection[str] = ()) -> Values:
        fed = {t.name: self._limit(inputs[t.name], t.name) for t in self.network.inputs}
        return super().evaluate(fed, set(keep) - fed.keys())

    def _quantizing(self, node: Node, operator: Operator) -> Operator:
        name, bounds = node.outputs[0].name, clip_bounds(node)
        if bounds and name in self.stage.levels and self.stage.qparams[name].scale in self._learned:
            return lambda x, *_: self._with_learned_step(x.clamp(max=bounds[1]), name)
        if bounds:
            return lambda x, *_: self._limit(x, name, *bounds)
        if node.op == "LeakyRelu":  # Its input has saturated already, and this pass over memory is dear.
            return lambda x: self._limit(operator(x), name) if self.rounds else operator(x)
        return lambda *inputs: self._limit(operator(*inputs), name)

    def _limit(self, x: torch.Tensor, name: str, low: float = -math.inf, high: float = math.inf) -> torch.Tensor:
        params = self._qparams[name]
        x = functional.hardtanh(x, max(low, params.low), max(min(high, params.high), low))
        if self.rounds:  # Out of autograd's sight, so the gradient passes straight through.
            x.detach().div_(params.scale).round_().mul_(params.scale)
        return x

    def _with_learned_step(self, x: torch.Tensor, name: str) -> torch.Tensor:
        first = self.stage.qparams[name].scale
        step = first * self._growth[self._learned.index(first)].exp()
        x = functional.hardtanh(x / step, 0, self.stage.levels[name])
        x.detach().round_()
        return x * step

    def starting_state(self) -> tuple[list[Convolution], list[np.ndarray]]:
        convolutions = [integer.as_float(conv) for integer, conv in zip(self._integers, self.convolutions, strict=True)]
        steps = []
        for at in self._low_bit:
            scales = self._integers[at].scales
            steps.append(np.log(scales / _root_mean_squares(convolutions[at].weights, len(scales))))
        if self._learned:
            steps.append(np.zeros(len(self._learned), np.float32))
        return convolutions, steps

    def step_of(self, name: str) -> float:
        return self.stage.qparams[name].scale

    def prepare(self, state: State, *, rounded: bool) -> list[Convolution] | None:
        self.rounds = rounded
        if self._learned:
            self._growth.data.copy_(state.steps[-1])
            grown = dict(zip(self._learned, np.exp(state.steps[-1].cpu().numpy()) * self._learned, strict=True))
            self._qparams = {
                n: QuantParams(grown.get(g.scale, g.scale), g.zero_point) for n, g in self.stage.qparams.items()
            }
        if not rounded:
            return None
        integers, self._slopes = self._quantized(state), []
        for at in self._low_bit:
            weights, integer = state.weights[at], integers[at]
            scales = weights.new_tensor(integer.scales)[:, None, None, None]
            rounded_values = weights.new_tensor(integer.steps) * scales
            is_inside = (rounded_values - weights).abs() <= scales / 2
            self._slopes.append((is_inside, rounded_values - weights * is_inside))
        return [integer.as_float(conv) for integer, conv in zip(integers, self.convolutions, strict=True)]

    def _quantized(self, state: State) -> list[IntegerConvolution]:
        """By the quantizer that every build uses."""
        integers, steps = [], dict(zip(self._low_bit, state.steps, strict=False))
        for at, (node, first) in enumerate(zip(self.layers, self._integers, strict=True)):
            source, result = self._qparams[node.inputs[0].name], self._qparams[node.outputs[0].name]
            limit = _SAFE_MULTIPLIER * INT8_MAX * result.scale / source.scale
            values, given = state.weights[at].clamp(-limit, limit).cpu().numpy(), None
            if at in steps:
                values *= self.convolutions[at].weights != 0
                given = steps[at].exp().cpu().numpy() * _root_mean_squares(values, len(first.scales))
            elif len(first.scales) > 1 and self.stage.keeps_scales:
                scaled = _root_mean_squares(values, len(values)) / _root_mean_squares(first.steps, len(values))
                scaled = np.minimum(scaled, _MOST_GROWTH * first.scales)
                given = np.maximum(scaled, np.abs(values).max(axis=(1, 2, 3)) / (INT8_MAX + 0.49))
            conv = replace(self.convolutions[at], weights=values, bias=state.biases[at].cpu().numpy())
            own = quantize_convolution(conv, source, result, given, bits=first.bits, by_channel=len(first.scales) > 1)
            # Otherwise each weight that flips would shift its whole channel, and no bias could keep up.
            integers.append(
                with_mean_kept(own, conv, node.inputs[0], self.input_means[at]) if self.input_means else own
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
        convolutions = dict(self.stage.convolutions)
        for node in (
            node for node in self.stage.network.nodes if self._learned and node.outputs[0].name in convolutions
        ):
            convolutions[node.outputs[0].name] = convolutions[node.outputs[0].name].after(
                self._qparams[node.inputs[0].name]
            )
        convolutions.update(zip((node.outputs[0].name for node in self.layers), self._quantized(state), strict=True))
        return replace(self.stage, qparams=self._qparams, convolutions=convolutions)


def _with_own_constants(network: Network) -> Network:
    """Layers that share their weights or biases train apart."""
    network = network.copy()
    for node in network.nodes:
        if (conv := Convolution.of(node)) and has_weights(node):
            _give_weights(Builder(network, node), node, conv)
    return network


def _give_weights(build: Builder, node: Node, conv: Convolution) -> None:
    node.inputs = [node.inputs[0], build.constant(conv.stored_weights()), build.constant(conv.offsets)]


def _silu_product(network: Network, gate: Node) -> Node | None:
    reader = network.sole_consumer(gate.outputs[0]) if kind(gate) == "Sigmoid" else None
    return reader if reader and is_silu_product(reader) else None


def _root_mean_squares(weights: np.ndarray, rows: int) -> np.ndarray:
    return np.sqrt(np.square(weights.reshape(rows, -1), dtype=np.float32, order="C").mean(axis=1)) + np.float32(1e-12)


def _with_rounded_constants(stage: IntegerStage) -> Network:
    network = stage.network.copy()
    for node in network.nodes:
        build = Builder(network, node)
        if (conv := Convolution.of(node)) and has_weights(node):
            _give_weights(build, node, stage.convolutions[node.outputs[0].name].as_float(conv))
        elif conv and (integer := stage.convolutions[node.outputs[0].name]).bias.any():
            node.inputs = [*node.inputs[:2], build.constant(integer.as_float(conv).offsets)]
        elif moves_zero_point(network, node):
            node.inputs = [*variables(node), build.constant(moved_amount(node, stage.qparams))]
    return network


def _makes_new_values(network: Network, node: Node) -> bool:
    """Whether the node's result can fall between its int8 steps, or beyond them."""
    if node.op in ("AveragePool", "GlobalAveragePool"):
        return True
    stays = node.op == "Concat" or keeps_qparams(network, node) or moves_zero_point(network, node)
    return not (stays or is_clipped_at_once(network, node.outputs[0]))
