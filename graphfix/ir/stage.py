"""One of the parts that a network is cut into, which run one after another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from graphfix.ir.network import Network

Device = Literal["npu", "cpu"]


@dataclass(frozen=True)
class Stage:
    name: str
    """The stem of its files: npu, npu_1..., cpu_1..., and head for a last CPU stage."""
    device: Device
    """Here "npu" stands for any accelerator."""
    network: Network
