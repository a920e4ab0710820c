"""Where training computes in bfloat16, which halves the time of a product on a processor that has it."""

from collections.abc import Mapping
from functools import cache

import torch

_LARGE = 2**17
"""The values of an operand from which a product saves more than its conversions cost."""


@cache
def is_faster_on(device: torch.device) -> bool:
    features: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()  # An older torch does not say.
    return device.type == "cpu" and bool(features.get("avx512_bf16"))


def rough_product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b`, for a result that needs only two digits."""
    if max(a.numel(), b.numel()) < _LARGE or not is_faster_on(a.device):
        return a @ b
    return (a.bfloat16() @ b.bfloat16()).float()
