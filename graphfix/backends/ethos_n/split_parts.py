"""Keeps the parts of a split from being read more than once, which driver 25.03 mishandles.

For a later part it can add the offset twice, in silence. For the first it can only fail to compile, and only where the
readers cannot take the compressed layout in which the split's input was written. Where they can, and the weights before
a split of channels allow it, the channels are rotated so that the shared part comes first. That is free. Any other is
read through a copy.
"""

from dataclasses import replace

import numpy as np

from graphfix.backends.ethos_n.copies import copy, twin
from graphfix.backends.ethos_n.miscompiles import read_count, shared_later_parts
from graphfix.backends.ethos_n.variant import Variant
from graphfix.backends.tflite.graph import CONVOLUTIONS, POOLS, Graph, Operator, Tensor

_CHANNELS = 3
_MIX_CHANNELS = ("CONV_2D", "TRANSPOSE_CONV")
_KEEP_CHANNELS = ("DEPTHWISE_CONV_2D", "PAD", "ADD", "MUL", "LEAKY_RELU", "LOGISTIC", "TANH", *POOLS)


def without_shared_parts(graph: Graph, variant: Variant | None) -> Graph:
    rotated: dict[Operator, Operator] = {}
    for split in graph.operators:
        if (shared := shared_later_parts(graph, split)) and _fills_its_cells(split, variant):
            rotated |= _rotated_to_the_front(graph, split, shared[0])
    graph = Graph([rotated.get(operator, operator) for operator in graph.operators], graph.inputs, graph.outputs)
    operators = []
    for operator in graph.operators:
        parts = {part: twin(part, "part") for part in _parts_to_copy(graph, operator, variant)}
        operators.append(replace(operator, outputs=[parts.get(tensor, tensor) for tensor in operator.outputs]))
        operators += [copy(source, part) for part, source in parts.items()]
    return Graph(operators, graph.inputs, graph.outputs)


def _parts_to_copy(graph: Graph, operator: Operator, variant: Variant | None) -> list[Tensor]:
    first, later = operator.outputs[0], shared_later_parts(graph, operator)
    if operator.code != "SPLIT_V" or read_count(graph, first) < 2 or _fills_its_cells(operator, variant):
        return later
    is_only_moved = all(reader.code == "CONCATENATION" for reader in graph.readers[first])
    return later if is_only_moved else [first, *later]


def _fills_its_cells(split: Operator, variant: Variant | None) -> bool:
    """Arm's compressed layouts have cells 32 channels deep, or else 16 deep and 16 pixels wide.

    An NPU that makes 16 channels at a time writes the wide ones, whatever the depth.
    """
    shapes = [part.shape for part in split.outputs]
    is_deep, is_wide = all(shape[_CHANNELS] % 32 == 0 for shape in shapes), shapes[0][2] % 16 == 0
    writes_wide_cells = variant is not None and variant.output_groups == variant.sram_banks == 16
    return split.axis == _CHANNELS and (is_wide or (is_deep and not writes_wide_cells))


def _rotated_to_the_front(graph: Graph, split: Operator, part: Tensor) -> dict[Operator, Operator]:
    """The operators to replace. Empty if it cannot be done, or would gain nothing."""
    makers = _sole_makers(graph, split)
    if not makers or read_count(graph, split.outputs[0]) > 1:
        return {}
    index = split.outputs.index(part)
    first = sum(tensor.shape[_CHANNELS] for tensor in split.outputs[:index])
    twins = {maker.outputs[0]: twin(maker.outputs[0], f"from_channel_{first}") for maker in makers}
    parts = split.outputs[index:] + split.outputs[:index]
    sizes = Tensor.indices([tensor.shape[_CHANNELS] for tensor in parts])
    rotated = {split: replace(split, inputs=[twins[split.sources[0]], sizes, split.inputs[2]], outputs=parts)}
    for maker in makers:
        inputs = [twins.get(tensor, tensor) for tensor in maker.inputs]
        if maker.code in CONVOLUTIONS:
            inputs[1] = _rolled(maker.weights, first, 0 if maker.code in _MIX_CHANNELS else _CHANNELS)
            inputs[-1] = _rolled(maker.bias, first, 0)
        elif maker.code == "ADD" and inputs[1].is_constant:
            inputs[1] = _rolled(inputs[1], first, _CHANNELS)
        rotated[maker] = replace(maker, inputs=inputs, outputs=[twins[maker.outputs[0]]])
    return rotated


def _sole_makers(graph: Graph, split: Operator) -> list[Operator]:
    """The operators from the last that mix channels up to the split, if nothing else sees their results."""
    makers: list[Operator] = []
    waiting = list(split.sources)
    while waiting:
        maker = graph.producers.get(waiting.pop())
        if maker is None or maker.code not in (*_MIX_CHANNELS, *_KEEP_CHANNELS):
            return []
        if maker not in makers:
            makers.append(maker)
            if maker.code in _KEEP_CHANNELS:
                waiting += maker.sources
    for result in (maker.outputs[0] for maker in makers):
        others = [r for r in graph.readers[result] if r is not split and (r not in makers or r.code in _MIX_CHANNELS)]
        if others or result in graph.outputs:
            return []
    return makers


def _rolled(constant: Tensor, first: int, axis: int) -> Tensor:
    return replace(constant, values=np.roll(constant.values, -first, axis), scales=np.roll(constant.scales, -first))
