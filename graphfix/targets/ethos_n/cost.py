"""Estimates cycles and DRAM traffic as the compiler of driver stack 25.03 does, without its search.

The NPU works in passes: the MAC engine (MCE) feeds the programmable layer engine (PLE), while DMA moves
data. A pass takes as long as its slowest part. The figures for those parts are the compiler's own. What it
finds by search, such as stripes and what stays in SRAM, is replaced by the constants marked as fitted.
"""

import math
from dataclasses import dataclass

from graphfix.backends.ethos_n.variant import Variant
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, clip_bounds, split_operands, variables
from graphfix.ir.windows import Window
from graphfix.targets.base import Cost

_DMA_BYTES_PER_CYCLE = 16
_SHORTEST_STRIPE = 2500
_MACS_PER_GROUP = 8
_CYCLES_PER_PATCH = {
    **{"copy": 6, "interleave": 13, "Add": 35, "LeakyRelu": 37, "Sigmoid": 41, "Tanh": 41, "GlobalAveragePool": 37},
    **{"AveragePool": 97, "MaxPool": 37, "MaxPool 2x2": 13, "MaxPool 1-D": 40, "Mul": 35},
}
"""A patch is 4x4 pixels of one channel on each PLE lane. Arm's table has no Mul, so that is as an Add."""

# Fitted to Arm's estimates at 8 TOPS, on the models of docs/benchmarks.md.
_PATCH_OVERHEAD = {"copy": 7.0, "interleave": 2.4, "Add": 10.0, "Mul": 5.0}
_OTHER_PATCH_OVERHEAD = 9.0
_PACKED_WEIGHT = 0.88
_SHARED_SRAM_SHARE = 0.45
"""The largest map with several readers that stays in SRAM."""
_WORK_OVERHEAD = 1500
"""It is hidden in a pass that takes less than the shortest stripe."""
_DRAM_WAIT = 1000
"""For the first stripe of an input from DRAM, and again for the last stripe of a result."""


@dataclass
class _Pass:
    owner: Node
    reads: list[Tensor]
    result: Tensor
    mce: float = 0.0
    weight_bytes: float = 0.0
    kernel: str = "copy"
    patches_of: Tensor | None = None
    """What the PLE works on, if not the result."""


def estimate(variant: Variant, network: Network) -> dict[str, Cost]:
    return _Estimate(variant, network).costs


class _Estimate:
    def __init__(self, variant: Variant, network: Network) -> None:
        self._variant, self._network = variant, network
        self.costs = {node.name: Cost(0, 0) for node in network.nodes}
        self._passes: list[_Pass] = []
        self._writers: dict[str, _Pass] = {}
        self._stored: dict[str, Tensor] = {}
        """For a tensor that is only another name for some bytes, their first name."""
        for node in network.nodes:
            self._lower(node)
        self._in_dram = self._find_in_dram()
        for each in self._passes:
            self._add(each.owner, *self._time(each))

    def _add(self, node: Node, cycles: float, traffic: float) -> None:
        before, runs = self.costs[node.name], node.outputs[0].shape[0]
        self.costs[node.name] = Cost(before.cycles + runs * round(cycles), before.dram_bytes + runs * round(traffic))

    def _bytes_of(self, tensor: Tensor) -> Tensor:
        return self._stored.get(tensor.name, tensor)

    def _lower(self, node: Node) -> None:
        source, result = variables(node)[0], node.outputs[0]
        if conv := Convolution.of(node):
            self._convolve(node, conv)
        elif node.op == "Transpose" or (clip_bounds(node) and self._takes_clip(source)):
            self._stored[result.name] = self._bytes_of(source)
        elif node.op == "Concat":
            self._concatenate(node)
        elif node.op in ("Split", "Reshape"):
            return  # Their readers take the bytes from DRAM.
        elif node.op == "DepthToSpace":  # A dense deconvolution.
            cycles = self._dense_cycles(source.shape[1], result, taps=4)
            self._start(_Pass(node, [source], result, cycles, 4 * result.shape[1]))
        elif len(variables(node)) == 2:
            self._start(_Pass(node, variables(node), result, kernel=node.op))
        elif node.op.endswith("Pool"):
            self._pool(node)
        elif node.op in _CYCLES_PER_PATCH and split_operands(node) is None:
            self._on_ple(node, node.op, source, result)
        else:  # Resizes, requantization and constant arithmetic are depthwise convolutions.
            self._start(_Pass(node, [source], result, self._depthwise_cycles(result, 1)))

    def _takes_clip(self, tensor: Tensor) -> bool:
        writer = self._open_pass(tensor)
        return writer is not None and writer.owner.op != "DepthToSpace"

    def _start(self, new: _Pass) -> None:
        new.reads = list(map(self._bytes_of, new.reads))
        self._passes.append(new)
        self._writers[new.result.name] = new

    def _open_pass(self, tensor: Tensor) -> _Pass | None:
        """The pass that makes this tensor for one reader, if its PLE still only copies."""
        writer = self._writers.get(self._bytes_of(tensor).name)
        if writer is None or not all(self._network.sole_consumer(t) for t in (tensor, writer.result)):
            return None
        is_clipped_sum = writer.kernel == "Add" and clip_bounds(tensor.outputs[0])
        return writer if writer.kernel == "copy" or is_clipped_sum else None

    def _on_ple(self, node: Node, kernel: str, source: Tensor, result: Tensor) -> None:
        if fused := self._open_pass(source):
            fused.kernel, fused.result, fused.patches_of = kernel, result, source
            self._writers[result.name] = fused
        else:
            self._start(_Pass(node, [source], result, self._depthwise_cycles(source, 1), 0, kernel, source))

    def _pool(self, node: Node) -> None:
        window, source, result = Window.of(node), node.inputs[0], node.outputs[0]
        if node.op == "MaxPool" and window.strides == (1, 1):
            middle = _like(source, node)
            self._start(_Pass(node, [source], middle, kernel="MaxPool 1-D"))
            self._start(_Pass(node, [middle], result, kernel="MaxPool 1-D"))
        else:
            kernel = "MaxPool 2x2" if node.op == "MaxPool" and max(window.kernel) < 3 else node.op
            self._on_ple(node, kernel if kernel in _CYCLES_PER_PATCH else "MaxPool", source, result)

    def _convolve(self, node: Node, conv: Convolution) -> None:
        source, result = node.inputs[0], node.outputs[0]
        is_strided = conv.strides != (1, 1) and not conv.transposed
        if is_strided:
            interleaved = _like(source, node)
            self._on_ple(node, "interleave", source, interleaved)
            source = interleaved
        taps: float = math.prod(conv.kernel)
        if conv.is_depthwise:
            cycles = self._depthwise_cycles(result, taps)
        else:
            if not is_strided and not conv.transposed:  # Winograd, by 3x3 or 1x3 pieces, if that is faster.
                pieces = math.prod(-(-side // 3) for side in conv.kernel)
                taps = min(taps, pieces * (4 if min(conv.kernel) > 1 else 2))
            cycles = self._dense_cycles(conv.weights.shape[1], result, taps)
        stored = conv.output_count * taps if conv.only_copies else conv.weights.size * _PACKED_WEIGHT
        self._start(_Pass(node, [source], result, cycles, stored))

    def _dense_cycles(self, inputs: int, result: Tensor, taps: float) -> float:
        _, outputs, height, width = result.shape
        groups = -(-inputs // self._variant.sram_banks) * -(-outputs // self._variant.output_groups)
        return taps * groups * _up(height, 4) * _up(width, 2) / _MACS_PER_GROUP

    def _depthwise_cycles(self, result: Tensor, taps: float) -> float:
        _, channels, height, width = result.shape
        return taps * -(-channels // self._variant.sram_banks) * _up(height, 4) * _up(width, 2) / _MACS_PER_GROUP

    def _concatenate(self, node: Node) -> None:
        """In DRAM. A pass writes a part in place if nothing else reads it; any other part is copied."""
        for part in node.inputs:
            if self._bytes_of(part).name not in self._writers or len(part.outputs) > 1:
                size = _bricks(part)
                self._add(node, 2 * max(size / _DMA_BYTES_PER_CYCLE, _SHORTEST_STRIPE), 2 * size)

    def _find_in_dram(self) -> set[str]:
        moved = [t for n in self._network.nodes if n.op in ("Concat", "Split", "Reshape") for t in variables(n)]
        names = {self._bytes_of(tensor).name for tensor in [*moved, *self._network.outputs]}
        readers: dict[str, list[int]] = {}
        for index, each in enumerate(self._passes):
            for tensor in each.reads:
                readers.setdefault(tensor.name, []).append(index)
        for index, each in enumerate(self._passes):
            is_streamed = readers.get(each.result.name) == [index + 1]
            if not is_streamed and _bricks(each.result) > _SHARED_SRAM_SHARE * self._variant.sram_bytes:
                names.add(each.result.name)
        return names | (readers.keys() - self._writers.keys())

    def _time(self, each: _Pass) -> tuple[float, float]:
        _, channels, height, width = (each.patches_of or each.result).shape
        patches = _up(height, 8) * _up(width, 8) / 16 * -(-channels // self._variant.ple_lanes)
        ple = patches * (_CYCLES_PER_PATCH[each.kernel] + _PATCH_OVERHEAD.get(each.kernel, _OTHER_PATCH_OVERHEAD))
        read = sum(self._traffic(tensor) for tensor in each.reads)
        written = self._traffic(each.result)
        waits = _DRAM_WAIT * (bool(read) + bool(written))
        if each.mce:  # The first weights must arrive before it starts.
            waits += _SHORTEST_STRIPE
        dma = max(read + each.weight_bytes, written) / _DMA_BYTES_PER_CYCLE
        work = max(each.mce, ple, dma) + _WORK_OVERHEAD
        return waits + max(work, _SHORTEST_STRIPE), read + written + each.weight_bytes

    def _traffic(self, tensor: Tensor) -> int:
        if tensor.name not in self._in_dram:
            return 0
        is_nhwc = not tensor.inputs or not tensor.outputs or tensor.inputs[0].op == "Reshape"
        return math.prod(tensor.shape[1:]) if is_nhwc else _bricks(tensor)


def _like(tensor: Tensor, node: Node) -> Tensor:
    """A stand-in for a map that exists only between a node's two passes."""
    inner = tensor.copy()
    inner.name = f"{node.name}\0inner"
    return inner


def _bricks(tensor: Tensor) -> int:
    """Its bytes in the NPU's own layout, of 8x8x16 bricks."""
    _, channels, height, width = tensor.shape
    return _up(channels, 16) * _up(height, 8) * _up(width, 8)


def _up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
