"""Makes a tiny network for each form in a stage: an operator, with the settings that change its compiled code."""

import math
from collections.abc import Iterable
from dataclasses import replace

from graphfix.backends.ethos_n.copies import copy
from graphfix.backends.ethos_n.miscompiles import is_unaligned
from graphfix.backends.ethos_n.safe_forms import with_qparams_stated
from graphfix.backends.tflite.graph import BILINEAR, CONVOLUTIONS, POOLS, RESIZE, Graph, Operator, Tensor
from graphfix.data.arrays import middle

_PERIOD = 16
"""A side shrinks by a multiple of this, which keeps its parity and its alignment to the NPU's blocks."""
_AXES = {1: "rows", 2: "columns", 3: "channels"}


def smallest_of_each_form(graphs: Iterable[Graph]) -> dict[str, tuple[Graph, Operator]]:
    """By the form's name. Convolutions come first, since the network of every other form has some."""
    found: dict[str, tuple[Graph, Operator]] = {}
    for graph in graphs:
        for operator in graph.operators:
            if operator.code == "PAD":
                continue
            form = form_of(graph, operator)
            if form not in found or _size(operator) < _size(found[form][1]):
                found[form] = graph, operator
    return dict(sorted(found.items(), key=lambda entry: _rank(entry[1][1])))


def form_of(graph: Graph, operator: Operator) -> str:
    code, traits = operator.code, []
    if code in (*CONVOLUTIONS, *POOLS):
        window = graph.window(operator)
        traits += ["{}x{}".format(*window.kernel), f"stride {window.strides[0]}"]
        if any(window.pads):
            traits.append("pads {} {} {} {}".format(*window.pads))
    elif code in ("CONCATENATION", "SPLIT_V"):
        traits.append(f"of {_AXES[operator.axis]}")
        if is_unaligned(operator):
            traits.append("unaligned")
    elif operator.moves_zero_point:
        traits.append("of a scalar")
    elif code == "ADD" and operator.inputs[1].is_constant:
        traits.append("of a constant")
    if code in ("ADD", "QUANTIZE") and any(tensor.params != operator.outputs[0].params for tensor in operator.inputs):
        traits.append("rescaling")
    if operator.activation not in (None, code):
        traits.append(f"with {operator.activation}")
    return f"{code} {', '.join(traits)}".strip()


def operands(graph: Graph, operator: Operator) -> list[Tensor]:
    """The computed tensors that the operator reads, before any PAD."""
    return list(dict.fromkeys([graph.image_of(operator), *operator.sources[1:]]))


def tiny_network(graph: Graph, operator: Operator) -> Graph:
    """The operator with its own weights and scales, on a small image. Its inputs stand for `operands`, in order.

    A copy before and after it lets the compiler fuse and cascade it, as it does inside the real network.
    """
    sources = operands(graph, operator)
    steps = [operator] if sources[0] is operator.sources[0] else [graph.producers[operator.sources[0]], operator]
    shapes = _small_shapes(operator, sources)
    small = {tensor: replace(tensor, shape=shape) for tensor, shape in shapes.items()}
    shrunk = [_shrunk(step, small) for step in steps]
    inputs = [replace(small[tensor], name="input") for tensor in sources]
    outputs = [replace(small[tensor], name="output") for tensor in operator.outputs]
    before = [copy(port, small[tensor]) for port, tensor in zip(inputs, sources, strict=True)]
    after = [copy(small[tensor], port) for port, tensor in zip(outputs, operator.outputs, strict=True)]
    return with_qparams_stated(Graph([*before, *shrunk, *after], inputs, outputs))


def _size(operator: Operator) -> tuple[int, int]:
    return sum(tensor.values.size for tensor in operator.inputs), math.prod(operator.outputs[0].shape)


def _rank(operator: Operator) -> int:
    if operator.code == "DEPTHWISE_CONV_2D" and operator.weights.shape[1:3] == (1, 1) and not operator.activation:
        return 0
    return 1 if operator.code in CONVOLUTIONS else 2


def _small_shapes(operator: Operator, sources: list[Tensor]) -> dict[Tensor, tuple[int, ...]]:
    sides = [_small_sides(operator, sources, axis) for axis in (1, 2)]
    tensors = dict.fromkeys([*sources, *operator.sources, *operator.outputs])
    return {tensor: (1, sides[0][tensor], sides[1][tensor], tensor.shape[3]) for tensor in tensors}


def _small_sides(operator: Operator, sources: list[Tensor], axis: int) -> dict[Tensor, int]:
    source, result = sources[0], operator.outputs[0]
    if operator.code in ("CONCATENATION", "SPLIT_V") and operator.axis == axis:
        parts, whole = (operator.sources, result) if operator.code == "CONCATENATION" else (operator.outputs, source)
        cuts = {part: _cut(part.shape[axis]) for part in parts}
        cuts[whole] = sum(cuts[part] for part in parts)
    elif operator.code in ("RESHAPE", "MEAN") and source.shape[: axis + 1] != result.shape[: axis + 1]:
        cuts = {source: 0, result: 0}
    else:
        cut = _cut(source.shape[axis])
        cuts = dict.fromkeys([*sources, *operator.sources], cut)
        if operator.code in ("TRANSPOSE_CONV", RESIZE, BILINEAR, "DEPTH_TO_SPACE"):
            cuts[result] = 2 * cut
        else:
            cuts |= dict.fromkeys(operator.outputs, cut // getattr(operator.options, "strideH", 1))
    return {tensor: tensor.shape[axis] - cut for tensor, cut in cuts.items()}


def _cut(side: int) -> int:
    return max(side // _PERIOD - 1, 0) * _PERIOD


def _shrunk(operator: Operator, small: dict[Tensor, Tensor]) -> Operator:
    """With the constants that depend on the image's size made anew."""
    inputs = [small.get(tensor, tensor) for tensor in operator.inputs]
    outputs = [small[tensor] for tensor in operator.outputs]
    shape, options = outputs[0].shape, operator.options
    if operator.code == "TRANSPOSE_CONV":
        inputs[0] = Tensor.indices(shape)
    elif operator.code in (RESIZE, BILINEAR):
        inputs[1] = Tensor.indices(shape[1:3])
    elif operator.code == "RESHAPE":
        inputs[1], options = Tensor.indices(shape), type(options)(newShape=list(shape))
    elif operator.code == "SPLIT_V":
        inputs[1] = Tensor.indices([part.shape[operator.axis] for part in outputs])
    elif operator.code == "ADD" and inputs[1].is_constant and not operator.moves_zero_point:
        inputs[1] = replace(inputs[1], shape=shape, values=middle(inputs[1].values, shape))
    return Operator(operator.code, inputs, outputs, options)
