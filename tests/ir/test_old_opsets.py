"""Forms to which ONNX's own tools would give another meaning than onnxruntime does."""

import itertools

import onnx
import pytest
from support.builds import build
from support.graphs import Net
from support.rewriting import plan


def around(step, opset, size=(16, 20)):
    net = Net(opset=opset)
    model = net.model(net.Conv(step(net, net.conv(net.input(1, 3, *size), 8, 3)), net.random(4, 8, 1, 1)))
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, [None] * 4))
    return model


@pytest.mark.parametrize(("side", "kernel", "stride"), list(itertools.product(("UPPER", "LOWER"), (2, 3, 4), (2, 3))))
def test_a_deconvolution_with_same_and_output_padding(side, kernel, stride):
    def step(net, x):
        weights = net.random(8, 8, kernel, kernel)
        return net.ConvTranspose(x, weights, strides=[stride] * 2, auto_pad=f"SAME_{side}", output_padding=[1, 1])

    plan(around(step, 13)).assert_exact_and_supported()


@pytest.mark.parametrize("scales", [(2.0, 2.0), (1.0, 2.0)])
def test_a_linear_resize_of_what_were_the_channels(scales):
    def step(net, x):
        resized = net.Resize(net.Transpose(x, perm=[0, 2, 3, 1]), "", [1.0, 1.0, *scales], mode="linear")
        return net.conv(net.Transpose(resized, perm=[0, 3, 1, 2]), 8)

    plan(around(step, 13)).assert_exact()


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize(("opset", "factor"), [(11, 2.0), (12, 1.5), (11, 0.75)])
def test_tf_half_pixels(opset, factor, rounding):
    def step(net, x):
        form = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": rounding}
        return net.Resize(x, net.random(0), [1.0, 1.0, factor, factor], **form)

    plan(around(step, opset)).assert_exact_and_supported()


@pytest.mark.parametrize("scales", [(0.6, 0.6), (0.75, 0.75), (0.5, 0.7), (0.75, 1.5), (1.3, 1.7)])
def test_a_nearest_resize_of_opset_10(scales):
    plan(around(lambda net, x: net.Resize(x, [1.0, 1.0, *scales], mode="nearest"), 10)).assert_exact_and_supported()


@pytest.mark.parametrize(("pool", "size"), list(itertools.product(("MaxPool", "AveragePool"), ((5, 5), (5, 6)))))
def test_a_last_window_beyond_the_image_for_the_jetson(pool, size, tmp_path):
    def step(net, x):
        return net.node(pool, x, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)

    built = build(around(step, 13, size), tmp_path, target="jetson-tx2")
    assert built.stages == ["gpu"]
    assert built.error() < 3e-3
