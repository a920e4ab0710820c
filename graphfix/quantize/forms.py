"""Where back ends differ in the integer operators that they take."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Int8Forms:
    deconvs_by_channel: bool = False
    """Whether a deconvolution may have a weight scale for each output channel."""
    scalar_operands: bool = True
    """Whether a Mul or an Add may have one number as its operand. If not, it becomes a depthwise convolution."""
    products_wrap: bool = False
    """Whether a Mul of two tensors wraps around where it overflows, so that its scales must rule that out."""
    only_silu_products: bool = False
    """Whether the only such Mul is of a tensor and its own Sigmoid, with no operator between."""
    means_rescale: bool = True
    """Whether a GlobalAveragePool may have a scale of its own."""
