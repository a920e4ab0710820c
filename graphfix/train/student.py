"""The network that recovery trains: all the stages of a build, in torch."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from graphfix.data.inputs import Feeds
from graphfix.ir.convolution import Convolution
from graphfix.ir.stage import Stage
from graphfix.quantize.stage import IntegerStage
from graphfix.train import bfloat16
from graphfix.train.module import GraphModule, Values, runnable_part
from graphfix.train.stages import FloatStage, IntegerModule, State
from graphfix.train.teacher import as_batch
from graphfix.train.training import Trained

Weights = list[torch.Tensor]
"""Each trained layer's weights, in the axis order of `Convolution`, and its bias. Then any learned steps."""


@dataclass(frozen=True)
class Levels:
    """How large a trained layer's values are."""

    input_power: float
    """The mean square."""
    input_means: torch.Tensor
    """Of each channel."""
    spreads: torch.Tensor
    """The standard deviation of each output channel, and no less than one int8 step."""


class Student:
    """Only the accelerator's convolutions train. A stage that `integer` lacks stays in float."""

    def __init__(self, stages: Sequence[Stage], integer: Mapping[str, IntegerStage], device: torch.device) -> None:
        self.device = device
        self.modules: list[GraphModule] = []
        self._trained: dict[str, FloatStage] = {}
        for stage in stages:
            if stage.device == "npu":
                module = IntegerModule(integer[stage.name]) if stage.name in integer else FloatStage(stage.network)
                self._trained[stage.name] = module
                self.modules.append(module)
            else:
                head = {node.name for node in stage.network.nodes if stage is stages[-1]}
                self.modules.append(GraphModule(runnable_part(stage.network, head)))
        for each in self.modules:
            each.to(device)
        starts = [module.starting_state() for module in self._trained.values()]
        self._convolutions = [conv for convolutions, _ in starts for conv in convolutions]
        self._steps = [steps for _, steps in starts]
        self._parameters = [module.constant(name) for module in self._trained.values() for name in module.operands]
        for weights in self._parameters[::2]:
            weights.data = weights.data.contiguous(memory_format=torch.channels_last)

    @property
    def is_low_bit(self) -> bool:
        return any(self._steps)

    def starting_weights(self) -> Weights:
        # In one memory order, so that a resumed run sums them as the first did.
        return [x.contiguous() for x in self._tensors(self._convolutions)] + [
            torch.tensor(x, device=self.device) for own in self._steps for x in own
        ]

    def _states(self, weights: Sequence[torch.Tensor]) -> Iterator[tuple[FloatStage, State]]:
        layers, steps = iter(weights), iter(weights[len(self._parameters) :])
        for module, own_steps in zip(self._trained.values(), self._steps, strict=True):
            own = list(islice(layers, 2 * len(module.layers)))
            yield module, State(own[::2], own[1::2], list(islice(steps, len(own_steps))))

    def load(self, weights: Weights, *, rounded: bool, quick: bool = False) -> None:
        """`rounded` computes as the TFLite files would with these weights. `quick` allows bfloat16."""
        loaded: Weights = []
        for module, state in self._states(weights):
            module.in_bfloat16 = quick and bfloat16.is_faster_on(self.device)
            convolutions = module.prepare(state, rounded=rounded)
            own = [tensor for layer in zip(state.weights, state.biases, strict=True) for tensor in layer]
            loaded += own if convolutions is None else self._tensors(convolutions)
        for parameter, values in zip(self._parameters, self._swap_transposed(loaded), strict=True):
            parameter.data.copy_(values)

    def run(self, feeds: Mapping[str, np.ndarray], keep: Collection[str] = ()) -> Values:
        """Every stage's outputs, and the inner tensors named in `keep`."""
        return {name: x[0] for name, x in self.run_batch(as_batch([dict(feeds)], self.device), keep).items()}

    def run_batch(self, batch: Values, keep: Collection[str] = ()) -> Values:
        """The same, with one more axis, first, for the samples. A stage whose outputs are given is left out."""
        values = dict(batch)
        for module in self.modules:
            if any(tensor.name not in batch for tensor in module.network.outputs):
                values |= module.evaluate_batch(values, keep)
        return values

    @property
    def trained(self) -> list[FloatStage]:
        return list(self._trained.values())

    def keep_means(self, levels: Sequence[Levels]) -> None:
        """From now on, rounding the weights leaves each channel's mean as it is for such inputs."""
        means = (level.input_means.cpu().numpy() for level in levels)
        for module in self.trained:
            own = list(islice(means, len(module.layers)))
            if isinstance(module, IntegerModule):
                module.input_means = own

    @torch.no_grad()
    def levels(self, samples: Sequence[Feeds]) -> list[Levels]:
        layers = [
            (node.inputs[0].name, node.outputs[0].name, module.step_of(node.outputs[0].name))
            for module in self._trained.values()
            for node in module.layers
        ]
        seen = []
        for feeds in samples:
            values = self.run(feeds, {name for layer in layers for name in layer[:2]})
            seen.append([_moments(values[x], values[y]) for x, y, _ in layers])
        levels = []
        for moments, (_, _, step) in zip(zip(*seen, strict=True), layers, strict=True):
            power, input_means, variance, mean = map(torch.stack, zip(*moments, strict=True))
            spreads = (variance.mean(0) + mean.var(0, correction=0)).sqrt()
            levels.append(Levels(float(power.mean()), input_means.mean(0), spreads.clamp(min=step)))
        return levels

    def gradients(self, loss: torch.Tensor) -> Weights:
        others = [parameter for module in self._trained.values() for parameter in module.step_parameters()]
        found = torch.autograd.grad(loss, [*self._parameters, *others], materialize_grads=True)
        gradients = self._swap_transposed(found[: len(self._parameters)])
        by_others = iter(found[len(self._parameters) :])
        for module, state in list(self._states(gradients)):
            gradients += [*module.step_gradients(state.weights), *islice(by_others, len(module.step_parameters()))]
        return gradients

    def export(self, weights: Weights) -> Trained:
        self.load(weights, rounded=True)
        return dict(zip(self._trained, (module.export(state) for module, state in self._states(weights)), strict=True))

    def _tensors(self, convolutions: Sequence[Convolution]) -> Weights:
        return [
            torch.tensor(values, device=self.device) for conv in convolutions for values in (conv.weights, conv.offsets)
        ]

    def _swap_transposed(self, tensors: Sequence[torch.Tensor]) -> Weights:
        """Between `Convolution`'s axis order and ONNX's, either way."""
        swapped = list(tensors)
        for index, conv in enumerate(self._convolutions):
            if conv.transposed:
                swapped[2 * index] = tensors[2 * index].unflatten(0, (conv.group, -1)).transpose(1, 2).flatten(0, 1)
        return swapped


def _moments(inputs: torch.Tensor, outputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return inputs.square().mean(), inputs.mean((0, 2, 3)), *torch.var_mean(outputs, (0, 2, 3), correction=0)
