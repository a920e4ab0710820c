"""Makes up for the NPU's rounding a product down, where TFLite rounds it to the nearest step.

The product's values then fall short by about half a step, all in one direction, which the next convolution would add
up. So that convolution's bias, in the compiled network only, takes the mean shortfall of each channel.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphfix.backends.ethos_n import kernels
from graphfix.backends.ethos_n.products import true_product
from graphfix.backends.rtvm import read_outputs
from graphfix.backends.tflite.graph import BILINEAR, CONVOLUTIONS, POOLS, RESIZE, Graph, Operator
from graphfix.backends.tflite.simulator import Simulator
from graphfix.data.arrays import NPY_READING
from graphfix.errors import GraphfixError

_KEEP_A_SHORTFALL = (*POOLS, RESIZE, BILINEAR, "PAD", "MEAN", "QUANTIZE")
_CHANNELS = 3


def store_product_means(source: Path, samples: Iterable[Sequence[np.ndarray]]) -> None:
    """Beside the stage's file, so that it can be compiled where the calibration data is not."""
    graph = Graph.read(source.read_bytes(), str(source))
    if products_of(graph):
        np.save(_means_file(source), np.concatenate(product_means(graph, samples), axis=1))


def _means_file(source: Path) -> Path:
    return source.with_name(f"{source.stem}_products.npy")


def with_stored_offsets(source: Path) -> Graph:
    """The stage in a build's file. With no stored means, as in a self-test, they are those of its own sample."""
    graph = Graph.read(source.read_bytes(), str(source))
    if not (products := products_of(graph)):
        return graph
    if (path := _means_file(source)).exists():
        with NPY_READING:
            means = np.load(path)
        ends = np.cumsum([each.outputs[0].shape[-1] for each in products])
        return with_truncation_offset(graph, np.split(means, ends[:-1], axis=1))
    path = source.with_name(f"{source.stem}_input.npz")
    arrays = read_outputs(path)[0]
    if [(values.shape, values.dtype) for values in arrays.values()] != [(t.shape, np.int8) for t in graph.inputs]:
        raise GraphfixError(f"{path.name} is not an input of {source.name}")
    return with_truncation_offset(graph, product_means(graph, [list(arrays.values())]))


def product_means(graph: Graph, samples: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """For each product, [3, channels] in real units: its shortfall, and its two operands.

    `samples` are inputs of the stage. They show how often a product is exact, as it is at zero.
    """
    products = products_of(graph)
    computed = list(dict.fromkeys(t for each in products for t in each.inputs if t not in graph.inputs))
    exposed = Simulator(Graph(graph.operators, graph.inputs, computed).to_bytes(), "the stage") if computed else None
    means = []
    for sample in samples:
        seen = dict(zip([*graph.inputs, *computed], [*sample, *(exposed.run(sample) if exposed else ())], strict=True))
        means.append([_means(each, *(seen[tensor] for tensor in each.inputs)) for each in products])
    return [np.mean(each, axis=0) for each in zip(*means, strict=True)]


def products_of(graph: Graph) -> list[Operator]:
    return [operator for operator in graph.operators if operator.code == "MUL"]


def with_truncation_offset(graph: Graph, means: Sequence[np.ndarray]) -> Graph:
    """`means` are those of `product_means`."""
    coming = iter(means)
    shortfalls = {tensor: np.zeros(tensor.shape[_CHANNELS]) for tensor in graph.readers}
    operators = []
    for operator in graph.operators:
        before = [shortfalls[tensor] for tensor in operator.sources]
        if operator.code == "MUL":
            own, left, right = next(coming)
            shortfalls[operator.outputs[0]] = own + before[0] * right + before[1] * left
        elif operator.code in CONVOLUTIONS and before[0].any():
            lost, source, result = _lost_sums(graph, operator, before[0]), operator.sources[0], operator.outputs[0]
            if source.params.scale == result.params.scale:  # It may only move integers, and round an offset away.
                shortfalls[result] = lost * operator.bias.scales
            else:
                bias = replace(operator.bias, values=operator.bias.values + np.rint(lost).astype(np.int32))
                operator = replace(operator, inputs=[*operator.inputs[:-1], bias])
        elif after := _carried(operator, before):
            shortfalls.update(zip(operator.outputs, after, strict=True))
        operators.append(operator)
    return Graph(operators, graph.inputs, graph.outputs)


def _means(product: Operator, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    result = product.outputs[0]
    meant = true_product(product, left, right)
    operands = [tensor.params.dequantize(steps) for tensor, steps in zip(product.inputs, (left, right), strict=True)]
    shortfall = (meant - kernels.product(product, left, right)) * result.params.scale
    return np.stack([each.mean(axis=(0, 1, 2), dtype=np.float64) for each in (shortfall, *operands)])


def _carried(operator: Operator, before: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each result. Empty where the operator is not linear, or moves values between channels."""
    code = operator.code
    if code == "ADD":
        return [np.sum(before, axis=0)]
    if code == "CONCATENATION" and operator.axis == _CHANNELS:
        return [np.concatenate(before)]
    if code == "CONCATENATION":
        return [np.average(before, 0, [part.shape[operator.axis] for part in operator.sources])]
    if code == "SPLIT_V" and operator.axis == _CHANNELS:
        return np.split(before[0], np.cumsum([part.shape[_CHANNELS] for part in operator.outputs])[:-1])
    if code == "DEPTH_TO_SPACE":
        return [before[0].reshape(-1, operator.outputs[0].shape[_CHANNELS]).mean(axis=0)]
    is_same_depth = operator.outputs[0].shape[_CHANNELS] == len(before[0])
    if code in (*_KEEP_A_SHORTFALL, "SPLIT_V", "RESHAPE") and is_same_depth:
        return [before[0]] * len(operator.outputs)
    return []


def _lost_sums(graph: Graph, operator: Operator, shortfall: np.ndarray) -> np.ndarray:
    """In steps of the bias. Padding falls short of nothing, so a tap counts by its share of reads in the image."""
    weights, window = operator.weights.values.astype(np.float64), graph.window(operator)
    if operator.code == "TRANSPOSE_CONV":
        weights /= window.strides[0] * window.strides[1]
    else:
        for axis in (0, 1):
            starts = np.arange(window.output[axis]) * window.strides[axis] - window.pads[axis]
            places = starts[:, None] + np.arange(window.kernel[axis])
            inside = ((places >= 0) & (places < window.size[axis])).mean(axis=0)
            weights *= inside[:, None, None] if axis == 0 else inside[:, None]
    lost = weights.sum(axis=(1, 2)) * shortfall / operator.sources[0].params.scale
    return np.asarray(lost[0] if operator.code == "DEPTHWISE_CONV_2D" else lost.sum(axis=1))
