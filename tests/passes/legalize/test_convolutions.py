from itertools import product

import numpy as np
import pytest
from support.graphs import Net, random_feeds, run_onnx
from support.rewriting import apply, plan

from graphfix.passes import FoldPad, LowerConv, LowerDeconv, LowerGroups


def one_conv(size=(12, 13), inputs=4, outputs=6, **attributes):
    net = Net()
    return net.model(net.conv(net.input(1, inputs, *size), outputs, **attributes))


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("stride", [1, 2, 3, 4, (2, 1), (1, 3)])
@pytest.mark.parametrize("kernel", [1, 2, 3, 4, 6, 8, 11, (1, 3), (5, 1), (4, 7)])
def test_any_kernel_and_stride(kernel, stride, depthwise):
    for size, pads in product([(12, 14), (13, 16)], [None, 0]):
        model = one_conv(size, 4, 4, kernel=kernel, stride=stride, pads=pads, group=4 if depthwise else 1)
        apply(model, LowerConv()).assert_exact_and_supported()


@pytest.mark.parametrize("driver", ["23.02", "25.03"])
@pytest.mark.parametrize("pads", [(0, 0, 1, 1), (1, 1, 0, 0), (1, 0, 0, 1), (2, 2, 2, 2), (0, 3, 1, 0), (9, 0, 0, 12)])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 1), (3, 2), (5, 2)])
def test_any_padding(kernel, stride, pads, driver):
    apply(one_conv(kernel=kernel, stride=stride, pads=pads), LowerConv(), driver=driver).assert_exact_and_supported()


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 2), (2, 1), (3, 2), (4, 1), (4, 2), (3, 3)])
def test_automatic_padding(kernel, stride, auto_pad):
    apply(one_conv(kernel=kernel, stride=stride, auto_pad=auto_pad), LowerConv()).assert_exact_and_supported()


@pytest.mark.parametrize("group", [1, 4])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("dilations", [(2, 2), (4, 4), (6, 6), (12, 12), (18, 18), (36, 36), (1, 2), (8, 1)])
def test_dilation_even_beyond_the_size_of_the_image(dilations, stride, group):
    model = one_conv((16, 17), 4, 4, kernel=3, stride=stride, pads=dilations * 2, group=group, dilations=dilations)
    apply(model, LowerConv()).assert_exact_and_supported()


def test_six_by_six_stem_becomes_one_seven_by_seven():
    result = apply(one_conv((16, 16), kernel=6, stride=2, pads=2), LowerConv()).assert_exact_and_supported()
    assert result.ops == ["Conv"]
    assert list(result.model.graph.initializer[0].dims) == [6, 4, 7, 7]


@pytest.mark.parametrize(
    ("kernel", "stride", "pad"), [(3, 2, 1), (6, 2, 2), (7, 2, 3), (4, 4, 0), (11, 4, 2), (16, 16, 0)]
)
def test_stems_on_large_images(kernel, stride, pad):
    plan(one_conv((48, 1280), 3, 4, kernel=kernel, stride=stride, pads=pad)).assert_exact_and_supported()


def test_supported_conv_is_left_alone():
    assert apply(one_conv(kernel=3), LowerConv(), LowerGroups()).changed_by == []


@pytest.mark.parametrize(
    ("inputs", "outputs", "group"), [(4, 8, 2), (6, 12, 6), (8, 4, 4), (128, 128, 32), (192, 96, 3)]
)
def test_groups_and_depth_multipliers(inputs, outputs, group):
    result = apply(one_conv((5, 6), inputs, outputs, kernel=3, group=group), LowerGroups())
    assert result.assert_exact_and_supported().ops.count("Conv") == max(inputs // 64, 1)


@pytest.mark.parametrize(("outputs", "group"), [(6, 1), (4, 4), (6, 2)])
@pytest.mark.parametrize("stride", [1, 2, 4])
@pytest.mark.parametrize(
    ("kernel", "pads", "extra"),
    [
        (1, 0, 0),
        (2, 0, 0),
        (2, 0, 1),
        (3, 0, 0),
        (3, 1, 0),
        (3, 1, 1),
        (4, 1, 0),
        (4, (0, 1, 2, 1), 0),
        (5, 2, 1),
        (8, 2, 0),
    ],
)
def test_deconvolutions(kernel, pads, extra, stride, outputs, group):
    net = Net()
    y = net.deconv(
        net.input(1, 4, 5, 6), outputs, kernel, stride, pads, group, output_padding=[extra * (stride > 1)] * 2
    )
    apply(net.model(y), LowerDeconv(), LowerConv(), driver="25.03").assert_exact_and_supported()


@pytest.mark.parametrize("kernel", [2, 3, 4])
@pytest.mark.parametrize("form", [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"output_shape": [10, 12]}])
def test_deconvolution_sized_automatically(form, kernel):
    net = Net()
    y = net.ConvTranspose(net.input(1, 4, 5, 6), net.random(4, 3, kernel, kernel), strides=[2, 2], **form)
    plan(net.model(y)).assert_exact_and_supported()


@pytest.mark.parametrize("pads", [(1, 1, 1, 1), (0, 0, 1, 1), (2, 0, 0, 3), (-1, 0, 1, -2)])
@pytest.mark.parametrize("reader", ["conv", "max", "average", "relu"])
@pytest.mark.parametrize(("mode", "value"), [("constant", 0.0), ("constant", 0.7), ("edge", 0.0), ("reflect", 0.0)])
def test_pad_nodes(mode, value, reader, pads):
    net = Net()
    x = net.conv(net.input(1, 3, 9, 10), 4)
    x = net.Pad(x, [0, 0, *pads[:2], 0, 0, *pads[2:]], value, mode=mode)
    pool = {"kernel_shape": [3, 3], "strides": [2, 2]}
    y = {
        "conv": lambda: net.conv(x, 4, 3, 2, 0),
        "max": lambda: net.MaxPool(x, **pool),
        "average": lambda: net.AveragePool(x, **pool),
        "relu": lambda: net.Relu(x),
    }[reader]()
    plan(net.model(net.conv(y, 4))).assert_exact_and_supported()


def test_pad_before_a_conv_leaves_only_the_conv():
    net = Net()
    y = net.conv(net.Pad(net.input(1, 3, 8, 8), [0, 0, 0, 0, 0, 0, 1, 1]), 4, 3, 2, 0)
    assert apply(net.model(y), FoldPad()).assert_exact_and_supported().ops == ["Conv"]


def test_channels_padded_for_a_shortcut():
    net = Net()
    x = net.conv(net.input(1, 3, 8, 8), 4)
    y = net.Add(net.Pad(x, [0, 1, 0, 0, 0, 3, 0, 0]), net.conv(x, 8, 3))
    apply(net.model(y), FoldPad()).assert_exact_and_supported()


def test_comparison_notices_a_shift_of_one_pixel():
    result = apply(one_conv((8, 8), kernel=3, stride=2, pads=(1, 1, 0, 0)))
    result.model = one_conv((8, 8), kernel=3, stride=2, pads=(0, 0, 1, 1))
    feeds = random_feeds(result.source)[0]
    assert np.shape(*run_onnx(result.model, feeds).values()) == (1, 6, 4, 4)
    with pytest.raises(AssertionError, match="Not equal"):
        result.assert_exact()
