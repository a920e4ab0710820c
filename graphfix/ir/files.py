"""Reads and writes model files, refusing what is not a usable model."""

import math
import os
from collections.abc import Iterable
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from graphfix.data.scratch import scratch_file
from graphfix.errors import GraphfixError, attempt_to

ModelSource = str | os.PathLike[str] | onnx.ModelProto

MAX_MODEL_BYTES = 2**30
MAX_NODES = 100_000
_LFS_POINTER = b"version https://git-lfs"


def load(source: ModelSource) -> onnx.ModelProto:
    """Read an ONNX file with its external data, or copy a model that is already in memory."""
    if isinstance(source, onnx.ModelProto):
        model = onnx.ModelProto()
        model.CopyFrom(source)
        _check(model, "the model")
        return model
    if is_checkpoint(path := Path(source)):
        raise GraphfixError(f"{path} is a PyTorch checkpoint; export it to ONNX first")
    with attempt_to(f"read {path}"):
        _check_size(path.stat().st_size, path)
        content = path.read_bytes()
    if content.startswith(_LFS_POINTER):
        raise GraphfixError(f"{path} is a Git LFS pointer, not the model itself; run `git lfs pull`")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise GraphfixError(f"{path} is not an ONNX model, or is cut short") from error
    _check(model, path)
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise GraphfixError(f"cannot read the external weights of {path}: {error}") from error
    return model


def is_checkpoint(path: Path) -> bool:
    return path.suffix.lower() == ".pt"


def save(model: onnx.ModelProto, path: str | os.PathLike[str]) -> None:
    """Write a model as one file, which appears whole or not at all."""
    write_whole(Path(path), model.SerializeToString(deterministic=True))


def write_whole(path: Path, content: bytes) -> None:
    with attempt_to(f"write {path}"), scratch_file(path) as partial:
        partial.write_bytes(content)
        partial.replace(path)


def refuse_overwriting(output: Path, *inputs: Path) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise GraphfixError(f"{output} is an input of this command; choose another output")


def _check_size(size: int, label: object) -> None:
    if size > MAX_MODEL_BYTES:
        raise GraphfixError(f"{label} takes {size:,} bytes; the limit is {MAX_MODEL_BYTES:,}")


def _check(model: onnx.ModelProto, label: object) -> None:
    if not (model.ir_version and model.graph.output and model.opset_import):
        raise GraphfixError(f"{label} is not an ONNX model, or is cut short: it lacks a graph or an opset")
    graphs, count = [model.graph], 0
    for graph in graphs:  # Grows on the way.
        if (count := count + len(graph.node)) > MAX_NODES:
            raise GraphfixError(f"{label} has at least {count:,} nodes; the limit is {MAX_NODES:,}")
        graphs += [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    if (count := _inlined_count(model)) > MAX_NODES:
        raise GraphfixError(f"{label} has {count:,} nodes with its functions inlined; the limit is {MAX_NODES:,}")
    if any(isinstance(name, bytes) for node in model.graph.node for name in (node.name, node.op_type, *node.output)):
        raise GraphfixError(f"{label} has a name that is not UTF-8, which ONNX requires")
    # Declared sizes, so that oversized external data is refused before it is read.
    _check_size(sum(_declared_bytes(weight, label) for graph in graphs for weight in graph.initializer), label)


def _inlined_count(model: onnx.ModelProto) -> int:
    """A few functions that call each other can stand for billions of nodes."""
    bodies = {(function.domain, function.name): function.node for function in model.functions}
    counts: dict[tuple[str, str], int] = {}

    def count(nodes: Iterable[onnx.NodeProto]) -> int:
        total = 0
        for node in nodes:
            if (key := (node.domain, node.op_type)) in bodies and key not in counts:
                counts[key] = 1  # In case it calls itself, which the inliner reports.
                counts[key] = count(bodies[key])
            total += counts.get(key, 1) + sum(count(each.g.node) for each in node.attribute if each.HasField("g"))
        return total

    return count(model.graph.node) if bodies else 0


def _declared_bytes(weight: onnx.TensorProto, label: object) -> int:
    try:
        size = math.prod(weight.dims) * onnx.helper.tensor_dtype_to_np_dtype(weight.data_type).itemsize
    except KeyError:
        raise GraphfixError(f"{label} is damaged: the weight {weight.name!r} has no known type") from None
    if weight.data_type == onnx.TensorProto.FLOAT and len(weight.raw_data) not in (0, size):
        raise GraphfixError(f"{label} is damaged: the weight {weight.name!r} has more or fewer values than its shape")
    return size
