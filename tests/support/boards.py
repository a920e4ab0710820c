"""Stand-ins for healthy boards and for faulty ones. Each gives a stage's outputs for its inputs."""

from dataclasses import replace

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from graphfix.backends.ethos_n.simulator import NpuArithmetic
from graphfix.backends.tflite.graph import Graph
from graphfix.backends.tflite.simulator import in_litert

on_the_npu = NpuArithmetic()


def without_xnnpack(graph, inputs):
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=graph.to_bytes(), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for detail, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], values)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def with_xnnpack(graph, inputs):
    return in_litert(graph, "the stage")(inputs)


def _dense_layers(graph):
    return [each for each in graph.operators if each.code == "CONV_2D" and each.weights.shape[0] > 1]


def _with_changed(graph, old, new, inputs):
    changed = Graph([new if each is old else each for each in graph.operators], graph.inputs, graph.outputs)
    return on_the_npu(changed)(inputs)


def wrong_half(graph, inputs, place):
    """One layer's result has its first half of the channels twice, as where a split's offset is lost."""
    layer = _dense_layers(graph)[int(place * len(_dense_layers(graph)))]
    order = np.arange(layer.weights.shape[0]) % -(-layer.weights.shape[0] // 2)
    return _with_changed(graph, layer, _with_filters(layer, order), inputs)


def scrambled_filters(graph, inputs, place):
    layer = _dense_layers(graph)[int(place * len(_dense_layers(graph)))]
    values = np.random.default_rng(0).permuted(layer.weights.values.reshape(layer.weights.shape[0], -1), axis=1)
    weights = replace(layer.weights, values=values.reshape(layer.weights.shape))
    return _with_changed(graph, layer, replace(layer, inputs=[layer.inputs[0], weights, layer.bias]), inputs)


def zero_point_off_by_8(graph, inputs, place):
    layer = _dense_layers(graph)[int(place * len(_dense_layers(graph)))]
    steps = np.rint(8 * layer.outputs[0].scales[0] / layer.bias.scales).astype(np.int32)
    bias = replace(layer.bias, values=layer.bias.values + steps)
    return _with_changed(graph, layer, replace(layer, inputs=[*layer.inputs[:2], bias]), inputs)


def stale_buffer(graph, inputs, place):
    """The NPU reads what an earlier frame left: here the same picture, moved."""
    return on_the_npu(graph)([np.roll(values, max(int(place * values.shape[2]), 1), axis=2) for values in inputs])


def _with_filters(layer, order):
    def taken(tensor):
        scales = tensor.scales[order] if len(tensor.scales) > 1 else tensor.scales
        return replace(tensor, values=tensor.values[order], scales=scales)

    return replace(layer, inputs=[layer.inputs[0], taken(layer.weights), taken(layer.bias)])


HEALTHY = (with_xnnpack, without_xnnpack)
FAULTS = (wrong_half, zero_point_off_by_8, stale_buffer, scrambled_filters)
