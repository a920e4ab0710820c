"""Measures what rounding the activations adds to the mean of each channel that a convolution reads.

Values that sit on a clip's floor all round the same way, and clipping errs to one side only.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from graphfix.calibrate.pixels import by_channel
from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import by_sample
from graphfix.data.inputs import Feeds
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.gradients import is_differentiable
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, kind, split_operands, variables
from graphfix.ir.quant_params import QuantParams
from graphfix.quantize.range_choice import leaky_sources
from graphfix.quantize.stage import IntegerStage

_PIXELS = 2048


def mean_errors(whole: Network, stages: Collection[IntegerStage], samples: Sequence[Feeds]) -> dict[str, np.ndarray]:
    """Of each convolution's input, by the name of its output: from the roundings since the convolutions before it."""
    network, qparams = whole.copy(), {name: params for stage in stages for name, params in stage.qparams.items()}
    twins = _rounded_twins(network, qparams, leaky_sources(stage.network for stage in stages))
    layers = [n for n in network.nodes if _has_weights(n) and n.outputs[0].name in qparams]
    pairs = {x.name: (x, twins[x.name]) for x in (node.inputs[0] for node in layers) if x.name in twins}

    def errors(seen: Feeds, seed: int) -> list[np.ndarray]:
        return [_sums(seen[exact.name], seen[twin.name], seed) for exact, twin in pairs.values()]

    found = by_sample(network, [tensor for pair in pairs.values() for tensor in pair], samples, Need.MEANS, errors)
    means = {name: _shrunk_mean(np.stack(sums)) for name, sums in zip(pairs, zip(*found, strict=True), strict=True)}
    return {node.outputs[0].name: means[node.inputs[0].name] for node in layers if node.inputs[0].name in means}


def _rounded_twins(
    network: Network, qparams: Mapping[str, QuantParams], leaky: Mapping[str, Node]
) -> dict[str, Tensor]:
    """New nodes for each tensor as int8 has it, if all convolutions had exact inputs."""
    twins: dict[str, Tensor] = {}
    for node in list(network.nodes):
        build, results = Builder(network, node), node.outputs
        passes_errors_on = is_differentiable(node) and "." not in kind(node) and not _has_weights(node)
        if passes_errors_on and any(tensor.name in twins for tensor in variables(node)):
            as_built = leaky.get(results[0].name, node)
            results = build.like(as_built, *(twins.get(tensor.name, tensor) for tensor in node.inputs))
        for old, new in zip(node.outputs, results, strict=True):
            if old.name in qparams and not _keeps_its_steps(node, qparams):
                twins[old.name] = _rounded(build, new, qparams[old.name])
            elif new is not old:
                twins[old.name] = new
    return twins


def _has_weights(node: Node) -> bool:
    return (conv := Convolution.of(node)) is not None and not conv.only_copies


def _rounded(build: Builder, tensor: Tensor, params: QuantParams) -> Tensor:
    steps = build.op("Round", build.op("Mul", build.op("Clip", tensor, params.low, params.high), 1 / params.scale))
    return build.op("Mul", steps, params.scale)


def _keeps_its_steps(node: Node, qparams: Mapping[str, QuantParams]) -> bool:
    operands = split_operands(node) if kind(node) == "Add" else None
    if operands is None and len(variables(node)) != 1:
        return False
    before, after = qparams.get(variables(node)[0].name), qparams[node.outputs[0].name]
    moves = operands is not None or kind(node) in ("Split", "Reshape", "Transpose", "MaxPool")
    return moves and before is not None and before.scale == after.scale


def _sums(exact: np.ndarray, twin: np.ndarray, seed: int) -> np.ndarray:
    """The mean error of each channel. A flat area, such as a letterbox bar, has one error all over, and is left out."""
    exact, twin = by_channel(exact), by_channel(twin)
    if exact.shape[1] > _PIXELS:
        places = np.sort(np.random.default_rng(seed).integers(1, exact.shape[1], _PIXELS))
    else:
        places = np.arange(exact.shape[1])
    values = exact.take(places, axis=1)
    varies = (values[:8] != exact[:8].take(places - 1, axis=1)).any(axis=0) | (len(places) == 1)
    return (twin.take(places, axis=1) - values) @ varies.astype(np.float32) / max(varies.sum(), 1)


def _shrunk_mean(errors: np.ndarray) -> np.ndarray:
    """Towards zero, as far as the samples disagree."""
    mean, doubt = errors.mean(axis=0), errors.var(axis=0) / max(len(errors) - 1, 1)
    return np.nan_to_num(mean * np.clip(1 - doubt / (mean**2 + 1e-30), 0, 1))
