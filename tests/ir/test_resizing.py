"""A static export at another size must equal the same network exported at that size."""

import numpy as np
import onnx
import pytest
from support.commands import graphfix
from support.graphs import Net, random_feeds, run_onnx

from graphfix import GraphfixError
from graphfix.ir.resizing import with_input_shapes


def detector(height, width):
    net = Net()
    fine = net.Relu(net.conv(net.input(1, 3, height, width), 8, 3, 2))
    coarse = net.Relu(net.conv(fine, 8, 3, 2))
    fine = net.Add(fine, net.Resize(coarse, "", "", net.shape(fine), mode="nearest"))
    sizes = [net.shape(level)[2:] for level in (fine, coarse)]
    rows = net.Concat(*(net.Reshape(level, [1, 8, -1]) for level in (fine, coarse)), axis=2)
    bins = net.Softmax(net.Transpose(net.Reshape(rows, [1, 2, 4, net.shape(rows)[2]]), perm=[0, 2, 1, 3]), axis=1)
    distances = net.Reshape(net.conv(bins, 1), [1, 2, net.shape(rows)[2]])
    anchors = np.concatenate([np.indices(size)[::-1].reshape(2, -1) + 0.5 for size in sizes], axis=1)
    strides = np.repeat([2, 4], [np.prod(size) for size in sizes])
    return net.model(net.Mul(net.Add(distances, anchors.astype("f")), strides.astype("f")))


def pooled(height, width):
    net = Net()
    x = net.MaxPool(net.conv(net.input(1, 3, height, width), 4), kernel_shape=[25, 25], pads=[12] * 4)
    x = net.Mul(x, net.AveragePool(x, kernel_shape=[height, width]))
    doubled = {"strides": [2, 2], "output_shape": [2 * height, 2 * width]}
    return net.model(net.ConvTranspose(x, net.random(4, 2, 2, 2), **doubled))


@pytest.mark.parametrize(("make", "side"), [(detector, 24), (pooled, 25)])
@pytest.mark.parametrize("size", [(16, 24), (32, 12), (40, 40)])
def test_it_equals_an_export_at_that_size(make, side, size):
    resized, wanted = with_input_shapes(make(side, side), {"": (1, 3, *size)}), make(*size)
    (feeds,) = random_feeds(wanted)
    for name, values in run_onnx(wanted, feeds).items():
        np.testing.assert_allclose(run_onnx(resized, feeds)[name], values, atol=1e-4)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (lambda net, x: net.Add(x, net.random(1, 4, 24, 24)), "not a grid"),
        (lambda net, x: net.Mul(x, 24.0), "size as a number"),
        (lambda net, x: net.split(x, [4, 20], axis=2)[0], "fixed positions"),
        (lambda net, x: net.Reshape(x, [1, 4, 3, 8, 24]), "fixed number of parts"),
        (lambda net, x: net.MatMul(net.Flatten(x), net.random(4 * 24 * 24, 2)), "does not fit"),
    ],
)
def test_what_depends_on_the_size_is_refused_with_advice(ending, cause):
    net = Net()
    model = net.model(ending(net, net.Relu(net.conv(net.input(1, 3, 24, 24), 4))))
    with pytest.raises(GraphfixError, match=f"{cause}.*Export the model again"):
        with_input_shapes(model, {"": (1, 3, 16, 24)})


def test_a_size_past_the_limit_is_refused_before_any_grid_is_made(monkeypatch):
    monkeypatch.setattr("graphfix.ir.resizing._rebuilt", None)
    with pytest.raises(GraphfixError, match="elements; the limit is"):
        with_input_shapes(detector(64, 64), {"": (1, 3, 64000, 64000)})


def test_a_smaller_input_is_less_work(tmp_path):
    onnx.save(detector(64, 64), path := tmp_path / "m.onnx")
    whole, half = (graphfix("profile", path, "--json", *flags).json for flags in ([], ["--input-shape", "1,3,32,64"]))
    assert whole["stages"][0]["macs"] == 2 * half["stages"][0]["macs"]


@pytest.mark.zoo
def test_yolo11n_equals_its_dynamic_export(shared):
    static, dynamic = (onnx.load(shared / "zoo" / "models" / f"{name}.onnx") for name in ("yolo11n", "yolo11n_dynamic"))
    resized = with_input_shapes(static, {"": (1, 3, 384, 640)})
    (feeds,) = random_feeds(resized)
    np.testing.assert_allclose(run_onnx(resized, feeds)["output0"], run_onnx(dynamic, feeds)["output0"], atol=1e-3)
