"""How far each layer of the delivered int8 files is from the float network that they were made from."""

import math
from collections.abc import Mapping

import numpy as np

from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import Stages
from graphfix.artifact.sample import before_the_head, trace
from graphfix.calibrate.pixels import pixel_sample
from graphfix.data.inputs import Feeds
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor, kind
from graphfix.ir.runtime import observer
from graphfix.quantize.range_choice import range_that_matters, tensors_to_observe
from graphfix.quantize.stage import IntegerStage
from graphfix.report.model import LayerError

_PIXELS = 512


def layer_errors(
    manifest: Manifest, stages: Stages, whole: Network, integer: Mapping[str, IntegerStage], sample: Feeds
) -> list[LayerError]:
    """One for each tensor that an NPU stage rounds."""
    tensors = whole.tensors()
    rounded = {stem: _rounded_tensors(stage.network, whole) for stem, stage in integer.items()}
    names = [tensor.name for stage in rounded.values() for tensor in stage]
    # All that is kept of the float run is a few pixels, before the int8 run takes its own memory.
    wanted = observer(whole, [tensors[name] for name in names])(sample)
    wanted = {name: _pixels(wanted[name][:1]) for name in names}
    errors, ports = [], trace(stages, before_the_head(manifest), sample).ports if integer else {}
    for stem, entry in ((entry.name, entry) for entry in manifest.stages if entry.name in integer):
        inputs = {port.port: ports[stem][0][port.port] for port in entry.inputs}
        for name, steps in stages.runners[stem].inner_values(inputs, rounded[stem]):
            if steps.shape[1:] == tuple(tensors[name].shape[1:]):
                node, params, exact = tensors[name].inputs[0], integer[stem].qparams[name], wanted[name]
                total, own = (_relative(exact, params.dequantize(s)) for s in (_pixels(steps), params.quantize(exact)))
                errors.append(LayerError(node.name, whole.provenance.origin(node), kind(node), stem, total, own))
    return errors


def _rounded_tensors(stage: Network, whole: Network) -> list[Tensor]:
    """Not those whose range leaves out, on purpose, what the activation after them flattens."""
    own, tensors = stage.tensors(), whole.tensors()
    names = [name for name in tensors_to_observe(stage) if own[name].inputs and name in tensors]
    return [own[name] for name in names if range_that_matters(whole, tensors[name])[0] == -math.inf]


def _pixels(values: np.ndarray) -> np.ndarray:
    return pixel_sample(values, _PIXELS, seed=0)


def _relative(exact: np.ndarray, rounded: np.ndarray) -> float:
    """Not by `np.linalg.norm`, whose threads cost far more than these small sums."""
    error, size = (float(np.square(values).sum()) for values in (exact - rounded, exact))
    return float(f"{math.sqrt(error / (size or error or 1)):.3g}") if math.isfinite(error) else 1.0
