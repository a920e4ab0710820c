"""Says how a frame's pixels become the model's input."""

from dataclasses import replace

import numpy as np

from graphfix.artifact.manifest import Manifest
from graphfix.backends.ports import PortEntry
from graphfix.data.colours import Colours
from graphfix.data.inputs import InputSpec, image_tensor
from graphfix.data.preprocess import Preprocess
from graphfix.deploy.definition import Code, Image
from graphfix.deploy.host_graph import HostGraph
from graphfix.deploy.model_file import Arrays
from graphfix.ir.network import upstream
from graphfix.ir.nodes import Tensor

_LEVELS = np.arange(256)


def takes_frames(inputs: list[InputSpec]) -> bool:
    return len(inputs) == 1 and inputs[0].layout is not None and inputs[0].shape[0] == 1


def direct_port(host: HostGraph, spec: InputSpec, preprocess: Preprocess) -> tuple[Tensor, PortEntry] | None:
    """The port that a frame can be written to, if nothing else needs the model's input."""
    ports = [pair for call in host.calls for pair in zip(call.inputs, call.entry.inputs, strict=True)]
    fed = [(tensor, port) for tensor, port in ports if port.name == spec.name and port.onnx_layout == spec.layout]
    if not fed:
        return None
    others = [*host.outputs, *(tensor for tensor, _ in ports if tensor is not fed[0][0])]
    read = [*others, *(tensor for node in upstream(others) for tensor in node.inputs)]
    is_rounded = np.dtype(spec.dtype).kind in "iu" and not preprocess.has_default_scaling
    return None if is_rounded or any(tensor is host.input(spec.name) for tensor in read) else fed[0]


def camera_port(host: HostGraph, manifest: Manifest) -> tuple[Tensor, PortEntry]:
    """The one that takes the frame which the first stage makes."""
    ports = (pair for call in host.calls for pair in zip(call.inputs, call.entry.inputs, strict=True))
    return next((tensor, port) for tensor, port in ports if port.name == manifest.stages[0].outputs[0].name)


def describe_nv12(value: int, spec: InputSpec, preprocess: Preprocess, colours: Colours) -> Image:
    matrix, levels = Code(f"GF_{colours.matrix.upper()}"), Code(f"GF_{colours.range.upper()}_RANGE")
    return Image(value, *spec.size, spec.channels, _fit(preprocess), is_nv12=True, matrix=matrix, range=levels)


def _fit(preprocess: Preprocess) -> Code:
    return Code(f"Fit::{preprocess.fit.capitalize()}")


def describe_image(
    value: int, spec: InputSpec, preprocess: Preprocess, port: PortEntry | None, arrays: Arrays
) -> Image:
    image = Image(value, *spec.size, spec.channels, _fit(preprocess), preprocess.bgr)
    greys = np.broadcast_to(_LEVELS[:, None, None], (len(_LEVELS), 2, 3))
    table = image_tensor(greys, InputSpec("", (1, len(_LEVELS), 2, spec.channels), spec.dtype), preprocess)[0, :, 0].T
    if port is None:
        return replace(image, table=arrays.add(table), is_planar=spec.layout == "NCHW")
    black, white = (table[:, level].astype(np.float64) / port.scale for level in (0, -1))
    return replace(image, gain=((white - black) / _LEVELS[-1]).tolist(), offset=(black + port.zero_point).tolist())
