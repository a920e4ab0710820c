"""The Jetson TX2's GPU, through TensorRT 7.1 of JetPack 4.4, or 8.2 of JetPack 4.6.

The rules follow its ONNX parser: builtin_op_importers.cpp and onnx2trt_utils.cpp in onnx-tensorrt, 7.1 and 8.2-GA.
"""

from functools import partial

import numpy as np

from graphfix import passes
from graphfix.backends.tensorrt import TensorRtBackend
from graphfix.config.options import ResolvedOptions
from graphfix.errors import GraphfixError
from graphfix.ir.nodes import Node, constant, is_feature_map, kind, optional_input, parameter, static_shape, variables
from graphfix.ir.resizes import is_sized_alike, sampling
from graphfix.ir.windows import Window, explicit_pads
from graphfix.targets import common
from graphfix.targets.base import Rule, Target, Violation, listed_rule as _rule
from graphfix.targets.export_rules import shape_text

_OPSET = 11
_CHANNEL_MULTIPLE = 8
# Loop and Scan are in the table too, but graphfix does not convert their bodies to this opset.
_OPERATORS = frozenset(
    """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip Concat
    Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace DequantizeLinear Div Elu Equal Erf Exp Expand
    Flatten Floor Gather Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GRU HardSigmoid Identity
    InstanceNormalization LeakyRelu Less Log LogSoftmax LRN LSTM MatMul Max MaxPool Mean Min Mul Neg Not Or Pad Pow
    PRelu QuantizeLinear RandomUniform RandomUniformLike Range
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize RNN Selu Shape Sigmoid Sin Sinh Size Slice Softmax Softplus
    Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)
_SINCE_8_2 = frozenset(
    "CumSum GatherElements GatherND IsNaN LpNormalization LpPool ReverseSequence Round Sign".split()  # noqa: SIM905
)
_JETPACKS = {"7.1": "4.4", "8.2": "4.6"}
_ETHOS_N_DRIVERS = ("23.02", "25.03")
_TYPES = ("float32", "float16", "int8", "bool", "int32", "int64")
_CONSTANT_INPUTS = {
    **dict.fromkeys(
        ("Clip", "Conv", "ConvTranspose", "InstanceNormalization", "QuantizeLinear", "DequantizeLinear"), (1, 2)
    ),
    **dict.fromkeys(("Split", "Squeeze", "Unsqueeze", "TopK"), (1,)),
    **dict.fromkeys((name for name in sorted(_OPERATORS) if name.startswith("Reduce")), (1,)),
    "Slice": (3,),
    "CumSum": (1,),
}


def _operator(version: str, node: Node) -> Violation | None:
    if kind(node) in _OPERATORS or (version == "8.2" and kind(node) in _SINCE_8_2):
        return None
    return Violation(kind(node), f"an operator that TensorRT {version} parses")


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
    return None if axes in (1, 2, 3) else Violation(f"a {axes}-D window", "one, two or three axes")


def _pool(node: Node) -> Violation | None:
    if set(node.attrs.get("dilations", [1])) != {1}:
        return Violation(f"dilation {shape_text(node.attrs['dilations'])}", "none")
    if len(node.outputs) > 1:
        return Violation("an output of indices", "values only")
    if not is_feature_map(node.inputs[0]):
        return None
    window, given = Window.of(node), node.attrs.get("pads", [0] * 4)
    for axis in (0, 1):
        # The size by the formula of opset 11, which also counts a window that starts beyond the image.
        steps = -(-(window.size[axis] + sum(given[axis::2]) - window.extent[axis]) // window.strides[axis])
        if node.attrs.get("ceil_mode") and steps >= window.output[axis]:
            return Violation("ceil mode with a last window beyond the image", "explicit pads")
    pads = given if node.attrs.get("ceil_mode") else window.pads
    if node.op == "AveragePool" and not {pads[2] - pads[0], pads[3] - pads[1]} <= {0, 1}:
        return Violation(f"pads {','.join(map(str, pads))}", "equal pads, or one more at the end")
    return None


def _gemm(version: str, node: Node) -> Violation | None:
    return Violation("no input C", "a bias") if version == "7.1" and optional_input(node, 2) is None else None


def _pad(version: str, node: Node) -> Violation | None:
    sides, value, mode = explicit_pads(node), parameter(node, 2), node.attrs.get("mode", "constant")
    if version == "8.2":
        is_taken, limit = sides is not None and mode != "wrap" and sides.min() >= 0, "a constant, edges or a reflection"
    else:
        is_zeros = mode == "constant" and (value is None or not value.any())
        is_taken, limit = sides is not None and is_zeros and not sides[:, :-2].any(), "zeros on the last two axes"
    return None if is_taken and parameter(node, 3) is None else Violation(f"this {mode} padding", limit)


def _resize(version: str, node: Node) -> Violation | None:
    """7.1 has one switch, to align the corners, and its parser sets that for asymmetric coordinates."""
    mode = node.attrs.get("mode", "nearest")
    coordinates = node.attrs.get("coordinate_transformation_mode", "half_pixel")
    if version == "7.1":
        is_taken = sampling(node) in (("asymmetric",) if mode == "nearest" else ("half_pixel", "align_corners"))
        limit = "nearest with asymmetric coordinates rounded down, or linear with half-pixel ones or aligned corners"
    else:
        is_plain = coordinates in ("asymmetric", "half_pixel", "align_corners") and is_sized_alike(node)
        is_taken = is_plain or sampling(node) is not None
        limit = "nearest or linear, with asymmetric or half-pixel coordinates or aligned corners"
    return None if is_taken else Violation(f"{mode}, {coordinates}", limit)


def _rules(version: str) -> list[Rule]:
    return [
        _rule("TR101", "unsupported-operator", (), partial(_operator, version), "expand-activations",
              "TensorRT's parser has no such operator.", final=True),
        _rule("TR102", "tensor-type", (), _tensors, None,
              "Tensors are float, int8, bool or integer, and graphfix gives the engine fixed shapes.", final=True),
        _rule("TR103", "computed-parameters", tuple(_CONSTANT_INPUTS), _constant_inputs, None,
              "Bounds, axes, scales and a convolution's weights must be constants."),
        _rule("TR201", "window-axes", ("Conv", "ConvTranspose", "AveragePool", "MaxPool"), _window, None,
              "Convolutions and pools slide along one, two or three axes."),
        _rule("TR202", "pool-form", ("AveragePool", "MaxPool"), _pool, "spell-out",
              "A pool has no dilation, no indices and no window beyond the image. A mean is padded evenly."),
        _rule("TR203", "gemm-without-bias", ("Gemm",), partial(_gemm, version), "spell-out",
              "TensorRT 7.1 reads a Gemm's optional third input whether or not it is there."),
        _rule("TR301", "pad-form", ("Pad",), partial(_pad, version), "fold-pad",
              "With TensorRT 7.1, a Pad adds zeros on the last two axes. 8.2 has every mode but wrap."),
        _rule("TR302", "resize-mode", ("Resize",), partial(_resize, version), "lower-resize",
              "A resize is nearest or linear. TensorRT 7.1 takes asymmetric coordinates for nearest only, "
              "and no others for it."),
    ]  # fmt: skip


def jetson_tx2(options: ResolvedOptions) -> Target:
    ignored = [*common.ETHOS_N_OPTIONS, *common.ETHOS_U_OPTIONS, "silu", "attention", "norms", "ranges", "symmetric"]
    version = "7.1"
    if options.driver not in _ETHOS_N_DRIVERS:
        if (version := options.driver) not in _JETPACKS:
            raise GraphfixError(f"--driver is {version!r}; for jetson-tx2, choose TensorRT {' or '.join(_JETPACKS)}")
        ignored.remove("driver")
    if not (options.prune or options.choices.prune):
        ignored.append("align")
    # These run on the whole model, since the GPU takes the head too.
    lowering = [passes.ExpandActivations(), passes.SpellOut(), passes.LowerResize()]
    compression = common.compression(options, _CHANNEL_MULTIPLE)
    return Target(
        name="jetson-tx2",
        description=f"NVIDIA Jetson TX2, TensorRT {version} (JetPack {_JETPACKS[version]}), FP16",
        rules=_rules(version),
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
