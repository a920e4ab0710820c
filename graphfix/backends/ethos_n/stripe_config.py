"""Keeps Arm's cascading compiler from a plan that it gets wrong on an NPU with 8 SRAM banks.

In that plan the MAC engine works in rows, and the layer engine writes them into one whole tensor. Their addresses are
worked out for a depth that is rounded up to 16, but the tensor is read with its depth rounded up to 8.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from graphfix.backends.ethos_n.variant import Variant
from graphfix.data.scratch import scratch_folder

_BRICK_DEPTH = 16


@contextmanager
def stripe_config(variant: Variant) -> Iterator[dict[str, str]]:
    """The environment variables for a process that uses the Support Library. Stack 23.02 has no such plan."""
    if variant.sram_banks >= _BRICK_DEPTH:
        yield {}
        return
    with scratch_folder() as folder:
        (path := folder / "stripes.txt").write_text(".*:\nSplits.MceOutputHeightOnly=False\n", "ascii")
        yield {"ETHOSN_SUPPORT_LIBRARY_DEBUG_STRIPE_CONFIG": str(path)}
