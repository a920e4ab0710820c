"""What the decoders of maps share: finding the maps in an output, and whether they follow the picture."""

import numpy as np

from graphfix.evaluate.decoders.checks import need
from graphfix.evaluate.decoders.evidence import Evidence
from graphfix.evaluate.maps import channels_first, distortion
from graphfix.evaluate.predictions import ModelInfo

_LIKE_THE_INPUT = 0.15
_SIDE = 48


def maps_of(output: np.ndarray, model: ModelInfo) -> np.ndarray:
    """[channels, height, width], with or without a batch or a channel axis."""
    need(output.ndim in (2, 3, 4) and output.size, "it needs an output with a value for each pixel")
    if output.ndim == 2:
        output = output.reshape(1, 1, *output.shape)
    elif output.ndim == 3:
        is_batch = len(output) == model.batch
        output = output.reshape(len(output), 1, *output.shape[1:]) if is_batch else output.reshape(1, *output.shape)
    return channels_first(output, model.size)


def covers_the_input(output: np.ndarray, model: ModelInfo) -> bool:
    sides = maps_of(output, model).shape[1:]
    return min(sides) >= 8 and distortion(sides, model.size) < _LIKE_THE_INPUT


def thumbnail(maps: np.ndarray) -> np.ndarray:
    """Means over the same places, whatever the size."""
    for axis in (-2, -1):
        edges = np.arange(_SIDE) * maps.shape[axis] // _SIDE
        counts = np.maximum(np.diff(edges, append=maps.shape[axis]), 1)
        maps = np.add.reduceat(maps, edges, axis) / counts.reshape(-1, *[1] * (-1 - axis))
    return maps


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    first, second = (np.ravel(each - each.mean((-2, -1), np.float64, keepdims=True)) for each in (first, second))
    return float(first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-30))


def likeness_to_the_picture(evidence: Evidence) -> float:
    """The usual correlation of the first output's brightness with the input's."""
    pairs = zip(evidence.runs, evidence.pictures, strict=False)
    grey = [
        (thumbnail(maps_of(outputs[0], evidence.model).mean(0)), thumbnail(seen.mean(0))) for outputs, seen in pairs
    ]
    return float(np.median([correlation(*each) for each in grey] or [0]))


def mirror_likeness(evidence: Evidence, output: int) -> float:
    """The usual correlation of an output with what the mirrored sample gives, mirrored back."""
    pairs = zip(evidence.runs, evidence.mirrored, strict=False)
    maps = [[maps_of(side[output], evidence.model) for side in pair] for pair in pairs]
    return float(
        np.median([correlation(thumbnail(plain), thumbnail(other[..., ::-1])) for plain, other in maps] or [0])
    )
