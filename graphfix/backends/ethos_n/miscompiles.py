"""Finds the TFLite forms that Arm's compilers accept and then get wrong. `safe_forms.py` writes none of them.

Each is right in LiteRT. A check may also flag a place where the compiler happens to get it right, since that depends on
its schedule. The causes name files in the driver stack's `driver/support_library/src`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from graphfix.backends.ethos_n.ranges import rescaling_wraps, sigmoid_wraps
from graphfix.backends.ethos_n.shapes import ends_in_a_part_of_a_cell, outgrows_a_wide_kernel, strides_a_wide_kernel
from graphfix.backends.ethos_n.variant import DRIVERS
from graphfix.backends.tflite.graph import ACTIVATIONS, CONVOLUTIONS, Graph, Operator, Tensor

_DEFAULT, _CASCADING = DRIVERS[:1], DRIVERS[1:]
_BRICK_GROUP = (1, 8, 8, 16)
"""The block in which the NPU's own layout, NHWCB, stores a feature map."""


@dataclass(frozen=True)
class Miscompile:
    form: str
    drivers: tuple[str, ...]
    effect: str
    is_at: Callable[[Graph, Operator], bool]


def find_miscompiles(graph: Graph) -> dict[Miscompile, list[Operator]]:
    found = {each: [operator for operator in graph.operators if each.is_at(graph, operator)] for each in MISCOMPILES}
    return {each: operators for each, operators in found.items() if operators}


def shared_later_parts(graph: Graph, operator: Operator) -> list[Tensor]:
    """The parts of a split, other than the first, that are read more than once."""
    return [part for part in operator.outputs[1:] if read_count(graph, part) > 1]


def read_count(graph: Graph, tensor: Tensor) -> int:
    """A split reads it once for each part."""
    return graph.outputs.count(tensor) + sum(len(reader.outputs) for reader in graph.readers[tensor])


def is_unaligned(operator: Operator) -> bool:
    """Whether a part of a split or a concatenation ends inside a block."""
    parts = operator.inputs if operator.code == "CONCATENATION" else operator.outputs
    return any(part.shape[operator.axis] % _BRICK_GROUP[operator.axis] for part in parts)


def _is_requantize(operator: Operator) -> bool:
    """TVM follows a clip on its own with a requantize."""
    return operator.code == "QUANTIZE" or operator.code in ACTIVATIONS


def _rescales(operator: Operator) -> bool:
    return _is_requantize(operator) and operator.sources[0].params != operator.outputs[0].params


def _makers(graph: Graph, tensor: Tensor, through: tuple[str, ...]) -> Iterator[Operator]:
    """The operators that compute a tensor's values, looking through some that only move them."""
    maker = graph.producers.get(tensor)
    if maker is not None and maker.code in through:
        for source in maker.sources:
            yield from _makers(graph, source, through)
    elif maker is not None:
        yield maker


def _is_move(graph: Graph, operator: Operator) -> bool:
    # NetworkToGraphOfPartsConverter.cpp only relabels the producer's part, and a cascade keeps the first label.
    return operator.moves_zero_point


def _is_skipped_after_a_split(graph: Graph, operator: Operator) -> bool:
    # The converter maps the result to the split's part, and the next reader then takes that part's slot 0.
    source = operator.sources[0]
    split = graph.producers.get(source)
    is_skipped = operator.moves_zero_point or (operator.code == "QUANTIZE" and not _rescales(operator))
    return is_skipped and split is not None and split.code == "SPLIT_V" and source is not split.outputs[0]


def _has_a_shared_later_part(graph: Graph, operator: Operator) -> bool:
    # OpGraph.cpp, RemoveRedundantCopiesDramToSram: it folds the offset into a copy that two readers share, and for the
    # second reader it adds the offsets again.
    return bool(shared_later_parts(graph, operator))


def _is_clip_before_a_convolution(graph: Graph, operator: Operator) -> bool:
    # GraphOfParts.cpp, MergeChannelSelectors: it takes the pass that it added for the clip for one that picks channels.
    if operator.activation is None or operator.code in CONVOLUTIONS:
        return False
    convolutions = [reader for reader in graph.operators if reader.code in ("CONV_2D", "TRANSPOSE_CONV")]
    return any(graph.image_of(reader) is operator.outputs[0] for reader in convolutions)


def is_wide_and_growing(graph: Graph, operator: Operator) -> bool:
    if operator.code not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return False
    return outgrows_a_wide_kernel(graph.window(operator), is_depthwise=operator.code == "DEPTHWISE_CONV_2D")


def _is_wide_and_strided(graph: Graph, operator: Operator) -> bool:
    return operator.code == "DEPTHWISE_CONV_2D" and strides_a_wide_kernel(graph.window(operator))


def _ends_in_a_part_of_a_cell(graph: Graph, operator: Operator) -> bool:
    if operator.code not in ("CONCATENATION", "SPLIT_V") or operator.axis != 3:
        return False
    parts = operator.inputs if operator.code == "CONCATENATION" else operator.outputs
    return ends_in_a_part_of_a_cell([part.shape[3] for part in parts])


def _is_second_requantize(graph: Graph, operator: Operator) -> bool:
    # Optimization.cpp moves a requantize ahead of a concatenation or a reshape, then keeps only the last of a row.
    makers = _makers(graph, operator.sources[0], ("CONCATENATION", "RESHAPE"))
    return _is_requantize(operator) and any(map(_rescales, makers))


def _is_move_after_an_unaligned_split(graph: Graph, operator: Operator) -> bool:
    # NetworkToGraphConverter.cpp declares the move's result NHWCB, whatever the layout of what it reads.
    split = graph.producers.get(operator.sources[0])
    return operator.moves_zero_point and split is not None and split.code == "SPLIT_V" and is_unaligned(split)


def _is_concatenation_across_another(graph: Graph, operator: Operator) -> bool:
    # Optimization.cpp merges two concatenations without comparing their axes.
    if operator.code != "CONCATENATION":
        return False
    makers = [maker for source in operator.sources for maker in _makers(graph, source, ("QUANTIZE",))]
    return any(maker.code == "CONCATENATION" and maker.axis != operator.axis for maker in makers)


MISCOMPILES = (
    Miscompile("a scalar ADD that moves the zero point", _CASCADING, "the move is dropped", _is_move),
    Miscompile(
        "a zero-point move or an identity QUANTIZE on a later part of a split",
        _CASCADING,
        "it reads the first part",
        _is_skipped_after_a_split,
    ),
    Miscompile(
        "a later part of a split that is read twice, or split again",
        _CASCADING,
        "the part's offset is added twice",
        _has_a_shared_later_part,
    ),
    Miscompile(
        "a clip on its own or after an ADD, then a dense convolution",
        _CASCADING,
        "the clip is dropped, and the weights are scrambled",
        _is_clip_before_a_convolution,
    ),
    Miscompile(
        "a LOGISTIC whose input can pass 88.7, or a TANH whose input can pass 44.4",
        _CASCADING,
        "the kernel's exponent changes sign",
        lambda graph, operator: sigmoid_wraps(operator),
    ),
    Miscompile(
        "a wide kernel whose output is larger than its input",
        _CASCADING,
        "a negative size goes into an unsigned register",
        is_wide_and_growing,
    ),
    Miscompile(
        "a depthwise kernel with a side above 7, at stride 2",
        _CASCADING,
        "the MAC engine is put in a mode that has no stride",
        _is_wide_and_strided,
    ),
    Miscompile(
        "a CONCATENATION or a split whose last part ends 1 to 15 channels into a block of 32",
        _CASCADING,
        "compressed cells are written with one depth and read with another",
        _ends_in_a_part_of_a_cell,
    ),
    Miscompile(
        "an ADD or a LEAKY_RELU whose result has steps over 64 times finer than an operand's",
        DRIVERS,
        "the rescaled operand wraps around",
        lambda graph, operator: rescaling_wraps(operator),
    ),
    Miscompile("a QUANTIZE that clips, then another", _DEFAULT, "the clip is dropped", _is_second_requantize),
    Miscompile(
        "a zero-point move after a split into parts that are not multiples of 8",
        _DEFAULT,
        "the buffer is written in one layout and read in another",
        _is_move_after_an_unaligned_split,
    ),
    Miscompile(
        "a CONCATENATION that feeds one on another axis",
        _DEFAULT,
        "the two are merged, and write past the buffer",
        _is_concatenation_across_another,
    ),
)
