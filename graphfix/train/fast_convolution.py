"""A dense convolution whose weights' gradient is a matrix product. On a CPU that takes half of torch's own time."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from graphfix.ir.windows import Pair

_FEWEST_FILTERS, _FEWEST_INPUTS = 48, 16
_CACHED_VALUES = 2**18


def convolve(
    x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None, strides: Pair, pads: Pair
) -> torch.Tensor:
    filters, inputs, height, width = weights.shape
    is_faster = x.is_cpu and filters >= _FEWEST_FILTERS and inputs >= _FEWEST_INPUTS and height * width > 1
    is_faster &= not torch.is_autocast_enabled("cpu")
    if is_faster and bias is not None and weights.requires_grad and bias.requires_grad:
        return _Convolution.apply(x, weights, bias, strides, pads)
    return functional.conv2d(x, weights, bias, strides, pads)


class _Convolution(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor, strides: Pair, pads: Pair) -> torch.Tensor:
        return functional.conv2d(x, weights, bias, strides, pads)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: torch.Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.strides, ctx.pads = inputs[3:]

    @staticmethod
    def backward(ctx: Any, by_output: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x, weights), (down, across), (top, left) = ctx.saved_tensors, ctx.strides, ctx.pads
        by_input = None
        if ctx.needs_input_grad[0]:
            settings = (None, ctx.strides, ctx.pads, (1, 1), False, (0, 0), 1, (True, False, False))
            by_input = torch.ops.aten.convolution_backward(by_output, x, weights, *settings)[0]
        filters, inputs, height, width = weights.shape
        padded, pixels = functional.pad(x.movedim(1, 3), (0, 0, left, left, top, top)), by_output.movedim(1, 3)
        windows = padded.unfold(1, height, down).unfold(2, width, across).movedim(3, 5)
        rows, size = max(max(_CACHED_VALUES, 2 * weights.numel()) // windows[:, 0].numel(), 1), weights[0].numel()
        by_weights = None
        for some, their_windows in zip(pixels.split(rows, 1), windows.split(rows, 1), strict=True):
            sides = some.reshape(-1, filters).T, their_windows.reshape(-1, size)
            by_weights = torch.mm(*sides) if by_weights is None else torch.addmm(by_weights, *sides)
        assert by_weights is not None
        return (
            by_input,
            by_weights.view(filters, height, width, inputs).movedim(3, 1),
            pixels.sum((0, 1, 2)),
            None,
            None,
        )
