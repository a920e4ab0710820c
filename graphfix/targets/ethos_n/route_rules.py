"""The rules that depend on the way to the driver: through TVM, which holds some forms back, or directly."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

import numpy as np

from graphfix.config.toolchain import BILINEAR_RESIZE, PRODUCT, SILU, ToolchainProfile
from graphfix.ir.gates import is_product, is_silu_product
from graphfix.ir.nodes import Node
from graphfix.ir.resizes import repeats_pixels, source_positions
from graphfix.ir.windows import Window
from graphfix.targets.base import Rule, Violation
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
        Rule(
            code="TV101",
            name="not-offloaded",
            origin="tvm",
            summary="TVM has no Ethos-N pattern for a product of two tensors, a Pad on its own, or a Transpose.",
            ops=("Mul", "Pad", "Transpose"),
            check=partial(_not_offloaded, forms),
        ),
        Rule(
            code="TV102",
            name="resize-mode",
            origin="tvm",
            summary="TVM hands over only nearest resizes, and the NPU then repeats each pixel.",
            ops=("Resize",),
            check=partial(_resize, forms),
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
    ]


def _direct_rules(forms: Collection[str]) -> list[Rule]:
    return [
        Rule(
            code="EN306",
            name="resize-sampling",
            origin="driver",
            summary="With `--sdk`: a resize repeats each pixel. Driver 25.03 can also put a mean after each one.",
            ops=("Resize",),
            check=partial(_resize, forms),
            fix="lower-resize",
        ),
        Rule(
            code="GF106",
            name="tflite-padding",
            origin="graphfix",
            summary="With `--sdk`: a stage is a TFLite file, whose pools and deconvolutions pad only as VALID or SAME.",
            ops=("MaxPool", "AveragePool", "ConvTranspose"),
            check=tflite_padding,
            fix="lower-max-pool",
        ),
        Rule(
            code="GF107",
            name="inner-transpose",
            origin="graphfix",
            summary="With `--sdk`: graphfix writes a Transpose only where it is free, at an NHWC input or output.",
            ops=("Transpose",),
            check=_transpose,
        ),
    ]
