"""What public bug reports are about: steps for the CPU, steps that rounding breaks, and unusual inputs.

Forms are as in `exported_forms`.
"""

import numpy as np
import onnx
from scipy.ndimage import gaussian_filter

import graphfix
from graphfix.deploy.project import deploy
from graphfix.deploy.stored_build import DeployOptions
from graphfix.ir.runtime import input_specs
from support.builds import build
from support.exported_forms import END, pick

AWKWARD, INPUTS = {}, {}
FLOAT, UINT8, UINT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.UINT8, onnx.TensorProto.UINT16
COUNTS = 29_500.0


def among(table):
    return lambda block: table.setdefault(block.__name__, block)


@among(AWKWARD)
def recurrent_rows(net, x, c, h, w):
    (op, gates), direction = (
        pick(net, ("RNN", 1), ("GRU", 3), ("LSTM", 4)),
        pick(net, "forward", "reverse", "bidirectional"),
    )
    sides = 1 + (direction == "bidirectional")
    steps = net.Reshape(net.Transpose(x, perm=[3, 0, 2, 1]), [w, -1, c])
    weights = (net.random(sides, 4 * gates, count, scale=count**-0.5) for count in (c, 4))
    every = net.node(op, steps, *weights, net.random(sides, 8 * gates, scale=0.2), hidden_size=4, direction=direction)
    return net.Reshape(
        net.Transpose(net.Reshape(every, [w, sides, -1, h, 4]), perm=[2, 1, 4, 3, 0]), [-1, 4 * sides, h, w]
    )


@among(AWKWARD)
def pool_and_unpool(net, x, c, h, w):
    if min(h, w) < 2:
        return None
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled, indices = net.MaxPool(x, outputs=2, **window)
    shape = net.shape(x)
    if not (h % 2 or w % 2 or net.rng.random() < 0.5):
        return net.MaxUnpool(net.conv(pooled, c, 3), indices, **window)
    net.declare(result := net.MaxUnpool(net.conv(pooled, c, 3), indices, shape, **window), shape)
    return result


@among(AWKWARD)
def warped(net, x, c, h, w):
    if net.rng.random() < 0.5:
        return net.LpNormalization(x, axis=1, p=pick(net, 1, 2))
    grid = net.Transpose(net.Tanh(net.conv(x, 2)), perm=[0, 2, 3, 1])
    return net.GridSample(x, grid, padding_mode=pick(net, "zeros", "border"), align_corners=pick(net, 0, 1))


@among(AWKWARD)
def written_part(net, x, c, h, w):
    shape, axis = net.shape(x), pick(net, 1, 1, 2, 3)
    lines = pick(net, *(np.arange(shape[axis])[part] for part in (np.s_[:2], np.s_[-3:], np.s_[1:4], np.s_[::2])))
    if not len(lines):
        return None
    updates = net.conv(net.Gather(x, lines, axis=axis), len(lines) if axis == 1 else c, 3)
    grids = np.meshgrid(*map(np.arange, shape[:axis]), lines, indexing="ij")
    if net.rng.random() < 0.6:
        return net.ScatterND(x, np.stack(grids, -1), updates, reduction=pick(net, "none", "none", "add"))
    indices = np.broadcast_to(lines.reshape(-1, *[1] * (3 - axis)), net.shape(updates))
    return net.ScatterElements(x, indices.copy(), updates, axis=axis)


@among(AWKWARD)
def peaks(net, x, c, h, w):
    scores = net.Sigmoid(net.conv(x, 2, 3))
    highest = net.MaxPool(scores, kernel_shape=[3, 3], pads=[1] * 4)
    is_peak = pick(
        net,
        lambda: net.Equal(scores, highest),
        lambda: net.GreaterOrEqual(scores, highest),
        lambda: net.Less(net.Abs(net.Sub(highest, scores)), 1e-9),
    )()
    return net.Mul(scores, net.Cast(is_peak, to=FLOAT))


@among(AWKWARD)
def quotient(net, x, c, h, w):
    small = net.Sigmoid(net.Sub(net.Mul(net.conv(x, c), 4.0), 3.0))
    return pick(
        net,
        lambda: net.Tanh(net.Div(net.Mul(x, 0.01), small)),
        lambda: net.Log(net.Add(net.Relu(net.conv(x, c)), 1e-4)),
        lambda: net.Sqrt(net.Sub(net.GlobalMaxPool(x), x)),
    )()


def recurrent_state(net, x, c, h, w):
    state = net.input(net.shape(x)[0], 4, h, w)
    both = net.Concat(net.conv(x, 12), state, axis=1)
    return net.Add(state, net.Mul(net.Sigmoid(net.conv(both, 4)), net.Sub(net.Tanh(net.conv(both, 4, 3)), state)))


@among(INPUTS)
def camera_bytes(net, batch, h, w):
    x = net.Cast(net.input(batch, h, w, 3, dtype=UINT8), to=FLOAT)
    flipped = pick(
        net,
        lambda: net.Slice(x, [-1], [END], [pick(net, 3, -1)], [-1]),
        lambda: net.Gather(x, [2, 1, 0], axis=3),
        lambda: net.Concat(*net.split(x, [1, 1, 1], axis=3)[::-1], axis=3),
    )()
    return net.Transpose(net.Div(net.Sub(flipped, [124.0, 116.0, 104.0]), [58.0, 57.0, 59.0]), perm=[0, 3, 1, 2])


@among(INPUTS)
def sensor_counts(net, batch, h, w):
    dtype = pick(net, FLOAT, FLOAT, UINT16)
    x = net.input(batch, 1, h, w, name="counts", dtype=dtype)
    x = x if dtype == FLOAT else net.Cast(x, to=FLOAT)
    return pick(
        net,
        lambda: net.Div(net.Sub(x, COUNTS), 300.0),
        lambda: net.Add(net.Mul(x, 1 / 300), -COUNTS / 300),
        lambda: net.BatchNormalization(x, [1.0], [0.0], [COUNTS], [300.0**2]),
        lambda: net.Conv(x, (weights := net.random(8, 1, 3, 3, scale=1e-3)), -COUNTS * weights.sum((1, 2, 3))),
    )()


def smooth_samples(model, count=12):
    """From 0 to 1, or as an input above needs them. Each after the first is a state, and gets zeros."""
    rng, (image, *states) = np.random.default_rng(1), input_specs(model)
    blur = [0, 0, 1.5, 1.5, 0] if image.layout == "NHWC" else [0, 0, 0, 1.5, 1.5]
    values = gaussian_filter(rng.random((count, *image.shape)), blur)
    values = (values - values.min()) / np.ptp(values)
    values = (
        COUNTS + 1000 * (values - 0.5) if image.name == "counts" else values * (255 if image.dtype == "uint8" else 1)
    )
    zeros = {spec.name: np.zeros(spec.shape, spec.dtype) for spec in states}
    return [{image.name: each.astype(image.dtype), **zeros} for each in values]


def assert_deploys(model, runtime, folder, **options):
    """Its build is finite, and its library differs only where a float between two stages rounds the other way."""
    built = build(model, folder, smooth_samples(model), **options)
    deploy(built.folder, folder / "library", options=DeployOptions(force=True))
    library, python, shares = runtime.open(folder / "library"), graphfix.open_build(built.folder), []
    for feeds in built.samples[:4]:
        found, expected, source = library.run(feeds).outputs(), python.run(feeds), built.run_source(feeds)
        assert list(found) == list(expected)
        for name, values in expected.items():
            assert np.isfinite(values[np.isfinite(source[name])]).all(), f"{name} is not finite"
        shares.append(
            min(np.isclose(found[name], x, 1e-3, 1e-4 * np.abs(x).max()).mean() for name, x in expected.items())
        )
    assert np.median(shares) > 0.99, f"only {np.median(shares):.1%} of the library's values agree"
