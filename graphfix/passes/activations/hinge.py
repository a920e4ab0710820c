"""A hinge is a clip and a LeakyRelu, with a scale and a shift for each channel."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor


@dataclass(frozen=True)
class Shape:
    """A hinge for an activation of slope 1, with all channels alike."""

    scale: float
    shift: float
    floor: float
    alpha: float = 1.0
    lift: float = 0.0
    branch_scale: float = 0.0
    branch_shift: float = 0.0
    branch_top: float = 0.0

    def hinge(self, channels: int, slope: float) -> Hinge:
        slopes = np.full(channels, slope)
        return Hinge(
            scale=self.scale * slopes,
            shift=self.shift * slopes,
            gain=np.ones(channels),
            offset=np.zeros(channels),
            branch_scale=self.branch_scale * slopes,
            branch_shift=self.branch_shift * slopes,
            floor=self.floor * slope,
            alpha=self.alpha,
            lift=self.lift * slope,
            branch_top=self.branch_top * slope,
        )


@dataclass(frozen=True)
class Hinge:
    """`gain * (LeakyRelu(max(scale * x + shift, floor), alpha) + side branch + lift) + offset`.

    The arrays hold one value a channel, and fold into the convolutions on either side. The
    numbers belong to the layer, since the NPU has one clip, one slope and one zero point for a tensor.
    The side branch is `clip(branch_scale * x + branch_shift, 0, branch_top)`. It is the climb back to zero
    left of the activation's dip, which no chain of LeakyRelus can follow, since each of them only rises.
    """

    scale: np.ndarray
    shift: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    branch_scale: np.ndarray
    branch_shift: np.ndarray
    floor: float
    alpha: float
    lift: float
    branch_top: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.gain[:, None] * self.before_gain(x) + self.offset[:, None]

    @property
    def constant(self) -> np.ndarray:
        """What `build` adds last. Before a padded convolution, that takes the NPU a pass."""
        return self.gain * (self.lift if self.alpha < 1 else self.floor) + self.offset

    def without_constant(self) -> Hinge:
        return replace(self, offset=-self.gain * (self.lift if self.alpha < 1 else self.floor))

    def line(self, x: np.ndarray) -> np.ndarray:
        return self.scale[:, None] * x + self.shift[:, None]

    def branch_line(self, x: np.ndarray) -> np.ndarray:
        return self.branch_scale[:, None] * x + self.branch_shift[:, None]

    def before_gain(self, x: np.ndarray) -> np.ndarray:
        clipped = np.maximum(self.line(x), self.floor)
        bent = np.maximum(clipped, self.alpha * clipped)
        if self.branch_top:
            bent += np.clip(self.branch_line(x), 0, self.branch_top)
        return bent + self.lift

    def build(self, build: Builder, source: Tensor) -> Tensor:
        if self.alpha < 1:
            clipped = build.op("Clip", build.affine(source, self.scale, self.shift), float(self.floor))
            result = build.op("LeakyRelu", clipped, alpha=float(self.alpha))
        else:  # A clip's own bound would fix its int8 range, and then each Concat would have to requantize it.
            result = build.op("Relu", build.affine(source, self.scale, self.shift - self.floor))
        if self.branch_top:
            line = build.affine(source, self.branch_scale, self.branch_shift)
            result = build.op("Add", result, build.op("Clip", line, 0.0, float(self.branch_top)))
        return build.affine(result, self.gain, self.constant)
