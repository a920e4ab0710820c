"""Changes one thing in a stage. If LiteRT's result changes and the compiled bytes do not, the compiler lost it."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace

import networkx as nx
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphfix import GraphfixError
from graphfix.backends.tflite.graph import BILINEAR, CONVOLUTIONS, POOLS, RESIZE, Graph
from graphfix.backends.tflite.simulator import Simulator

_KEEP_QPARAMS = (*POOLS, RESIZE, BILINEAR, "CONCATENATION", "SPLIT_V", "RESHAPE", "PAD", "MEAN", "DEPTH_TO_SPACE")
_HAVE_FIXED_QPARAMS = ("LOGISTIC", "TANH")
_ZERO_POINT_STEP, _SCALE_FACTOR = 23, np.float32(1.25)


def lost_mutations(graph, drivers, **options):
    """The mutations that each driver lost, and how many were tried, by what became of them."""
    rng = np.random.default_rng(0)
    inputs = [rng.integers(-128, 128, tensor.shape, np.int8) for tensor in graph.inputs]
    results = Simulator(graph.to_bytes(), "the stage").run(inputs)
    compiled = {driver: driver.compile(graph, **options) for driver in drivers}
    for driver in drivers:  # Or the comparison below could never fail.
        assert driver.compile(_copy(graph), **options) == compiled[driver], "the compiler is not deterministic"
    lost, counts = [], Counter()
    for label, mutant in mutations(graph):
        if all(map(np.array_equal, Simulator(mutant.to_bytes(), label).run(inputs), results)):
            counts["without effect"] += 1
            continue
        for driver in drivers:
            try:
                outcome = "lost" if driver.compile(mutant, **options) == compiled[driver] else "kept"
            except GraphfixError:
                outcome = "refused"
            counts[outcome] += 1
            if outcome == "lost":
                lost.append(f"{driver.release}: {label}")
    return lost, counts


def mutations(graph):
    """Each with a label. Every one starts from a fresh copy."""
    for index, group in enumerate(_qparams_groups(graph)):
        for what, change in (("zero point", _move_zero_point), ("scale", _widen_scale)):
            mutant = _copy(graph)
            change(_qparams_groups(mutant)[index])
            _restate_constants(mutant)
            yield f"the {what} of {group[0].name}", mutant
    for index, operator in enumerate(graph.operators):
        where = f"{operator.code} for {operator.outputs[0].name}"
        for what, change in (("clamp", _toggle_clamp), ("constant", _change_constant), ("source", _swap_source)):
            mutant = _copy(graph)
            if change(mutant, mutant.operators[index]):
                yield f"the {what} of {where}", Graph(mutant.operators, mutant.inputs, mutant.outputs)


def _copy(graph):
    return deepcopy(graph)


def _qparams_groups(graph):
    """Tensors that must share a scale and a zero point, less those that an operator fixes."""
    links = nx.Graph()
    links.add_nodes_from(graph.readers)
    for operator in graph.operators:
        source, result = operator.sources[0], operator.outputs[0]
        if operator.code in _KEEP_QPARAMS or (operator.code == "QUANTIZE" and source.params == result.params):
            nx.add_path(links, [*operator.sources, *operator.outputs])
    fixed = {operator.outputs[0] for operator in graph.operators if operator.code in _HAVE_FIXED_QPARAMS}
    groups = [group for group in nx.connected_components(links) if not group & fixed]
    return [[tensor for tensor in graph.readers if tensor in group] for group in groups]


def _move_zero_point(group):
    for tensor in group:
        tensor.zero_point += _ZERO_POINT_STEP if tensor.zero_point < 0 else -_ZERO_POINT_STEP


def _widen_scale(group):
    for tensor in group:
        tensor.scales = tensor.scales * _SCALE_FACTOR


def _restate_constants(graph):
    """TFLite ties a bias's scale to the input's, and a move's scalar to its two zero points."""
    for operator in graph.operators:
        source, result = operator.sources[0], operator.outputs[0]
        if operator.code in CONVOLUTIONS:
            operator.bias.scales = source.scales * operator.weights.scales
        elif operator.moves_zero_point:
            steps = source.zero_point - result.zero_point
            operator.inputs[1] = replace(
                operator.inputs[1],
                values=np.array([np.sign(steps)], np.int8),
                scales=source.scales * max(abs(steps), 1),
                zero_point=0,
            )


def _toggle_clamp(graph, operator):
    if operator.code not in ("CONV_2D", "DEPTHWISE_CONV_2D") and not (operator.code == "ADD" and operator.activation):
        return False
    kinds = schema.ActivationFunctionType
    operator.options.fusedActivationFunction = (
        kinds.RELU if operator.activation == "RELU_N1_TO_1" else kinds.RELU_N1_TO_1
    )
    return True


def _change_constant(graph, operator):
    """The largest weight of the last filter, which the read-back does not see, or the largest value added."""
    if operator.code not in (*CONVOLUTIONS, "ADD") or not operator.inputs[1].is_constant or operator.moves_zero_point:
        return False
    constant = operator.inputs[1]
    constant.values = constant.values.copy()
    part = np.moveaxis(constant.values, 3 if operator.code in ("DEPTHWISE_CONV_2D", "ADD") else 0, 0)[-1]
    place = np.unravel_index(np.abs(part.astype(int)).argmax(), part.shape)
    part[place] = -100 if part[place] > 0 else 100
    return True


def _swap_source(graph, operator):
    """For the latest other tensor that could stand there."""
    source = operator.sources[-1]
    earlier = graph.operators[: graph.operators.index(operator)]
    known = [*graph.inputs, *(tensor for maker in earlier if maker.code != "PAD" for tensor in maker.outputs)]
    twins = [t for t in known if t is not source and (t.shape, t.params) == (source.shape, source.params)]
    if not twins or graph.image_of(operator) is not operator.sources[0]:
        return False
    operator.inputs[operator.inputs.index(source)] = twins[-1]
    return True
