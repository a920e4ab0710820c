"""One map of depths. Nothing in it tells which kind, so the user must."""

from functools import partial
from typing import Literal

import numpy as np

from graphfix.evaluate.decoders.base import Decoder, Outputs
from graphfix.evaluate.decoders.evidence import need
from graphfix.evaluate.predictions import DepthMap, ModelInfo, NoTaskMetric


def _read(outputs: Outputs, model: ModelInfo, kind: Literal["metric", "relative", "inverse"]) -> DepthMap:
    values = outputs[0][0].squeeze()
    need(values.ndim == 2, "it needs an output with one map")
    return DepthMap(values, kind)


def _ask(outputs: Outputs, model: ModelInfo) -> bool:
    axes = [length for length in outputs[0].shape[1:] if length > 1]
    if len(outputs) == 1 and len(axes) == 2 and abs(np.log(axes[0] * model.size[0] / (axes[1] * model.size[1]))) < 0.1:
        raise NoTaskMetric(
            f"The output {list(outputs[0].shape)} is one map, which may be a mask or a depth. For a depth, pass "
            "--decoder depth (metres), relative-depth (any scale) or inverse-depth (larger is nearer)."
        )
    return False


DECODERS = [
    Decoder("depth", partial(_read, kind="metric"), _ask),
    Decoder("relative-depth", partial(_read, kind="relative")),
    Decoder("inverse-depth", partial(_read, kind="inverse")),
]
