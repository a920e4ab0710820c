"""Folds QuantizeLinear and DequantizeLinear nodes into the tensors they describe."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.movement import only_moves
from graphfix.ir.network import Provenance
from graphfix.ir.nodes import (
    Node,
    Tensor,
    clip_bounds,
    constant,
    consumers,
    has_constant_parameters,
    kind,
    parameter,
    producer,
    variables,
)
from graphfix.ir.pattern import Match, op
from graphfix.ir.quant_params import INT8_MIN, QuantParams
from graphfix.passes.base import Fidelity, Rewrite

_KEEPS_QPARAMS = ("MaxPool", "Resize", "Concat", "Pad")


@dataclass(frozen=True)
class FoldQdq(Rewrite):
    """Remove Q/DQ pairs, and keep their scales as the parameters of the integer operators to come.

    Weights become floats that int8 holds exactly. Of several pairs in a row, the first gives the
    parameters. A Relu or Clip that a quantizer had absorbed into its range is put back. The float graph no
    longer rounds; once it is quantized again, it rounds as before.
    """

    name = "fold-qdq"
    fidelity = Fidelity.APPROXIMATE
    pattern = op("DequantizeLinear", "steps")

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, provenance = match.node, match.network.provenance
        if parameter(node, 1) is None or node.attrs.get("block_size"):
            match.decline("its scale is computed at run time, or set by block")
        steps = _constant_steps(match["steps"])
        if steps is not None:
            return _dequantized_constant(node, steps, build, provenance)
        params = _params(node, match["steps"])
        if params is None:
            match.decline("an activation's scale must be one number, for 8-bit integers")
        result = _float_form(match, match["steps"], params, build)
        takes_name = match.network.must_keep_name(node.outputs[0]) or not match.network.is_used(result)
        provenance.qparams.setdefault(result.name, params)
        if takes_name:
            provenance.qparams.setdefault(node.outputs[0].name, params)
        return result


def _along_axis(node: Node, index: int, rank: int) -> np.ndarray:
    values = parameter(node, index)
    if values is None or values.size == 1:
        return np.zeros((), np.float32) if values is None else values.reshape(()).astype(np.float32)
    shape = [1] * rank
    shape[node.attrs.get("axis", 1)] = -1
    return values.reshape(shape).astype(np.float32)


def _constant_steps(steps: Tensor) -> np.ndarray | None:
    """Stored integers, or float weights that the model quantizes itself, as training with Q/DQ leaves them."""
    quantizer = producer(steps)
    if quantizer is None or kind(quantizer) != "QuantizeLinear":
        return constant(steps)
    if variables(quantizer) or steps.dtype not in (np.int8, np.uint8):
        return None
    weights, limits = quantizer.inputs[0].values, np.iinfo(steps.dtype)
    rounded = np.rint(weights / _along_axis(quantizer, 1, weights.ndim)) + _along_axis(quantizer, 2, weights.ndim)
    return np.clip(rounded, limits.min, limits.max)


def _dequantized_constant(node: Node, steps: np.ndarray, build: Builder, provenance: Provenance) -> Tensor:
    centred = steps.astype(np.float64) - _along_axis(node, 2, steps.ndim)
    result = build.constant(centred * _along_axis(node, 1, steps.ndim))
    if centred.ndim > 1 and np.abs(centred).max() <= -INT8_MIN:
        provenance.weight_scales[result.name] = node.inputs[1].values.reshape(-1).astype(np.float32)
    return result


def _params(node: Node, steps: Tensor) -> QuantParams | None:
    scale, zero_point = parameter(node, 1), parameter(node, 2)
    if scale is None or scale.size != 1 or steps.dtype not in (np.int8, np.uint8):
        return None
    shift = INT8_MIN if steps.dtype == np.uint8 else 0
    return QuantParams(scale.item(), (0 if zero_point is None else int(zero_point.item())) + shift)


def _float_form(match: Match, steps: Tensor, params: QuantParams, build: Builder) -> Tensor:
    """The float tensor that these integers stand for."""
    maker = producer(steps)
    if maker is not None and (only_moves(maker) or kind(maker) in _KEEPS_QPARAMS) and variables(maker):
        if maker.op == "Pad" or (maker.op == "Concat" and len(variables(maker)) < len(maker.inputs)):
            match.decline(f"a {maker.op} puts integer constants into its input")
        inputs = [
            _float_form(match, t, params, build) if t.inputs or t in match.network.inputs else t for t in maker.inputs
        ]
        return build.like(maker, *inputs)[maker.outputs.index(steps)]
    if maker is None or kind(maker) != "QuantizeLinear" or not has_constant_parameters(maker):
        match.decline("its input arrives as integers")
    if _params(maker, steps) != params:
        match.decline("it reads integers with other parameters than they were written with")
    source = maker.inputs[0]
    if params.zero_point == INT8_MIN and _may_be_negative(source, match.network.provenance):
        # One Clip for all readers of the integers, or the layer before could not quantize straight to their range.
        bounds = (0.0, float(np.float32(params.high)))
        made = (reader.outputs[0] for reader in consumers(source) if clip_bounds(reader) == bounds)
        return next(made, None) or build.op("Clip", source, *bounds)
    return source


def _may_be_negative(tensor: Tensor, provenance: Provenance) -> bool:
    maker = producer(tensor)
    if maker is None or provenance.qparams.get(tensor.name, QuantParams(1, 0)).zero_point == INT8_MIN:
        return False
    if bounds := clip_bounds(maker):
        return bounds[0] < 0
    if only_moves(maker) or kind(maker) in (*_KEEPS_QPARAMS, "GlobalAveragePool", "AveragePool", "ReduceMean"):
        return any(_may_be_negative(source, provenance) for source in variables(maker))
    return kind(maker) not in ("Sigmoid", "HardSigmoid", "Softmax")
