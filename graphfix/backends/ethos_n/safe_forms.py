"""Rewrites a TFLite stage into the few forms that TVM 0.18 and both of Arm's compilers translate rightly.

Arm's compilers merge, move and drop the operators that they regard as free: a change of scale or zero point, a clip on
its own, a concatenation. `miscompiles.py` lists how that goes wrong. They never do so to a depthwise convolution, so a
*copy*, a 1x1 depthwise convolution with weights of one, takes the place of each.

What remains, and why it is safe:

- CONV_2D and DEPTHWISE_CONV_2D, with a PAD before and an activation fused: one pass of the MAC engine, which has its
  own zero points and clamp. A wide kernel's output is no larger than its input.
- TRANSPOSE_CONV, DEPTH_TO_SPACE and a resize: the same pass, upsampling.
- LEAKY_RELU, LOGISTIC, TANH, pools, MEAN, and ADD of two different whole tensors: one kernel of the layer engine,
  which is never merged with another. `ranges.py` keeps each from wrapping around.
- CONCATENATION, SPLIT_V and RESHAPE, with no rescaling: addresses only. No concatenation feeds one on another axis,
  and only the first part of a split has several readers.
- QUANTIZE that changes nothing, of an input or of a resize: 25.03 skips it, which is right after an operator with
  one result, and 23.02 finds no second QUANTIZE to merge it with.
- Where the toolchain takes them, a bilinear resize, and a MUL of two different tensors that `products.py` has checked.
"""

from dataclasses import replace
from functools import partial

from ai_edge_litert import schema_py_generated as schema

from graphfix.backends.ethos_n.copies import copy, twin
from graphfix.backends.ethos_n.miscompiles import is_wide_and_growing
from graphfix.backends.ethos_n.padding import padded_beforehand
from graphfix.backends.ethos_n.products import without_wrapping
from graphfix.backends.ethos_n.ranges import within_range
from graphfix.backends.ethos_n.split_parts import without_shared_parts
from graphfix.backends.ethos_n.variant import Variant
from graphfix.backends.tflite.graph import ACTIVATIONS, BILINEAR, CONVOLUTIONS, RESIZE, Graph, Operator, Tensor

_STATES_ITS_QPARAMS = (*CONVOLUTIONS, "PAD", "ADD", "MUL", "QUANTIZE", "LEAKY_RELU", "LOGISTIC", "TANH")
"""The operators from which TVM learns the scale of the tensor that they read."""


def make_safe(graph: Graph, variant: Variant | None = None) -> Graph:
    """The same results, but for rounding."""
    graph, operators = with_unread_parts_as_outputs(graph), []
    for operator in graph.operators:
        for plain in _with_copies_as_arithmetic(operator):
            operators += [each for step in _with_copies_as_operands(graph, plain) for each in within_range(step)]
    graph = without_wrapping(Graph(operators, graph.inputs, graph.outputs))
    # The rules leave none of these, but a checkpoint of an earlier release may hold one.
    graph = padded_beforehand(graph, partial(is_wide_and_growing, graph))
    return with_qparams_stated(without_shared_parts(graph, variant))


def with_unread_parts_as_outputs(graph: Graph) -> Graph:
    """After the others. TVM crashes on a split with a part that nothing reads."""
    unread = [tensor for tensor in graph.producers if not graph.readers[tensor] and tensor not in graph.outputs]
    return Graph(graph.operators, graph.inputs, [*graph.outputs, *unread])


def _with_copies_as_arithmetic(operator: Operator) -> list[Operator]:
    source, result = operator.sources[0], operator.outputs[0]
    if operator.moves_zero_point:
        return [copy(source, result, added_steps=source.zero_point - result.zero_point)]
    if operator.code == "QUANTIZE" or operator.code in ACTIVATIONS:
        return [copy(source, result, operator.activation)]
    if operator.code == "ADD" and operator.activation:
        total = twin(result, "sum")
        return [
            Operator("ADD", operator.inputs, [total], schema.AddOptionsT()),
            copy(total, result, operator.activation),
        ]
    return [operator]


def _with_copies_as_operands(graph: Graph, operator: Operator) -> list[Operator]:
    copies, inputs = [], list(operator.inputs)
    for index, tensor in enumerate(operator.inputs):
        if _needs_a_copy(graph, operator, index):
            inputs[index] = replace(tensor, name=f"{operator.outputs[0].name}/operand_{index}")
            copies.append(copy(tensor, inputs[index]))
    return [*copies, replace(operator, inputs=inputs)]


def _needs_a_copy(graph: Graph, operator: Operator, index: int) -> bool:
    tensor = operator.inputs[index]
    if operator.code in ("ADD", "MUL"):  # TVM fails on ADD(x, x).
        return index == 1 and tensor is operator.inputs[0]
    maker = graph.producers.get(tensor)
    if operator.code == "CONCATENATION" and maker is not None and maker.code == "CONCATENATION":
        return maker.axis != operator.axis  # 23.02 merges the two, whatever their axes.
    return False


def with_qparams_stated(graph: Graph) -> Graph:
    """TVM takes the scale of an input, and of a resize's result, from what reads it. A QUANTIZE tells it."""
    stated = {tensor: twin(tensor, "stated") for tensor in graph.inputs if not _input_is_stated(graph, tensor)}
    operators = [Operator("QUANTIZE", [tensor], [result]) for tensor, result in stated.items()]
    for operator in graph.operators:
        operator = replace(operator, inputs=[stated.get(tensor, tensor) for tensor in operator.inputs])
        result = operator.outputs[0]
        if operator.code in (RESIZE, BILINEAR) and not _resize_is_stated(graph, result):
            resized = twin(result, "resized")
            operators += [replace(operator, outputs=[resized]), Operator("QUANTIZE", [resized], [result])]
        else:
            operators.append(operator)
    return Graph(operators, graph.inputs, graph.outputs)


def _input_is_stated(graph: Graph, tensor: Tensor) -> bool:
    readers = graph.readers[tensor]
    while len(readers) == 1 and readers[0].code == "RESHAPE":  # TVM looks through these.
        readers = graph.readers[readers[0].outputs[0]]
    # With several readers, TVM would also make several NPU functions.
    return len(readers) == 1 and readers[0].code in _STATES_ITS_QPARAMS


def _resize_is_stated(graph: Graph, result: Tensor) -> bool:
    codes = {reader.code for reader in graph.readers[result]}
    return result not in graph.outputs and codes <= {*_STATES_ITS_QPARAMS, "CONCATENATION"}
