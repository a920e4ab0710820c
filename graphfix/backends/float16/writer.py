"""Writes a stage as FP16 ONNX of opset 11 or 12, with float32 inputs and outputs.

ONNX's own converter has no way down for Split, Resize or Softmax, so the forms that changed are rewritten here.
"""

import numpy as np
import onnx

from graphfix.errors import GraphfixError
from graphfix.ir.builder import Builder
from graphfix.ir.convert import to_onnx
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, axis_of, parameter
from graphfix.ir.resizes import sampling
from graphfix.ir.runnable import sort_nodes

_IR_VERSION = 6
_NORMALIZATIONS = ("BatchNormalization", "InstanceNormalization")
_STAY_FLOAT32 = ["Clip", "Pad", "Resize", *_NORMALIZATIONS, "TopK", "Range", "Loop", "Scan"]
"""TensorRT 7 reads their constants as float32, whatever type the file gives."""


def to_float16(stage: Network, opset: int) -> onnx.ModelProto:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    network = stage.copy()
    for node in network.live_nodes():
        _respell(network, node)
    network.tidy()
    for node in network.nodes:
        known = onnx.defs.get_schema(node.op, opset).attributes
        node.attrs = {name: value for name, value in node.attrs.items() if name in known}
    model = to_onnx(network)
    model.ir_version = _IR_VERSION
    del model.opset_import[:]
    model.opset_import.add(domain="", version=opset)
    model = convert_float_to_float16(model, max_finite_val=65504, keep_io_types=True, op_block_list=_STAY_FLOAT32)
    sort_nodes(model.graph)  # The converter puts its Casts at the end.
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise GraphfixError(f"the model has no form in opset {opset}: {str(error).strip().splitlines()[0]}") from error
    return model


def _respell(network: Network, node: Node) -> None:
    build, source = Builder(network, node), node.inputs[0]
    if node.op == "Split":
        node.inputs, node.attrs["split"] = [source], [part.shape[axis_of(node)] for part in node.outputs]
    elif node.op in ("Squeeze", "Unsqueeze") or node.op.startswith("Reduce"):
        if (axes := parameter(node, 1)) is not None and axes.size:
            node.attrs["axes"] = axes.tolist()
        node.inputs = [source]
    elif node.op == "Reshape" and node.attrs.get("allowzero"):
        node.inputs = [source, build.constant(list(node.outputs[0].shape))]
    elif node.op == "Resize":
        form, sizes, nothing = sampling(node), np.array(node.outputs[0].shape), np.zeros(0, np.float32)
        if form is not None:
            node.attrs |= {"coordinate_transformation_mode": form, "nearest_mode": "floor"}
        # With scales, TensorRT 7.1 refuses aligned corners.
        by_scales = node.attrs.get("mode", "nearest") == "nearest" and not (sizes % source.shape).any()
        scales = [sizes / source.shape] if by_scales else [nothing, sizes]
        node.inputs = [source, *map(build.constant, [nothing, *scales])]
    elif node.op in ("Softmax", "LogSoftmax"):  # Until opset 13 it works on all axes from `axis` on.
        order, axis = list(range(len(source.shape))), axis_of(node, -1)
        order[axis], order[-1] = order[-1], order[axis]
        node.attrs["axis"] = len(order) - 1
        if axis != len(order) - 1:
            last = build.like(node, build.op("Transpose", source, perm=order))[0]
            network.replace(node.outputs[0], build.op("Transpose", last, perm=order))
