"""Cuts the CPU's work into runs of nodes that TVM compiles and single nodes for the runtime, and compiles the runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from graphfix.backends.cpu.objects import Objects, Uncompilable, compile_objects
from graphfix.backends.cpu.operators import needs_runtime
from graphfix.data.inputs import Feeds
from graphfix.deploy.attention import FusedAttention
from graphfix.errors import GraphfixError
from graphfix.ir.convert import to_onnx
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Node, kind, static_shape, variables
from graphfix.ir.runtime import observer

Segment = Network | Node | FusedAttention
_DECISIONS = ("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Floor", "Ceil", "Sign")
"""These start a segment. They then get onnxruntime's very inputs in the check, so rounding cannot change a result."""
_TOLERANCE = 1e-3
"""Relative, with an absolute floor of a tenth of that times the result's largest value."""


def cut(network: Network, nodes: Sequence[Node]) -> list[Segment]:
    """Some nodes of `network`, in running order. Even levels are TVM's, and odd ones the runtime's."""
    levels: dict[str, int] = {}
    for node in nodes:
        level = max((levels.get(t.inputs[0].name, 0) for t in variables(node) if t.inputs), default=0)
        if needs_runtime(node):
            levels[node.name] = level | 1
        else:
            levels[node.name] = (level | 1) + 1 if level % 2 or kind(node) in _DECISIONS else level
    segments: list[Segment] = []
    for level, group in groupby(sorted(nodes, key=lambda node: levels[node.name]), lambda node: levels[node.name]):
        members = list(group)
        segments += members if level % 2 else [network.extract(members)]
    return segments


@dataclass(frozen=True)
class CompiledSegments:
    objects: Objects
    indices: dict[int, int]
    """For each segment, by `id`, which of the objects' graphs it is."""


def compile_segments(whole: Network, segments: Sequence[Segment], sample: Feeds, prefix: str) -> CompiledSegments:
    """Refuses kernels that differ from onnxruntime on the sample."""
    parts = [segment for segment in segments if isinstance(segment, Network)]
    tensors = whole.tensors()
    fused = [segment for segment in segments if isinstance(segment, FusedAttention)]
    ends = [*(t for part in parts for t in [*part.inputs, *part.outputs]), *(each.result for each in fused)]
    seen = observer(whole, [tensors[tensor.name] for tensor in ends])(sample)
    if not all(_agrees(each.computed(sample), seen[each.result.name]) for each in fused):
        raise GraphfixError("the library's attention would differ from onnxruntime on the sample")
    try:
        inputs = [[seen[tensor.name] for tensor in part.inputs] for part in parts]
        objects = compile_objects(list(map(to_onnx, parts)), inputs, prefix)
    except Uncompilable as error:
        raise GraphfixError(f"apache-tvm cannot compile {_describe(parts[error.graph].nodes)}: {error}") from error
    for part, results in zip(parts, objects.results, strict=False):
        for tensor, result in zip(part.outputs, results, strict=True):
            if seen[tensor.name].shape != static_shape(tensor):
                raise GraphfixError(f"onnxruntime and ONNX disagree on the size of {_describe(upstream([tensor]))}")
            if not _agrees(result, seen[tensor.name]):
                needed = _describe(upstream([tensor]))
                raise GraphfixError(f"apache-tvm's code for {needed} differs from onnxruntime on the sample")
    return CompiledSegments(objects, {id(part): index for index, part in enumerate(parts)})


def _describe(nodes: Sequence[Node]) -> str:
    own = [node for node in nodes if not node.name.startswith("deploy/")] or nodes
    return f"the nodes from {own[0].name!r} on ({', '.join(sorted({node.op for node in own}))})"


def _agrees(content: np.ndarray, expected: np.ndarray) -> bool:
    if content.size != expected.nbytes:
        return False
    found, wanted = content.view(expected.dtype).astype(np.float64), expected.ravel().astype(np.float64)
    if expected.dtype.kind == "f":
        floor = _TOLERANCE / 10 * np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
        return np.allclose(found, wanted, 4 * max(_TOLERANCE / 4, np.finfo(expected.dtype).eps), floor, equal_nan=True)
    # A float that lies between two integers may round either way.
    return bool(np.abs(found - wanted).max(initial=0) <= 1 and (found != wanted).sum() <= 1 + wanted.size / 50)
