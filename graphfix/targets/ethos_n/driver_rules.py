"""What Arm's Support Library refuses, after its SupportQueries.cpp at tags 23.02 and 25.03."""

from collections.abc import Collection
from functools import partial

from graphfix.backends.ethos_n.variant import Variant
from graphfix.ir.gates import is_product
from graphfix.ir.nodes import Node, axis_of, kind, parameter, variables
from graphfix.ir.windows import NO_PADS, Window, explicit_pads
from graphfix.targets.base import Rule, Violation, listed_rule as _rule
from graphfix.targets.ethos_n.route_rules import takes_product
from graphfix.targets.export_rules import dense_or_depthwise, one_image, shape_text

KERNEL_SIZES = (1, 2, 3, 5, 7, 9)
WIDEST_STRIDED_KERNEL = 7
WIDEST_3X3_POOL_INPUT = 417
CHANNEL_MULTIPLE = 16
_WIDEST_PAD = 7
BRICK = (8, 8, 16)
PLE_CODE_BYTES = 4096

_OPERATORS = (
    *("Conv", "ConvTranspose", "Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "Identity"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Concat", "Split", "Reshape", "DepthToSpace", "Resize"),
    "Transpose",
)
_CONVOLUTIONS = ("Conv", "ConvTranspose")


def _one_of(values: tuple[int, ...]) -> str:
    return f"{', '.join(map(str, values[:-1]))} or {values[-1]}"


def pads_text(window: Window) -> str:
    return (
        f"pads {','.join(map(str, window.pads))} with kernel {shape_text(window.kernel)} on {shape_text(window.size)}"
    )


def _operator(variant: Variant, forms: Collection[str], node: Node) -> Violation | None:
    if is_product(node) and not variant.is_cascading and not takes_product(forms, node):
        return Violation("Mul of two tensors", f"a constant factor with driver {variant.driver}")
    if kind(node) in _OPERATORS or (kind(node) == "Pad" and variant.is_cascading):
        return None
    return Violation(kind(node), "an operator that the NPU has")


def _depth(variant: Variant, node: Node) -> Violation | None:
    deepest = variant.sram_bytes // (BRICK[0] * BRICK[1])
    for tensor in [*variables(node), *node.outputs]:
        if tensor.name and tensor.shape[3] > 1 and tensor.shape[1] > deepest:
            return Violation(f"{tensor.shape[1]} channels", f"at most {deepest} with this SRAM")
    return None


def is_depthwise(node: Node) -> bool:
    return node.op == "Conv" and node.attrs.get("group", 1) > 1


def _kernel(node: Node) -> Violation | None:
    kernel = Window.of(node).kernel
    if not set(kernel) <= set(KERNEL_SIZES):
        return Violation(f"kernel {shape_text(kernel)}", f"sides of {_one_of(KERNEL_SIZES)}")
    if is_depthwise(node) and kernel[0] != kernel[1]:
        return Violation(f"depthwise kernel {shape_text(kernel)}", "a square one")
    return None


def _stride(node: Node) -> Violation | None:
    window = Window.of(node)
    seen = f"stride {shape_text(window.strides)}"
    if node.op == "ConvTranspose":
        return None if window.strides == (2, 2) else Violation(seen, "2x2")
    if window.strides not in ((1, 1), (2, 2)):
        return Violation(seen, "1x1 or 2x2")
    if window.strides == (2, 2) and is_depthwise(node) and window.kernel == (1, 1):
        return Violation(f"{seen} with a depthwise 1x1 kernel", "a larger kernel")
    if window.strides == (2, 2) and not is_depthwise(node) and max(window.kernel) > WIDEST_STRIDED_KERNEL:
        return Violation(f"{seen} with kernel {shape_text(window.kernel)}", f"sides up to {WIDEST_STRIDED_KERNEL}")
    return None


def _padding(variant: Variant, node: Node) -> Violation | None:
    window = Window.of(node)
    if node.op == "ConvTranspose" and window.pads == NO_PADS and max(window.kernel) > WIDEST_STRIDED_KERNEL:
        return Violation(pads_text(window), f"SAME padding for a side above {WIDEST_STRIDED_KERNEL}")
    if window.pads in window.standard_pads():
        return None
    if not variant.is_cascading:
        return Violation(pads_text(window), "no padding, or a SAME form")
    fits = min(window.pads) >= 0 and max(window.pads) <= _WIDEST_PAD
    return None if fits else Violation(pads_text(window), f"at most {_WIDEST_PAD} a side")


def takes_window(variant: Variant, node: Node) -> bool:
    return not (_kernel(node) or _stride(node) or _padding(variant, node))


def _dilation(node: Node) -> Violation | None:
    dilations = Window.of(node).dilations
    return None if dilations == (1, 1) else Violation(f"dilation {shape_text(dilations)}", "none")


def _alignment(variant: Variant, node: Node) -> Violation | None:
    counts = [tensor.shape[1] for tensor in (node.inputs if node.op == "Concat" else node.outputs)]
    if variant.is_cascading or axis_of(node) != 1 or all(count % CHANNEL_MULTIPLE == 0 for count in counts):
        return None
    return Violation(f"parts of {', '.join(map(str, counts))} channels", f"multiples of {CHANNEL_MULTIPLE}")


def _broadcast(node: Node) -> Violation | None:
    shapes = [list(tensor.shape) for tensor in variables(node)]
    if shapes[0] == shapes[-1]:
        return None
    return Violation(f"shapes {shape_text(shapes[0])} and {shape_text(shapes[1])}", "equal shapes")


def _leaky_slope(node: Node) -> Violation | None:
    alpha = node.attrs.get("alpha", 0.01)
    return None if 0 < alpha < 1 else Violation(f"alpha {alpha:g}", "a value above 0 and below 1")


def _max_pool(variant: Variant, node: Node) -> Violation | None:
    window = Window.of(node)
    seen = f"stride {shape_text(window.strides)}, {pads_text(window)}"
    if len(node.outputs) > 1:
        return Violation("an output of indices", "values only")
    if any(size < side for size, side in zip(window.size, window.kernel, strict=True)):
        return Violation(seen, "an input no smaller than the kernel")
    if window.strides == (1, 1) and variant.is_cascading:
        limit = _stride_one_limit(variant, window)
        return None if limit is None else Violation(seen, limit)
    if window.strides != (2, 2):
        return Violation(seen, "stride 1x1 or 2x2" if variant.is_cascading else "stride 2x2")
    if window.kernel == (1, 1) and window.pads == NO_PADS:
        return None
    if window.kernel not in ((2, 2), (3, 3)) or window.pads not in (NO_PADS, (0, 0, 1, 1)):
        return Violation(seen, "a 2x2 or 3x3 kernel, unpadded or padded by 1 at the end")
    if window.pads != window.tight_pads:
        return Violation(seen, "a last window that ends exactly at the edge, on both axes")
    if window.kernel == (3, 3) and window.size[1] > WIDEST_3X3_POOL_INPUT:
        return Violation(seen, f"a width of at most {WIDEST_3X3_POOL_INPUT}")
    return None


def _stride_one_limit(variant: Variant, window: Window) -> str | None:
    if window.kernel == (1, 1):
        return "a kernel above 1x1"  # The support query passes it, but it does not compile.
    is_same = window.pads in window.standard_pads()[1:]
    if not ((window.pads == NO_PADS and max(window.kernel) <= 9) or (is_same and max(window.kernel) <= 17)):
        return "no padding with sides up to 9, or SAME padding with sides up to 17"
    largest = (variant.sram_bytes - PLE_CODE_BYTES) // 2 // (BRICK[1] * BRICK[2]) // BRICK[1] * BRICK[1]
    if any(side > 1 and size > largest for side, size in zip(window.kernel, window.size, strict=True)):
        return f"a height and width of at most {largest}"
    return None


def _average_pool(variant: Variant, node: Node) -> Violation | None:
    window = Window.of(node)
    if window.kernel == window.size and window.pads == NO_PADS:
        is_taken = window.size in ((7, 7), (8, 8))
        return None if is_taken else Violation(f"a mean over {shape_text(window.size)}", "7x7 or 8x8")
    seen = f"stride {shape_text(window.strides)}, {pads_text(window)}"
    if (window.kernel, window.strides, window.pads) != ((3, 3), (1, 1), (1, 1, 1, 1)):
        return Violation(seen, "3x3 with stride 1 and pads of 1, or a whole 7x7 or 8x8 image")
    height, width = (-(-size // BRICK[0]) * BRICK[0] for size in window.size)
    stripes = 2 if node.inputs[0].shape[1] > variant.sram_banks else 1
    if stripes * 2 * height * width + PLE_CODE_BYTES > variant.sram_bytes // variant.sram_banks:
        return Violation(seen, "an image whose planes fit one SRAM bank")
    return None


def _resize(node: Node) -> Violation | None:
    before, after = node.inputs[0].shape, node.outputs[0].shape
    shortfalls = {2 * before[axis] - after[axis] for axis in (2, 3)}
    if before[1] == after[1] and shortfalls in ({0}, {1}) and node.attrs.get("mode", "nearest") != "cubic":
        return None
    seen = f"{node.attrs.get('mode', 'nearest')} {shape_text(before[2:])} to {shape_text(after[2:])}"
    return Violation(seen, "nearest or linear, to twice the size or one less on both axes")


def _block_size(node: Node) -> Violation | None:
    block, mode = node.attrs["blocksize"], node.attrs.get("mode", "DCR")
    return None if (block, mode) == (2, "DCR") else Violation(f"block {block}, {mode} order", "block 2, DCR order")


def _standalone_pad(node: Node) -> Violation | None:
    sides, value = explicit_pads(node), parameter(node, 2)
    assert sides is not None
    if value is not None and value.any():
        return Violation(f"padding with {value.item():g}", "zeros")
    is_constant = node.attrs.get("mode", "constant") == "constant"
    if is_constant and not sides[:, :2].any() and 0 <= sides.min() <= sides.max() <= _WIDEST_PAD:
        return None
    seen = f"{node.attrs.get('mode', 'constant')} pads {','.join(map(str, sides.ravel()))}"
    return Violation(seen, f"zeros on height and width, at most {_WIDEST_PAD} a side")


def operator_rule(variant: Variant, forms: Collection[str] = ()) -> Rule:
    """`forms` are those that the toolchain was found to take."""
    return _rule("EN101", "unsupported-operator", (), partial(_operator, variant, forms), None,
        "The driver has no such operator. Softmax, MatMul and, before 25.03, tensor products are among them.",
        final=True)  # fmt: skip


def driver_rules(variant: Variant, *, spreads_gates: bool = False) -> list[Rule]:
    return [
        _rule("EN102", "batch-size", (), one_image, "unroll-batch",
              "The NPU takes one image at a time. A stage runs once for each, so it cannot mix them."),
        _rule("EN103", "too-many-channels", (), partial(_depth, variant), None,
              "An 8x8 patch of every channel must fit the SRAM."),
        _rule("EN201", "conv-groups", _CONVOLUTIONS, dense_or_depthwise, "lower-groups",
              "A convolution is dense, or depthwise without a multiplier. A deconvolution is dense."),
        _rule("EN202", "conv-kernel", _CONVOLUTIONS, _kernel, "lower-conv",
              f"Kernel sides are {_one_of(KERNEL_SIZES)}, and equal for a depthwise convolution."),
        _rule("EN203", "conv-stride", _CONVOLUTIONS, _stride, "lower-conv",
              "Strides are equal, and 1 or 2; a deconvolution's are 2. The largest and smallest kernels need 1."),
        _rule("EN204", "conv-padding", _CONVOLUTIONS, partial(_padding, variant), "lower-conv",
              f"Driver 23.02 takes no padding or a SAME form. Driver 25.03 takes up to {_WIDEST_PAD} a side."),
        _rule("EN205", "dilation", (*_CONVOLUTIONS, "MaxPool", "AveragePool"), _dilation, "lower-conv",
              "The NPU has no dilation."),
        _rule("EN301", "max-pool", ("MaxPool",), partial(_max_pool, variant), "lower-max-pool",
              "Max pools are 1x1, 2x2 or 3x3 at stride 2, ending exactly at the edge. Driver 25.03 adds stride 1."),
        _rule("EN302", "average-pool", ("AveragePool", "GlobalAveragePool"), partial(_average_pool, variant),
              "lower-average-pool", "Average pools are 3x3 at stride 1, or cover a whole 7x7 or 8x8 image."),
        _rule("EN303", "resize-factor", ("Resize",), _resize, "resize-to-deconv",
              "A resize doubles height and width, or doubles both less one."),
        _rule("EN304", "depth-to-space", ("DepthToSpace",), _block_size, "trace-movement",
              "DepthToSpace has blocks of 2, in DCR order."),
        _rule("EN305", "pad-amount", ("Pad",), _standalone_pad, "fold-pad",
              f"Driver 25.03 pads height and width with up to {_WIDEST_PAD} zeros a side."),
        _rule("EN401", "unaligned-channels", ("Concat", "Split"), partial(_alignment, variant), "pad-concat-channels",
              f"With driver 23.02, each part of a Concat or Split has a multiple of {CHANNEL_MULTIPLE} channels."),
        _rule("EN402", "broadcast", ("Add", "Mul"), _broadcast, "spread-gates" if spreads_gates else "static-gates",

              "Two computed operands have the same shape; squeeze-excite breaks this."),
        _rule("EN403", "leaky-slope", ("LeakyRelu",), _leaky_slope, "lower-piecewise-linear",
              "A LeakyRelu's slope lies strictly between 0 and 1."),
    ]  # fmt: skip
