"""For each form that Arm's compilers get wrong, a network that the first release of graphfix wrote in that form."""

from dataclasses import dataclass
from pathlib import Path

from support.graphs import Net

FIRST_RELEASE = Path(__file__).resolve().parents[1] / "backends" / "ethos_n" / "first_release"
"""Has each one's stage as commit 059acab wrote it with the default options."""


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


@dataclass(frozen=True)
class Case:
    make: object
    driver: str
    """The one that gets it wrong."""
    form: str
    """Words from the name of the form."""
    width: int = 16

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
}
