"""Moves each bias so that a channel's mean in int8 is its mean in float."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.ir.builder import Builder
from graphfix.ir.filters import Filter
from graphfix.ir.nodes import variables
from graphfix.ir.runtime import observe
from graphfix.ir.scales import INT8_MAX, INT8_MIN, Grid
from graphfix.ir.stepper import Stepper
from graphfix.quantize.sharing import is_clipped_at_once, keeps_grid, moves_zero_point
from graphfix.quantize.stage import IntegerStage, moved_amount
from graphfix.quantize.weights import bias_steps


def correct_biases(stage: IntegerStage, samples: Sequence[Feeds]) -> IntegerStage:
    """Layer by layer, on the rounded outputs of the layers already corrected. `samples` feed the stage."""
    convs = {n.outputs[0].name: conv for n in stage.network.nodes if (conv := Filter.of(n))}
    wanted = {name: np.zeros(conv.output_count) for name, conv in convs.items() if not conv.only_copies}
    if not wanted:
        return stage
    for seen in observe(stage.network, list(wanted), samples):
        for name, total in wanted.items():
            total += seen[name].mean(axis=(0, 2, 3)) / len(samples)

    network, filters = stage.network.copy(), dict(stage.filters)
    stepper = Stepper(network, samples)
    for name, inputs in stepper.values.items():
        stepper.values[name] = [_round(values.copy(), stage.grids[name]) for values in inputs]
    for node in network.nodes:
        name, build = node.outputs[0].name, Builder(network, node)
        if name in convs:
            rounded = filters[name].as_float(convs[name])
            node.inputs = [
                node.inputs[0],
                build.constant(rounded.stored_weights()),
                build.constant(rounded.offsets),
            ]
        elif moves_zero_point(network, node):
            node.inputs = [*variables(node), build.constant(moved_amount(node, stage.grids))]
        stepper.step(node)
        if name in wanted:
            error = wanted[name] - np.mean([values.mean(axis=(0, 2, 3)) for values in stepper.values[name]], axis=0)
            scales = filters[name].bias_scales
            bias = bias_steps(filters[name].bias * scales.astype(np.float64) + error, scales)
            change = ((bias - filters[name].bias) * scales).astype(np.float32)[:, None, None]
            filters[name] = replace(filters[name], bias=bias)
            for values in stepper.values[name]:
                values += change
        if not (keeps_grid(network, node) or node.op == "Concat" or is_clipped_at_once(network, node.outputs[0])):
            for values in stepper.values[name]:
                _round(values, stage.grids[name])
    return replace(stage, filters=filters)


def _round(values: np.ndarray, grid: Grid) -> np.ndarray:
    """In place."""
    values *= np.float32(1 / grid.scale)
    np.rint(values, out=values)
    np.clip(values, INT8_MIN - grid.zero_point, INT8_MAX - grid.zero_point, out=values)
    values *= np.float32(grid.scale)
    return values
