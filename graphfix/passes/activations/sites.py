"""Finds the smooth activations that a target refuses, and what the layers after them can absorb."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from graphfix.fitting.refit import can_absorb_constant
from graphfix.ir.activations import Activation, smooth_activations
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.gates import is_product
from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, consumers, kind
from graphfix.passes.activations.modes import Mode
from graphfix.passes.base import Context
from graphfix.passes.optimize.fold_affine import CARRIERS
from graphfix.passes.trials import Trials

_LOOK_AHEAD = 200
_IN_A_GATED_ACTIVATION = ("Mul", "Div", "Add", "Sub", "Sigmoid", "HardSigmoid", "Clip", "Relu")


@dataclass(frozen=True)
class Site:
    name: str
    activation: Activation
    mode: Mode
    is_planned: bool
    can_stay_exact: bool

    @property
    def result(self) -> str:
        return self.activation.result.name


def refused_activations(context: Context) -> list[Activation]:
    return [site for site in smooth_activations(context.network) if not all(map(context.is_supported, site.nodes))]


def can_stay_exact(context: Context, site: Activation) -> bool:
    """Whether it is x times one gate of x, as SiLU and hard-swish are, and the target takes that product."""
    ops = [node.op for node in site.nodes]
    products = sum(map(is_product, site.nodes)) + ops.count("HardSwish") + ops.count("Swish")
    if products != 1 or not set(ops) <= {*_IN_A_GATED_ACTIVATION, "HardSwish", "Swish"}:
        return False
    return Trials(context.network, context.broken_rules).accepts(site.source.shape, partial(gated_like, site))


def gated_like(site: Activation, build: Builder, x: Tensor) -> Tensor:
    """The operators that it takes if it stays exact."""
    is_silu = [node.op for node in site.nodes] == ["Sigmoid", "Mul"]
    return build.op("Mul", x, build.op("Sigmoid" if is_silu else "Relu", x))


def freedom(result: Tensor) -> tuple[bool, bool]:
    """Whether a gain, and an offset, that differ by channel would fold into convolutions at no cost."""
    free_gain = free_offset = True
    for reader in _readers_beyond_carriers(result):
        conv = Convolution.of(reader)
        free_gain &= conv is not None
        free_offset &= kind(reader) == "Add" or (conv is not None and not conv.transposed and not any(conv.pads))
    return free_gain, free_offset


def padded_readers(network: Network, result: Tensor) -> tuple[list[Node], bool]:
    """The padded convolutions that an activation reaches, and whether the refit could give them its constant term."""
    readers = [(reader, Convolution.of(reader)) for reader in _readers_beyond_carriers(result, network)]
    padded = [reader for reader, conv in readers if reader and conv and not conv.transposed and any(conv.pads)]
    takes_constant = all(kind(reader) == "Add" or (conv and can_absorb_constant(conv)) for reader, conv in readers)
    return padded, bool(padded) and takes_constant


def _readers_beyond_carriers(result: Tensor, outputs_of: Network | None = None) -> Iterator[Node | None]:
    """An Add is both. None stands for readers that are not known."""
    pending, seen = [result], set()
    while pending:
        if outputs_of is not None and outputs_of.is_output(pending[-1]):
            yield None
        for reader in consumers(pending.pop()):
            if reader.name in seen:
                continue
            seen.add(reader.name)
            if len(seen) > _LOOK_AHEAD:
                yield None
                return
            carries = kind(reader) in CARRIERS or (only_moves(reader) and reader.op == "Slice")
            if carries:
                pending += reader.outputs
            if not carries or reader.op == "Add":
                yield reader
