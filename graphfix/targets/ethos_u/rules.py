"""What Vela 5.2 leaves on the CPU, after the constraints that `vela --supported-ops-report` lists."""

from functools import partial

from graphfix.ir.nodes import CONVOLUTIONS, Node, kind
from graphfix.ir.resizes import sampling
from graphfix.ir.windows import Window
from graphfix.targets.base import Rule, Violation, listed_rule as _rule
from graphfix.targets.export_rules import (
    CONSTANT_PARAMETERS,
    EXPORT_RULES,
    FEATURE_MAPS,
    dense_or_depthwise,
    is_free_transpose,
    one_image,
    shape_text,
    tflite_padding,
)

_WRITTEN = (
    *("Conv", "ConvTranspose", "Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "Identity"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Concat", "Split", "Reshape", "Resize", "Transpose"),
)
_ONLY_IN_VELA = (
    *("Abs", "ArgMax", "Elu", "Exp", "Flatten", "Gelu", "Gemm", "Log", "MatMul", "Max", "Min", "Neg", "Pad", "PRelu"),
    *("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Slice", "Softmax", "Squeeze", "Sub", "Tile", "Unsqueeze"),
)
_WIDEST_STRIDE = 3
_WIDEST_PADDED_MEAN = 8
_TALLEST_POOL = 256
_LONGEST_MEAN = 4096


def _operator(node: Node) -> Violation | None:
    return None if kind(node) in (*_WRITTEN, *_ONLY_IN_VELA) else Violation(kind(node), "an operator that Vela has")


def _is_written(node: Node) -> Violation | None:
    if node.op in _ONLY_IN_VELA or (node.op == "Transpose" and not is_free_transpose(node)):
        return Violation(node.op, "an operator that graphfix writes in int8")
    return None


def _tflite_form(node: Node) -> Violation | None:
    if node.op == "Resize":
        return None if sampling(node) else Violation("its sampling", "one of TFLite's, and asymmetric if nearest")
    if len(node.outputs) > 1:
        return Violation("an output of indices", "values only")
    window = Window.of(node)
    if window.dilations != (1, 1):
        return Violation(f"dilation {shape_text(window.dilations)}", "none")
    return tflite_padding(node)


def _stride(node: Node) -> Violation | None:
    window = Window.of(node)
    seen = f"stride {shape_text(window.strides)}"
    if node.op == "ConvTranspose":
        allowed = [(1, 1), (2, 2)]
        for axis, along_the_line in enumerate([(1, 2), (2, 1)]):
            if node.inputs[0].shape[2 + axis] == window.kernel[axis] == 1:
                allowed.append(along_the_line)
        return None if window.strides in allowed else Violation(seen, "1x1 or 2x2")
    if max(window.strides) <= _WIDEST_STRIDE:
        return None
    if node.attrs.get("group", 1) > 1:
        return Violation(seen, f"at most {_WIDEST_STRIDE} for a depthwise convolution")
    if all(step <= _WIDEST_STRIDE or count == 1 for step, count in zip(window.strides, window.output, strict=True)):
        return None
    # Vela merges a PAD narrower than the kernel into the convolution, and then fails on the stride.
    is_padded = any(window.pads) and all(window.pads[axis] < window.kernel[axis] for axis in (0, 1))
    if window.dilations != (1, 1) or is_padded:
        return Violation(seen, f"at most {_WIDEST_STRIDE}, or no dilation and no padding")
    return None


def _deconv_size(node: Node) -> Violation | None:
    window, image = Window.of(node), node.inputs[0].shape[2:]
    if window.tflite_padding != "SAME" or all(window.size[a] == image[a] * window.strides[a] for a in (0, 1)):
        return None
    return Violation(f"{shape_text(image)} to {shape_text(window.size)}", "the input's size times the stride")


def _pool_kernel(node: Node) -> Violation | None:
    window = Window.of(node)
    seen = f"kernel {shape_text(window.kernel)}"
    if node.op == "GlobalAveragePool":
        return None if max(window.kernel) <= _LONGEST_MEAN else Violation(seen, f"sides up to {_LONGEST_MEAN}")
    if node.op == "AveragePool" and any(window.pads) and max(window.kernel) > _WIDEST_PADDED_MEAN:
        return Violation(seen, f"sides up to {_WIDEST_PADDED_MEAN}, or no padding")
    if window.kernel[0] > _TALLEST_POOL or window.kernel[0] * window.kernel[1] > _TALLEST_POOL**2:
        return Violation(seen, f"at most {_TALLEST_POOL} rows and {_TALLEST_POOL**2} values")
    return None


def _resize(is_u85: bool, node: Node) -> Violation | None:
    before, after, form = node.inputs[0].shape[2:], node.outputs[0].shape[2:], sampling(node)
    is_linear, corners = node.attrs.get("mode") == "linear", 1 if form == "align_corners" else 0
    if list(before) in ([1, 1], list(after)):
        return None
    factors = [
        (new - corners) / (old - corners) for old, new in zip(before, after, strict=True) if (old, new) != (1, 1)
    ]
    seen = f"{node.attrs.get('mode', 'nearest')} {shape_text(before)} to {shape_text(after)}"
    if is_u85:
        allowed = [2**power for power in range(11)]
        fits = all(factor in allowed if is_linear else factor <= allowed[-1] for factor in factors)
        return None if fits else Violation(seen, "a factor up to 1024, and a power of two if linear")
    allowed = [2] if form == "half_pixel" else [2, 4, 8]
    fits = len(set(factors)) == 1 and factors[0] in allowed
    return None if fits else Violation(seen, "one factor of 2, 4 or 8, and 2 with half-pixel centres")


def rules(*, is_u85: bool) -> list[Rule]:
    pools = ("MaxPool", "AveragePool")
    listed = [
        _rule("EU101", "unsupported-operator", (), _operator, None, "Vela has no such operator.", final=True),
        _rule("GF106", "not-written", (), _is_written, None,
              "Vela has this operator, but graphfix does not write it in int8.", final=True),
        FEATURE_MAPS,
        CONSTANT_PARAMETERS,
        _rule("GF107", "no-tflite-form", (*pools, "ConvTranspose", "Resize"), _tflite_form, None,
              "TFLite's pools and deconvolutions are VALID or SAME, and its resizes sample in three ways.",
              final=True),
        _rule("EU102", "batch-size", (), one_image, "unroll-batch",
              "The NPU takes one image at a time. A stage runs once for each, so it cannot mix them."),
        _rule("EU201", "conv-groups", CONVOLUTIONS, dense_or_depthwise, "lower-groups",
              "A convolution is dense, or depthwise without a multiplier. A deconvolution is dense."),
        None if is_u85 else _rule("EU202", "stride", (*CONVOLUTIONS, *pools), _stride, "lower-conv",
              f"Before the U85, a stride above {_WIDEST_STRIDE} allows no padding, and a deconvolution's is 1 or 2."),
        _rule("EU203", "deconv-size", ("ConvTranspose",), _deconv_size, "unpad-deconv",
              "A SAME deconvolution multiplies the size by its stride."),
        _rule("EU301", "pool-kernel", (*pools, "GlobalAveragePool"), _pool_kernel, "lower-average-pool",
              f"A pool has at most {_TALLEST_POOL} rows, and a padded mean sides up to {_WIDEST_PADDED_MEAN}."),
        _rule("EU302", "resize-factor", ("Resize",), partial(_resize, is_u85), "lower-resize",
              "Before the U85, a resize is by 2, 4 or 8. On the U85, a linear one is by a power of two."),
        *EXPORT_RULES,
    ]  # fmt: skip
    return [rule for rule in listed if rule is not None]
