"""What the driver would take, but TVM 0.18 does not hand over from a TFLite file."""

from __future__ import annotations

from graphfix.ir.nodes import Node, variables
from graphfix.ir.resizes import repeats_pixels
from graphfix.ir.windows import Window
from graphfix.targets.base import Rule, Violation
from graphfix.targets.export_rules import is_free_transpose, shape_text, tflite_padding


def _not_offloaded(node: Node) -> Violation | None:
    if node.op == "Mul":
        return Violation("Mul of two tensors", "a constant factor") if len(variables(node)) == 2 else None
    if node.op == "Pad":
        return Violation("a Pad on its own", "padding as part of a Conv")
    return None if is_free_transpose(node) else Violation("a Transpose", "one only at an NHWC input or output")


def _resize(node: Node) -> Violation | None:
    if repeats_pixels(node, 2):
        return None
    return Violation(f"a {node.attrs.get('mode', 'nearest')} resize", "each pixel repeated twice on both axes")


def _square_pool(node: Node) -> Violation | None:
    kernel = Window.of(node).kernel
    return None if kernel[0] == kernel[1] else Violation(f"kernel {shape_text(kernel)}", "a square one")


TVM_RULES = (
    Rule(
        code="TV101",
        name="not-offloaded",
        origin="tvm",
        summary="TVM has no Ethos-N pattern for a product of two tensors, a Pad on its own, or a Transpose.",
        ops=("Mul", "Pad", "Transpose"),
        check=_not_offloaded,
    ),
    Rule(
        code="TV102",
        name="resize-mode",
        origin="tvm",
        summary="TVM hands over only nearest resizes, and the NPU then repeats each pixel.",
        ops=("Resize",),
        check=_resize,
        fix="lower-resize",
    ),
    Rule(
        code="TV103",
        name="padding-form",
        origin="tvm",
        summary="TFLite pools and deconvolutions have only VALID and SAME padding, and TVM folds no Pad into them.",
        ops=("MaxPool", "AveragePool", "ConvTranspose"),
        check=tflite_padding,
        fix="lower-max-pool",
    ),
    Rule(
        code="TV104",
        name="oblong-pool",
        origin="tvm",
        summary="TVM swaps a pool's height and width as it hands them over, so the two must be equal.",
        ops=("MaxPool",),
        check=_square_pool,
        fix="lower-max-pool",
    ),
)
