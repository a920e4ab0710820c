"""The Jetson TX2's GPU, through TensorRT 7.1 of JetPack 4.4.

The rules follow the operator table of its ONNX parser: `operators.md` in onnx-tensorrt, branch 7.1.
"""

from __future__ import annotations

import numpy as np

from graphfix import passes
from graphfix.backends.tensorrt import TensorRtBackend
from graphfix.config.options import Options
from graphfix.ir.nodes import Node, constant, kind, parameter, static_shape, variables
from graphfix.ir.resizes import sampling
from graphfix.ir.windows import explicit_pads
from graphfix.targets import common
from graphfix.targets.base import Target, Violation
from graphfix.targets.common import vendor_rule as _rule
from graphfix.targets.export_rules import shape_text

_OPSET = 11
_CHANNEL_MULTIPLE = 8
# Loop and Scan are in the table too, but graphfix does not convert their bodies to this opset.
_OPERATORS = frozenset(
    """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip Concat
    Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace DequantizeLinear Div Elu Equal Erf Exp Expand
    Flatten Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater GRU HardSigmoid Identity InstanceNormalization
    LeakyRelu Less Log LogSoftmax LRN LSTM MatMul Max MaxPool Mean Min Mul Neg Not Or Pad Pow PRelu QuantizeLinear
    RandomUniform RandomUniformLike Range ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize RNN Selu Shape Sigmoid Sin Sinh Size Slice Softmax Softplus
    Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)
_TYPES = ("float32", "float16", "int8", "bool", "int32", "int64")
_CONSTANT_INPUTS = {
    **dict.fromkeys(("Clip", "ConvTranspose", "InstanceNormalization", "QuantizeLinear", "DequantizeLinear"), (1, 2)),
    **dict.fromkeys(("Split", "Squeeze", "Unsqueeze", "TopK"), (1,)),
    **dict.fromkeys((name for name in sorted(_OPERATORS) if name.startswith("Reduce")), (1,)),
    "Slice": (3,),
}


def _operator(node: Node) -> Violation | None:
    return None if kind(node) in _OPERATORS else Violation(kind(node), "an operator that TensorRT 7.1 parses")


def _tensors(node: Node) -> Violation | None:
    for tensor in (tensor for tensor in [*variables(node), *node.outputs] if tensor.name):
        if static_shape(tensor) is None or tensor.dtype is None:
            return Violation(f"shape {shape_text(tensor.shape)}", "a shape that is known ahead")
        if np.dtype(tensor.dtype).name not in _TYPES:
            return Violation(f"a {np.dtype(tensor.dtype).name} tensor", ", ".join(_TYPES))
    return None


def _constant_inputs(node: Node) -> Violation | None:
    given = [node.inputs[index] for index in _CONSTANT_INPUTS[node.op] if index < len(node.inputs)]
    is_computed = any(tensor.name and constant(tensor) is None for tensor in given)
    return Violation("computed parameters", "constant ones") if is_computed else None


def _window(node: Node) -> Violation | None:
    axes = len(node.inputs[0].shape) - 2
    if node.op == "AveragePool" and set(node.attrs.get("dilations", [1])) != {1}:
        return Violation("a dilated mean", f"none, in opset {_OPSET}")
    return None if axes in (2, 3) else Violation(f"a {axes}-D window", "2-D or 3-D")


def _pad(node: Node) -> Violation | None:
    sides, value, mode = explicit_pads(node), parameter(node, 2), node.attrs.get("mode", "constant")
    is_zeros = mode == "constant" and (value is None or not value.any())
    if sides is not None and is_zeros and not sides[:, :-2].any() and parameter(node, 3) is None:
        return None
    return Violation(f"this {mode} padding", "zeros on the last two axes")


def _resize(node: Node) -> Violation | None:
    if sampling(node) == "asymmetric":
        return None
    seen = f"{node.attrs.get('mode', 'nearest')}, {node.attrs.get('coordinate_transformation_mode', 'half_pixel')}"
    return Violation(seen, "nearest rounded down, or linear, with asymmetric coordinates")


_RULES = (
    _rule("TR101", "unsupported-operator", (), _operator, "expand-activations",
          "TensorRT 7.1's parser has no such operator.", final=True),
    _rule("TR102", "tensor-type", (), _tensors, None,
          "Tensors are float, int8, bool or integer, and graphfix gives the engine fixed shapes.", final=True),
    _rule("TR103", "computed-parameters", tuple(_CONSTANT_INPUTS), _constant_inputs, None,
          "Bounds, axes, scales and a deconvolution's weights must be constants."),
    _rule("TR201", "window-axes", ("Conv", "ConvTranspose", "AveragePool"), _window, None,
          "Convolutions and average pools are 2-D or 3-D."),
    _rule("TR301", "pad-form", ("Pad",), _pad, "fold-pad", "A Pad adds zeros on the last two axes."),
    _rule("TR302", "resize-mode", ("Resize",), _resize, "lower-resize",
          "A resize is nearest or linear, with asymmetric coordinates."),
)  # fmt: skip


def jetson_tx2(options: Options) -> Target:
    # These run on the whole model, since the GPU takes the head too.
    lowering = [passes.ExpandActivations(), passes.UnalignCorners(), passes.LowerResize()]
    compression = common.compression(options, _CHANNEL_MULTIPLE)
    ignored = [*common.ETHOS_N_OPTIONS, *common.ETHOS_U_OPTIONS, "silu", "attention", "ranges", "symmetric"]
    if not (options.prune or options.choices.prune):
        ignored.append("align")
    return Target(
        name="jetson-tx2",
        description="NVIDIA Jetson TX2, TensorRT 7.1 (JetPack 4.4), FP16",
        rules=_RULES,
        prepare=[*common.to_plain_float(), *(common.to_feature_maps() if compression else []), *lowering],
        passes=[
            *([passes.TraceMovement()] if compression else []),
            passes.FoldPad(),
            passes.FoldAffine(),
            *compression,
        ],
        backend=TensorRtBackend(opset=_OPSET),
        ignored_options=ignored,
    )
