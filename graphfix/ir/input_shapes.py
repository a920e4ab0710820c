"""Gives every input a fixed shape, as an NPU needs."""

import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence

import onnx

from graphfix.errors import GraphfixError

InputShapes = Mapping[str, Sequence[int]]
"""By input name. The empty name stands for a model's only input."""


def fix_input_shapes(model: onnx.ModelProto, given: InputShapes) -> bool:
    """Fix dynamic axes from `given`, else from the metadata, with a dynamic batch as 1. True if any changed."""
    inputs = {value.name: value for value in model.graph.input}
    shapes = dict(given)
    if "" in shapes and len(inputs) == 1:
        shapes[next(iter(inputs))] = shapes.pop("")
    for name in shapes.keys() - inputs.keys():
        problem = f"there is no input {name!r}" if name else "name the input, as in NAME=1,3,224,224"
        raise GraphfixError(f"--input-shape: {problem}; the inputs are {', '.join(map(repr, inputs))}")
    changed = False
    for name, value in inputs.items():
        if not value.type.HasField("tensor_type"):
            raise GraphfixError(f"input {name!r} is not a tensor")
        shape = value.type.tensor_type.shape
        declared = [dim.dim_value if dim.dim_value > 0 else None for dim in shape.dim]
        has_rank = value.type.tensor_type.HasField("shape")
        if name in shapes:
            fixed = list(shapes[name])
            if has_rank and not _fits(fixed, declared):
                raise GraphfixError(
                    f"--input-shape: {show_shape(fixed)} does not fit {name!r}, of {show_shape(declared)}"
                )
        else:
            fixed = _resolve(name, declared if has_rank else [None] * 4, model)
        if fixed != declared:
            changed = True
            shape.ClearField("dim")
            for size in fixed:
                shape.dim.add(dim_value=size)
    return changed


def _fits(shape: list[int], declared: list[int | None]) -> bool:
    return len(shape) == len(declared) and all(
        size > 0 and known in (None, size) for size, known in zip(shape, declared, strict=True)
    )


def _resolve(name: str, declared: list[int | None], model: onnx.ModelProto) -> list[int]:
    sizes = [1 if axis == 0 and size is None else size for axis, size in enumerate(declared)]
    open_axes = [axis for axis, size in enumerate(sizes) if size is None]
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    image_size = [int(number) for number in re.findall(r"\d+", metadata.get("imgsz", ""))]
    if len(sizes) == 4 and open_axes in ([2, 3], [1, 2]) and len(image_size) in (1, 2):
        sizes[open_axes[0]], sizes[open_axes[1]] = image_size[0], image_size[-1]
    if None in sizes:
        example = ",".join(
            str(size or (3 if open_axes == [1, 2, 3] and a == 1 else 224)) for a, size in enumerate(sizes)
        )
        raise GraphfixError(
            f"input {name!r} has the dynamic shape {show_shape(declared)}; "
            f"give its real size, as in --input-shape {_one_word(f'{name}={example}')}"
        )
    return [size for size in sizes if size is not None]


def _one_word(text: str) -> str:
    return subprocess.list2cmdline([text]) if sys.platform == "win32" else shlex.quote(text)


def show_shape(shape: Sequence[int | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape)
