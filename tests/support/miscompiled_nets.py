"""For each form that Arm's compilers get wrong, a network that an earlier release of graphfix wrote in that form."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from support.direct_forms import SDK_25_03
from support.graphs import Net

FIRST_RELEASE = Path(__file__).resolve().parents[1] / "backends" / "ethos_n" / "first_release"
"""Has each one's stage as commit 059acab wrote it with the default options."""
SECOND_RELEASE = FIRST_RELEASE.with_name("second_release")
"""And as commit d487a1f wrote those that have options of their own."""


def _shifted(net, x):
    return net.Add(net.LeakyRelu(net.conv(x, 16), alpha=0.1), -0.3)


def _move(net, x):
    return net.conv(_shifted(net, net.conv(x, 16)), 16, 3)


def _move_after_a_split(net, x):
    a, b = net.split(net.Add(net.LeakyRelu(net.conv(x, 32), alpha=0.1), -0.3), [16, 16])
    return net.conv(net.Concat(a, b, net.conv(b, 16, 3), axis=1), 16)


def _clip_into_a_concat(net, x):
    y = net.conv(x, 16)
    return net.conv(net.Concat(net.Clip(y, -0.5, 0.5), y, axis=1), 16)


def _move_after_a_crop(net, x):
    return net.conv(net.Slice(net.silu(net.conv(x, 16)), [3], [14], [2]), 16, 3)


def _concat_across_a_concat(net, x):
    rows = net.Concat(net.conv(x, 16), net.conv(x, 16), axis=2)
    return net.conv(net.Concat(rows, net.conv(net.Concat(x, x, axis=2), 16), axis=1), 16)


def _split_of_a_split(net, x):
    top, bottom = net.split(net.LeakyRelu(net.conv(x, 16), alpha=0.1), [8, 8], 2)
    left, right = net.split(bottom, [21, 3], 3)
    return net.conv(top, 16), net.conv(bottom, 7), left, net.conv(right, 16)


def _clipped_sum(net, x):
    y = net.conv(x, 16)
    return net.conv(net.Clip(net.Add(y, net.conv(y, 16)), -1.0, 1.0), 16)


def _large_sigmoid(net, x):
    return net.conv(net.silu(net.conv(net.Mul(x, 200.0), 16)), 16)


def _nearly_cancelling_sum(net, x):
    weights = net.random(16, 16, 1, 1)
    high = net.Conv(x, weights, np.full(16, 30, np.float32))
    low = net.Conv(x, -weights + net.random(16, 16, 1, 1, scale=0.005), np.full(16, -30, np.float32))
    return net.conv(net.Add(high, low), 16)


def _wide_growth(net, x):
    return net.conv(net.conv(x, 16, 9, 1, [5] * 4), 16)


def _wide_stride(net, x):
    return net.conv(net.conv(x, 16, 9, 2, [0] * 4, 16), 16)


def _short_last_part(net, x):
    first, second = net.split(net.Relu(net.conv(x, 32, 3)), [19, 13])
    return [net.conv(net.Relu(net.conv(part, 16, 3)), 16) for part in (first, second)]


@dataclass(frozen=True)
class Case:
    make: object
    driver: str
    """The one that gets it wrong."""
    form: str
    """Words from the name of the form."""
    width: int = 16
    options: dict = field(default_factory=dict)

    def stored(self, name):
        return (SECOND_RELEASE if self.options else FIRST_RELEASE) / f"{name}.tflite"

    def model(self):
        net = Net()
        outputs = self.make(net, net.input(1, 16, 16, self.width))
        return net.model(*([outputs] if isinstance(outputs, str) else outputs))


CASES = {
    "move": Case(_move, "25.03", "a scalar ADD"),
    "move_after_a_split": Case(_move_after_a_split, "25.03", "on a later part of a split"),
    "clip_into_a_concat": Case(_clip_into_a_concat, "23.02", "a QUANTIZE that clips"),
    "move_after_a_crop": Case(_move_after_a_crop, "23.02", "not multiples of 8"),
    "concat_across_a_concat": Case(_concat_across_a_concat, "23.02", "on another axis"),
    "split_of_a_split": Case(_split_of_a_split, "25.03", "split again", 24),
    "clipped_sum": Case(_clipped_sum, "25.03", "then a dense convolution"),
    "large_sigmoid": Case(_large_sigmoid, "25.03", "can pass 88.7", options={"toolchain": SDK_25_03, "silu": "exact"}),
    "nearly_cancelling_sum": Case(_nearly_cancelling_sum, "25.03", "64 times finer", options={"driver": "25.03"}),
    "wide_growth": Case(_wide_growth, "25.03", "larger than its input", options={"driver": "25.03"}),
    "wide_stride": Case(_wide_stride, "25.03", "above 7, at stride 2", options={"driver": "25.03"}),
    "short_last_part": Case(_short_last_part, "25.03", "into a block of 32", 19, {"driver": "25.03"}),
}
