"""What the driver's support queries accept, and its compiler then gets wrong or fails on."""

from functools import partial

from graphfix.backends.ethos_n.shapes import (
    ends_in_a_part_of_a_cell,
    needs_a_stripe_too_many,
    outgrows_a_wide_kernel,
    strides_a_wide_kernel,
)
from graphfix.backends.ethos_n.variant import Variant
from graphfix.ir.nodes import Node, axis_of
from graphfix.ir.windows import Window
from graphfix.targets.base import Check, Rule, Violation, listed_rule as _rule
from graphfix.targets.ethos_n.driver_rules import (
    BRICK,
    CHANNEL_MULTIPLE,
    PLE_CODE_BYTES,
    WIDEST_STRIDED_KERNEL,
    is_depthwise,
    pads_text,
    takes_window,
)
from graphfix.targets.export_rules import shape_text


def _wide_growth(node: Node) -> Violation | None:
    window = Window.of(node)
    if outgrows_a_wide_kernel(window, is_depthwise=is_depthwise(node)):
        return Violation(pads_text(window), "an output no larger than the input, with this kernel")
    return None


def _wide_stride(node: Node) -> Violation | None:
    window = Window.of(node)
    if strides_a_wide_kernel(window):
        return Violation(f"stride 2 with kernel {shape_text(window.kernel)}", f"sides up to {WIDEST_STRIDED_KERNEL}")
    return None


def _leading_padding(variant: Variant, node: Node) -> Violation | None:
    window = Window.of(node)
    if not variant.is_cascading and window.output != window.size:  # Driver 23.02 has no other way to grow an image.
        return None
    if needs_a_stripe_too_many(window):
        return Violation(pads_text(window), "a kernel that also reads below and to the right")
    return None


def _shallow_pool(variant: Variant, node: Node) -> Violation | None:
    """StandalonePlePart.cpp has no plan that cuts such a map into rows."""
    window = Window.of(node)
    if not variant.is_cascading or window.strides != (1, 1) or window.kernel[1] == 1:
        return None
    height, width = (-(-size // BRICK[0]) * BRICK[0] for size in window.size)
    room = variant.sram_bytes - PLE_CODE_BYTES * variant.sram_banks
    if node.inputs[0].shape[1] <= BRICK[2] and 2 * height * width * BRICK[2] > room:
        return Violation(f"a map of {shape_text(window.size)}", "one that fits the SRAM twice, or more channels")
    return None


def _last_part(variant: Variant, node: Node) -> Violation | None:
    counts = [tensor.shape[1] for tensor in (node.inputs if node.op == "Concat" else node.outputs)]
    if variant.is_cascading and axis_of(node) == 1 and ends_in_a_part_of_a_cell(counts):
        return Violation(
            f"parts of {', '.join(map(str, counts))} channels", f"a last one of a multiple of {CHANNEL_MULTIPLE}"
        )
    return None


def compiler_rules(variant: Variant) -> list[Rule]:
    def of_taken(check: Check) -> Check:
        """A window that the driver refuses has its finding already."""
        return lambda node: check(node) if takes_window(variant, node) else None

    return [
        _rule("EN206", "wide-kernel-growth", ("Conv",), of_taken(_wide_growth), "lower-conv",
              "Driver 25.03 miscompiles a convolution whose output is larger than its input, if its kernel is wide: "
              "a side above 3 if it is dense at stride 1, or else above 7."),
        _rule("EN207", "leading-padding", ("Conv",), of_taken(partial(_leading_padding, variant)), "lower-conv",
              "Driver 25.03 can fail to compile a kernel that pads at the top or left and reads nothing beyond the "
              "pixel: any at stride 1, and a side of 1 at stride 2."),
        _rule("EN208", "wide-kernel-stride", ("Conv",), of_taken(_wide_stride), "lower-conv",
              "Driver 25.03 miscompiles a depthwise kernel with a side above 7 at stride 2."),
        _rule("EN307", "shallow-max-pool", ("MaxPool",), partial(_shallow_pool, variant), "lower-max-pool",
              "Driver 25.03 cannot compile a max pool at stride 1 on up to 16 channels, unless it fits the SRAM."),
        _rule("EN404", "last-part-channels", ("Concat", "Split"), partial(_last_part, variant), "pad-concat-channels",
              "Driver 25.03 can miscompile a Concat or Split whose last part ends 1 to 15 channels into a block of 32, "
              "where the others, padded to multiples of 16, are such blocks."),
    ]  # fmt: skip
