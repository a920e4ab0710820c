"""Rules about a model as a whole. They hold for every target, and place no node."""

import numpy as np

from graphfix.backends.board import BoardBackend
from graphfix.ir.nodes import CONVOLUTIONS, MATRIX_PRODUCTS, Node, Tensor, kind, producer, split_operands, variables
from graphfix.ir.scores import computes_scores, holds_scores
from graphfix.linting.stages import MISCOMPILED_FORM
from graphfix.targets.base import Rule, Target, Violation, whole_rule

_SMALLEST_PIXEL_CONSTANT = 8
"""The finest stride of common detectors. A score is never scaled or moved by as much."""


def _is_in_pixels(tensor: Tensor) -> bool:
    """Whether a stride, an anchor or a grid has entered it since the last layer."""
    pending, seen = [tensor], set()
    while pending:
        maker = producer(pending.pop())
        is_start = kind(maker) in (*CONVOLUTIONS, *MATRIX_PRODUCTS) or computes_scores(maker)
        if maker is None or maker.name in seen or is_start:
            continue
        seen.add(maker.name)
        operands = split_operands(maker) if kind(maker) in ("Mul", "Add", "Sub") else None
        if operands is not None and np.abs(operands[1]).max(initial=0) >= _SMALLEST_PIXEL_CONSTANT:
            return True
        pending += variables(maker)
    return False


def _mixed_ranges(node: Node) -> Violation | None:
    parts = variables(node)
    if any(map(holds_scores, parts)) and any(map(_is_in_pixels, parts)):
        return Violation("pixel coordinates joined with scores of 0 to 1", "separate outputs, or float")
    return None


MIXED_RANGES = Rule(
    code="GF201",
    name="mixed-ranges",
    origin="graphfix",
    summary=(
        "One int8 scale for pixel boxes and scores rounds every score to 0. graphfix keeps such a Concat in "
        "float, in the CPU head; a quantizer that takes the whole model ruins it."
    ),
    ops=("Concat",),
    check=_mixed_ranges,
)
EMPTY_NPU = Violation("no node on the NPU", "a supported convolution or pool before the CPU head")
NO_NPU_STAGE = whole_rule(
    "GF202",
    "nothing-for-the-npu",
    "No part of the model is worth an NPU stage, so `graphfix run` would refuse it.",
)
LAYER_IN_HEAD = whole_rule(
    "GF203",
    "convolution-in-the-head",
    "A convolution ends up in the CPU head, though `--cut` did not put it there. The finding says why.",
)
TRAINING_MODE = whole_rule(
    "GF204",
    "exported-in-training-mode",
    "A BatchNormalization or a Dropout acts as in training, so `graphfix run` would refuse the model.",
)
NOT_DEPLOYABLE = whole_rule(
    "GF205",
    "not-deployable",
    "The node runs on the CPU, and `graphfix deploy` cannot put it in a library. The build itself works.",
)
SIZED_BY_AN_INPUT = whole_rule(
    "GF206",
    "sized-by-an-input",
    "The value of an input, such as a ratio, decides the size of layers. `--input-value` fixes it.",
)
_OF_THE_MODEL = (MIXED_RANGES, NO_NPU_STAGE, LAYER_IN_HEAD, TRAINING_MODE, NOT_DEPLOYABLE, SIZED_BY_AN_INPUT)


def all_rules(target: Target) -> list[Rule]:
    is_compiled = isinstance(target.backend, BoardBackend) and target.backend.flags
    others = [*target.sibling_rules, *([MISCOMPILED_FORM] if is_compiled else [])]
    by_code = {rule.code: rule for rule in [*others, *target.rules, *_OF_THE_MODEL]}
    return [by_code[code] for code in sorted(by_code)]
