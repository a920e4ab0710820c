"""The rules that depend on the way to the driver: through TVM, which holds some forms back, or directly."""

from collections.abc import Collection
from functools import partial

import numpy as np

from graphfix.config.toolchain import BILINEAR_RESIZE, PRODUCT, SILU, ToolchainProfile
from graphfix.ir.gates import is_product, is_silu_product
from graphfix.ir.nodes import Node
from graphfix.ir.resizes import repeats_pixels, source_positions
from graphfix.ir.windows import Window
from graphfix.targets.base import Rule, Violation, listed_rule as _rule
from graphfix.targets.export_rules import is_free_transpose, shape_text, tflite_padding


def route_rules(profile: ToolchainProfile) -> list[Rule]:
    return _direct_rules(profile.forms) if profile.route == "sdk" else _tvm_rules(profile.forms)


def every_route_rule() -> list[Rule]:
    return [*_tvm_rules(()), *_direct_rules(())]


def takes_product(forms: Collection[str], node: Node) -> bool:
    return PRODUCT in forms or (SILU in forms and is_silu_product(node))


def _not_offloaded(forms: Collection[str], node: Node) -> Violation | None:
    if node.op == "Mul":
        is_refused = is_product(node) and not takes_product(forms, node)
        return Violation("Mul of two tensors", "a constant factor") if is_refused else None
    if node.op == "Pad":
        return Violation("a Pad on its own", "padding as part of a Conv")
    return _transpose(node)


def _transpose(node: Node) -> Violation | None:
    return None if is_free_transpose(node) else Violation("a Transpose", "one only at an NHWC input or output")


def _resize(forms: Collection[str], node: Node) -> Violation | None:
    blends = BILINEAR_RESIZE in forms
    if repeats_pixels(node, 2) or (blends and _keeps_every_other_pixel(node)):
        return None
    limit = "each pixel repeated twice on both axes" + (", or kept with a mean after it" if blends else "")
    return Violation(f"a {node.attrs.get('mode', 'nearest')} resize", limit)


def _keeps_every_other_pixel(node: Node) -> bool:
    """The NPU's one bilinear form. Arm's system tests hold it to asymmetric for 2n, and to aligned corners for 2n-1."""
    positions = source_positions(node)
    return positions is not None and all(
        np.allclose(axis, np.minimum(np.arange(len(axis)) / 2, size - 1))
        for axis, size in zip(positions, node.inputs[0].shape[2:], strict=True)
    )


def _square_pool(node: Node) -> Violation | None:
    kernel = Window.of(node).kernel
    if kernel[0] == kernel[1]:
        return None
    return Violation(f"kernel {shape_text(kernel)}", "a square one")


def _tvm_rules(forms: Collection[str]) -> list[Rule]:
    """A vendor's fork may offload some of `forms`."""
    return [
        _rule("TV101", "not-offloaded", ("Mul", "Pad", "Transpose"), partial(_not_offloaded, forms), None,
              "TVM has no Ethos-N pattern for a product of two tensors, a Pad on its own, or a Transpose."),
        _rule("TV102", "resize-mode", ("Resize",), partial(_resize, forms), "lower-resize",
              "TVM hands over only nearest resizes, and the NPU then repeats each pixel."),
        _rule("TV103", "padding-form", ("MaxPool", "AveragePool", "ConvTranspose"), tflite_padding, "lower-max-pool",
              "TFLite pools and deconvolutions have only VALID and SAME padding, and TVM folds no Pad into them."),
        _rule("TV104", "oblong-pool", ("MaxPool",), _square_pool, "lower-max-pool",
              "TVM swaps a pool's height and width as it hands them over, so the two must be equal."),
    ]  # fmt: skip


def _direct_rules(forms: Collection[str]) -> list[Rule]:
    return [
        _rule("EN306", "resize-sampling", ("Resize",), partial(_resize, forms), "lower-resize",
              "With `--sdk`: a resize repeats each pixel. Driver 25.03 can also put a mean after each one."),
        _rule("GF106", "tflite-padding", ("MaxPool", "AveragePool", "ConvTranspose"), tflite_padding, "lower-max-pool",
              "With `--sdk`: a stage is a TFLite file, whose pools and deconvolutions pad only as VALID or SAME."),
        _rule("GF107", "inner-transpose", ("Transpose",), _transpose, None,
              "With `--sdk`: graphfix writes a Transpose only where it is free, at an NHWC input or output."),
    ]  # fmt: skip
