"""One layer on the MAC engine: what its registers say, and which labels its stripes find in SRAM."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from graphfix.backends.ethos_n.read_back.cascading.mac_registers import Layer, Stripe, read_layer, read_stripes
from graphfix.backends.ethos_n.read_back.cascading.memory import GROUP, Sram
from graphfix.backends.ethos_n.read_back.errors import Miscompiled
from graphfix.backends.ethos_n.read_back.filters import Filters
from graphfix.backends.ethos_n.read_back.labels import (
    UNWRITTEN,
    Shape,
    channels_before_interleaving,
    deinterleaved,
    groups,
)
from graphfix.backends.ethos_n.read_back.meaning import Meaning
from graphfix.backends.ethos_n.read_back.steps import Mce, rows_before, span_of
from graphfix.backends.ethos_n.variant import Variant

_UNSIGNED = np.uint32(2**31)
"""Set in the label of a value that is stored as uint8, as it is around a bilinear resize."""


@dataclass(frozen=True)
class _Seen:
    """What a stripe had within its kernel's reach."""

    stripe: Stripe
    spans: tuple[range, range]
    labels: np.ndarray


class MacLayer:
    def __init__(self, agent: list[int], programs: Sequence[list[int]], variant: Variant) -> None:
        self.layer: Layer = read_layer(agent, programs[0])
        self._stripes, self._variant = read_stripes(self.layer, agent, programs, variant), variant
        last, kernel = self._stripes[-1], self.layer.kernel
        self.shape = (1, last.spans[0].stop, last.spans[1].stop, last.filters.stop)
        self._phase_sizes = [tuple(last.spans[a].stop + deltas[a] for a in (0, 1)) for deltas in last.deltas]
        """Of the input, after any upsampling."""
        self._factor = 1 if self.layer.upsample == "OFF" else 2
        self._size = tuple(groups(side, self._factor) for side in self._phase_sizes[0])
        taps = [np.concatenate([kernel.offsets(phase, a) for phase in range(len(kernel.sides))]) for a in (0, 1)]
        self._reach = [(int(offsets.min()), int(offsets.max())) for offsets in taps]
        self._filters, self._weights = Filters(kernel, variant.sram_banks), dict[tuple[range, range], object]()
        self._seen: dict[tuple[range, ...], list[_Seen]] = {}
        self._done = 0
        self.engines_needed = [min(len(stripe.filters), variant.engines) for stripe in self._stripes]
        for stripe in self._stripes:
            self._check_edges(stripe)

    def _check_edges(self, stripe: Stripe) -> None:
        """The engine pads wherever a stripe's registers say that the input ends."""
        for phase, axis in product(range(len(stripe.deltas)), (0, 1)):
            span, size, kernel = stripe.spans[axis], self._phase_sizes[phase][axis], self.layer.kernel
            needed = kernel.sides[phase][axis] - 1 - kernel.pads[phase][axis]
            if min(stripe.deltas[phase][axis], needed) != min(size - span.stop, needed):
                raise Miscompiled("a stripe is padded in the middle of its input, or reads past its end")
            if stripe.drops_last[axis] != (self._factor == 2 and span.stop == self.shape[1 + axis] and size % 2 == 1):
                raise Miscompiled("a stripe is upsampled to another size than its input's")

    def run_stripe(self, sram: Sram) -> None:
        stripe = self._stripes[self._done]
        self._done += 1
        self._take_weights(stripe, sram)
        spans = self._input_span(stripe, 0, self._reach[0]), self._input_span(stripe, 1, self._reach[1])
        labels = np.full((len(spans[0]), len(spans[1]), len(stripe.channels)), UNWRITTEN, np.uint32)
        for (row, rows, top), (column, columns, left) in product(*(self._parts(stripe, a, spans[a]) for a in (0, 1))):
            address, strides = stripe.slots[row][column]
            address += top // GROUP * strides[0] + left // GROUP * strides[1]
            top, left = top % GROUP, left % GROUP
            shape = (top + rows.stop - rows.start, left + columns.stop - columns.start, len(stripe.channels))
            labels[rows, columns] = sram.read(address, shape, strides)[top:, left:]
        earlier = self._seen.setdefault((*stripe.spans, stripe.channels), [])
        if not (earlier and np.array_equal(earlier[-1].labels, labels)):
            earlier.append(_Seen(stripe, spans, labels))

    def _take_weights(self, stripe: Stripe, sram: Sram) -> None:
        loaded, inputs = sram.find(stripe.lanes[0], "a stripe of weights"), stripe.channels
        found = loaded.content, [address - loaded.address for address in stripe.lanes]
        if (stripe.filters, inputs) not in self._weights and isinstance(loaded.content, bytes):
            self._weights[stripe.filters, inputs] = found
            if self.layer.kernel.stride == 2:
                ends = (channels_before_interleaving(end, sram.banks) for end in (inputs.start, inputs.stop))
                inputs = range(*ends)
            self._filters.read_stripe(loaded.content, found[1], stripe.filters, inputs)
        elif self._weights.get((stripe.filters, inputs)) != found:
            raise Miscompiled("two stripes of the same filters have other weights")

    def _input_span(self, stripe: Stripe, axis: int, reach: Shape) -> range:
        """In the input as SRAM holds it. `reach` has the offsets of the first tap and the last."""
        span, stride = stripe.spans[axis], self.layer.kernel.stride
        start = groups(span.start + min(reach[0] // stride, 0), self._factor)
        stop = rows_before(span.stop + max(reach[1] // stride, 0), self.layer.upsample)
        return range(min(max(start, 0), self._size[axis]), min(stop, self._size[axis]))

    def _parts(self, stripe: Stripe, axis: int, span: range) -> Iterator[tuple[int, slice, int]]:
        """For the slot before, the stripe's own and the next: its place, its part of `span`, and where that starts."""
        side = self.layer.slot_size[axis]
        for slot in range(3 if stripe.has_next[axis] else 2):
            origin = stripe.spans[axis].start // self._factor + (slot - 1) * side
            start, stop = max(span.start, origin), min(span.stop, origin + side)
            if start < stop:
                yield slot, slice(start - span.start, stop - span.start), start - origin

    @cached_property
    def step(self) -> Mce:
        """Once all stripes have run."""
        return self._filters.step(self.layer.upsample, self.layer.zero_point, is_signed=self.layer.writes_int8)

    def result(self, meaning: Meaning, translate: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Once all stripes have run. They can then run again."""
        labels = translate(self._input())[None]
        self._seen, self._done = {}, 0
        if self.layer.kernel.stride == 2:
            (top, left), (_, right), (bottom, _), last = self._phase_sizes
            if [(top, right), (bottom, left), (bottom, right)] != [*self._phase_sizes[1:3], last]:
                raise Miscompiled(f"the phases of a strided input have sizes {self._phase_sizes}")
            labels = deinterleaved(labels, (top + bottom, left + right), self._variant.sram_banks)
        labels = labels if self.layer.reads_int8 else labels ^ _UNSIGNED
        labels = meaning.run_mce(self.step, self.layer.bounds, labels, self.shape)
        return labels if self.layer.writes_int8 else labels ^ _UNSIGNED

    def _input(self) -> np.ndarray:
        """A value that two stripes found differently has no label. What lay under taps of zero does not count."""
        taps = [span_of(self.step.weights, axis) for axis in (1, 2)]
        reach = [(span.start - pad, span.stop - 1 - pad) for span, pad in zip(taps, self.step.pad, strict=True)]
        whole, parts = np.full((*self._size, self._stripes[-1].channels.stop), UNWRITTEN, np.uint32), []
        for seen in (seen for group in self._seen.values() for seen in group):
            rows, columns = (self._input_span(seen.stripe, axis, reach[axis]) for axis in (0, 1))
            top, left = rows.start - seen.spans[0].start, columns.start - seen.spans[1].start
            part = whole[tuple(slice(each.start, each.stop) for each in (rows, columns, seen.stripe.channels))]
            parts.append((part, seen.labels[top : top + len(rows), left : left + len(columns)]))
            part[...] = parts[-1][1]
        for part, labels in parts[:-1]:
            if (differs := part != labels).any():
                part[differs] = UNWRITTEN
        return whole
