"""The operators that a library has: TVM's kernels for fixed shapes, and the runtime's own for the rest."""

import numpy as np

from graphfix.ir.nodes import Node, kind, static_shape, variables

MAX_RANK = 8
_COMPILED = (
    "Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization BitShift BitwiseAnd "
    "BitwiseNot BitwiseOr BitwiseXor Cast Ceil Clip Concat Conv ConvTranspose Cos Cosh CumSum DepthToSpace "
    "DequantizeLinear Div Einsum Elu Equal Erf Exp Expand Flatten Floor Gather Gelu Gemm GlobalAveragePool "
    "GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid HardSwish Hardmax "
    "Identity InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax "
    "LpPool MatMul MatMulInteger Max MaxPool MaxRoiPool MeanVarianceNormalization Min Mish Mod Mul Neg Not Or PRelu "
    "Pad Pow QuantizeLinear Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
    "ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize RoiAlign Round Selu Shrink Sigmoid Sign Sin Sinh Slice "
    "Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Tan Tanh ThresholdedRelu Tile Transpose Trilu "
    "Unsqueeze Where Xor"
)
_OF_ONNXRUNTIME = (
    "Attention BiasGelu DequantizeLinear EmbedLayerNormalization FastGelu Gelu GridSample MatMulInteger16 Pad "
    "QuantizeLinear SkipLayerNormalization Trilu"
)
COMPILED = frozenset([*_COMPILED.split(), *(f"com.microsoft.{name}" for name in _OF_ONNXRUNTIME.split())])
_PLAIN = (
    "Abs Add And Atan Cast Ceil Clip ConstantOfShape Cos Div Equal Erf Exp Expand Floor Greater GreaterOrEqual "
    "Identity Less LessOrEqual Log MatMul Max Min Mul Neg NonZero Not Or Pad Pow Range Relu Round Sigmoid Sign Sin "
    "Size Slice Sqrt Squeeze Sub Tanh Tile Transpose Unsqueeze Where Xor"
)
IN_THE_RUNTIME: dict[str, dict[str, int | str]] = {
    **{name: {} for name in _PLAIN.split()},
    **{name: {"axis": 0} for name in ("Concat", "Gather", "GatherElements", "Split")},
    **{name: {"axis": 0, "keepdims": 1, "select_last_index": 0} for name in ("ArgMax", "ArgMin")},
    **{name: {"keepdims": 1, "noop_with_empty_axes": 0} for name in ("ReduceMax", "ReduceMin", "ReduceSum")},
    "Flatten": {"axis": 1},
    "GatherND": {"batch_dims": 0},
    "Mod": {"fmod": 0},
    "NonMaxSuppression": {"center_point_box": 0},
    "Reshape": {"allowzero": 0},
    "ScatterElements": {"reduction": "none", "axis": 0},
    "ScatterND": {"reduction": "none"},
    "Shape": {"start": 0, "end": MAX_RANK},
    "TopK": {"axis": -1, "largest": 1},
}
"""With the attributes that it reads, in its order, and their defaults."""
_NEVER_COMPILED = IN_THE_RUNTIME.keys() - COMPILED
_ONLY_VALUES = {
    "BatchNormalization": ("training_mode", 0),
    "DequantizeLinear": ("block_size", 0),
    "QuantizeLinear": ("block_size", 0),
    "RoiAlign": ("mode", "avg"),
}
_RUNTIME_TYPES = {"float32", "float64", "int64", "int32", "int8", "uint8", "bool"}
TYPES = _RUNTIME_TYPES | {"float16", "int16", "uint16"}
_SHAPED_BY_THE_REST = ("Reshape", "Slice", "Expand", "Pad", "Tile", "Split", "Squeeze", "Unsqueeze")


def has_fixed_shapes(node: Node) -> bool:
    return all(static_shape(tensor) is not None for tensor in [*node.inputs, *node.outputs] if tensor.name)


def needs_runtime(node: Node) -> bool:
    """TVM's kernels have fixed shapes, and check no index."""
    if kind(node) in _NEVER_COMPILED or not has_fixed_shapes(node):
        return True
    computed = {tensor.name for tensor in variables(node)}
    if kind(node) == "Gather":
        return node.inputs[1].name in computed
    return kind(node) in _SHAPED_BY_THE_REST and any(tensor.name in computed for tensor in node.inputs[1:])


def what_is_lacking(node: Node) -> str | None:
    """None if a library has the node as it is."""
    in_runtime = needs_runtime(node)
    types = {np.dtype(t.dtype).name if t.dtype else "untyped" for t in [*node.inputs, *node.outputs] if t.name}
    unusual = [f" with {name} values" for name in sorted(types - (_RUNTIME_TYPES if in_runtime else TYPES))]
    key, usual = ("mode", "constant") if in_runtime and node.op == "Pad" else _ONLY_VALUES.get(node.op, ("", None))
    unusual += [f" with {key} {node.attrs[key]}"] if node.attrs.get(key, usual) != usual else []
    unusual += [" that takes a mean"] * (node.attrs.get("reduction") == "mean" and in_runtime)
    unusual += [" with its statistics"] * (node.op == "LayerNormalization" and any(t.name for t in node.outputs[1:]))
    # onnxruntime and TVM pad as if it had no dilation, and so give fewer values than the model says.
    is_dilated = node.op.endswith("Pool") and max(node.attrs.get("dilations", [1])) > 1
    unusual += [" with both dilations and auto_pad"] * (
        is_dilated and node.attrs.get("auto_pad", "").startswith("SAME")
    )
    if kind(node) in (IN_THE_RUNTIME if in_runtime else COMPILED) and not unusual:
        return None
    form = kind(node) + "".join(unusual[:1])
    if in_runtime:
        return f"its sizes or indices depend on the data, and the library has no {form} for that case"
    return f"the library has no {form}"
