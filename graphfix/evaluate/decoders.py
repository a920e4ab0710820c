"""Find the decoder for a model: by name, by import path, or from its outputs."""

import pkgutil
from collections.abc import Sequence
from functools import partial
from importlib.metadata import entry_points
from typing import Literal

import numpy as np

from graphfix.errors import GraphfixError
from graphfix.evaluate import distances, yolo
from graphfix.evaluate.predictions import (
    ClassScores,
    Decoder,
    DepthMap,
    Joints,
    ModelInfo,
    NoTaskMetric,
    channels_first,
)

ENTRY_POINT_GROUP = "graphfix.decoders"
# MPII and COCO skeletons. Other stacks of maps are as likely to be segmentation classes.
KNOWN_JOINT_COUNTS = (16, 17)


def classes(outputs: Sequence[np.ndarray], model: ModelInfo) -> ClassScores:
    scores = outputs[0][0].squeeze()
    if scores.ndim != 1:
        raise ValueError("it needs one score for each class")
    return ClassScores(scores)


def heatmaps(outputs: Sequence[np.ndarray], model: ModelInfo) -> Joints:
    """The peak of each joint's map, moved a quarter of a cell towards its higher neighbour."""
    maps = channels_first(outputs[-1], model.size)
    joints, height, width = maps.shape
    y, x = np.unravel_index(maps.reshape(joints, -1).argmax(1), (height, width))
    joint = np.arange(joints)
    padded = np.pad(maps, ((0, 0), (1, 1), (1, 1)), mode="reflect")
    across = x + np.sign(padded[joint, y + 1, x + 2] - padded[joint, y + 1, x]) / 4
    down = y + np.sign(padded[joint, y + 2, x + 1] - padded[joint, y, x + 1]) / 4
    columns = across * model.size[0] / width, down * model.size[1] / height, maps[joint, y, x]
    return Joints(np.stack(columns, 1))


def depth(outputs: Sequence[np.ndarray], model: ModelInfo, kind: Literal["metric", "relative", "inverse"]) -> DepthMap:
    values = outputs[0][0].squeeze()
    if values.ndim != 2:
        raise ValueError("it needs an output with one map")
    return DepthMap(values, kind)


BUILT_IN: dict[str, Decoder] = {
    "yolov3": yolo.yolov3,
    "yolov5": yolo.yolov5,
    "yolov8": yolo.yolov8,
    "yolo-pose": yolo.yolo_pose,
    "yolox": yolo.yolox,
    "end-to-end": yolo.end_to_end,
    "distances": distances.distances,
    "heatmaps": heatmaps,
    "classes": classes,
    "depth": partial(depth, kind="metric"),
    "relative-depth": partial(depth, kind="relative"),
    "inverse-depth": partial(depth, kind="inverse"),
}


def named_decoder(name: str) -> Decoder:
    if name in BUILT_IN:
        return BUILT_IN[name]
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names and ":" not in name:
        choices = ", ".join([*BUILT_IN, *sorted(installed.names)])
        raise GraphfixError(f"Unknown decoder {name!r}. Choose from {choices}, or give module:function.")
    try:
        return installed[name].load() if name in installed.names else pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise GraphfixError(f"Cannot load decoder {name!r}: {error}. Is it on PYTHONPATH?") from error


def recognise(outputs: Sequence[np.ndarray], model: ModelInfo) -> str:
    """The name of the built-in decoder that these outputs call for."""
    first = outputs[0]
    axes = [length for length in first.shape[1:] if length > 1]
    shapes = ", ".join(str(list(output.shape)) for output in outputs)
    if first.ndim == 2 and len(first) != model.batch:
        pass  # Its rows are not images.
    elif len(outputs) > 1:
        if all(output.ndim == 4 for output in outputs):
            depths = {len(channels_first(output, model.size)) for output in outputs}
            if len(depths) == 1 and min(depths) >= 18 and min(depths) % 3 == 0:
                return "yolov3"
        if distances.fits(outputs, model):
            return "distances"
    elif len(axes) == 1:
        return "classes"
    elif first.ndim == 3 and (name := yolo.recognise(first, model)):
        return name
    elif len(axes) == 2 and abs(np.log(axes[0] * model.size[0] / (axes[1] * model.size[1]))) < 0.1:
        raise NoTaskMetric(
            f"The output {shapes} is one map, which may be a mask or a depth. For a depth, pass --decoder "
            "depth (metres), relative-depth (any scale) or inverse-depth (larger is nearer)."
        )
    elif first.ndim == 4 and len(channels_first(first, model.size)) in KNOWN_JOINT_COUNTS:
        return "heatmaps"
    raise NoTaskMetric(
        f"No decoder is known for outputs of shape {shapes}. "
        f"Pass --decoder with one of {', '.join(BUILT_IN)}, or your own module:function."
    )
