from itertools import product

import pytest
from support.graphs import Net
from support.rewriting import apply, plan

from graphfix.passes import LowerAveragePool, LowerConv, LowerMaxPool, LowerResize, ResizeToDeconv, UnalignCorners

WINDOWS = [
    *((2, 2, 0), (3, 2, 0), (3, 2, 1), (2, 1, 0), (3, 1, 1), (5, 1, 2), (5, 1, 0), (9, 1, 4), (13, 1, 6)),
    *((1, 2, 0), (3, 3, 0), (4, 4, 0), (5, 3, 0), (5, 2, 2), (4, 2, 1)),
]


def pool(op_type, size, kernel, stride, pad, **attributes):
    net = Net()
    x = net.input(1, 3, *size)
    return net.model(
        net.node(op_type, x, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[pad] * 4, **attributes)
    )


@pytest.mark.parametrize("driver", ["23.02", "25.03"])
@pytest.mark.parametrize("window", WINDOWS)
def test_max_pools(window, driver):
    for size, ceil_mode in product([(12, 12), (13, 13), (8, 11)], [0, 1]):
        model = pool("MaxPool", size, *window, ceil_mode=ceil_mode)
        apply(model, LowerMaxPool(), LowerConv(), driver=driver).assert_exact_and_supported()


@pytest.mark.parametrize("width", [208, 416, 418, 640])
@pytest.mark.parametrize("window", [(3, 2, 1), (5, 1, 2), (2, 2, 0)])
def test_max_pools_wider_than_the_npu_takes(window, width):
    apply(pool("MaxPool", (6, width), *window), LowerMaxPool(), LowerConv()).assert_exact_and_supported()


@pytest.mark.parametrize(
    "attributes",
    [
        {"kernel_shape": [2, 2], "strides": [1, 1], "pads": [0, 0, 1, 1]},
        {"kernel_shape": [2, 2], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"kernel_shape": [2, 1], "strides": [2, 1]},
        {"kernel_shape": [2, 2], "strides": [2, 1], "pads": [0, 1, 0, 1]},
        {"kernel_shape": [1, 5], "pads": [0, 2, 0, 2]},
    ],
)
@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
def test_uneven_pools(op_type, attributes):
    net = Net()
    model = net.model(net.node(op_type, net.input(1, 3, 10, 13), **attributes))
    apply(model, LowerMaxPool(), LowerAveragePool(), LowerConv()).assert_exact_and_supported()


@pytest.mark.parametrize("counts_padding", [0, 1])
@pytest.mark.parametrize("window", WINDOWS)
def test_average_pools(window, counts_padding):
    for size, ceil_mode in product([(12, 12), (8, 11)], [0, 1]):
        model = pool("AveragePool", size, *window, ceil_mode=ceil_mode, count_include_pad=counts_padding)
        apply(model, LowerAveragePool(), LowerConv()).assert_exact_and_supported()


GLOBAL_POOLS = {
    "average": lambda net, x: net.GlobalAveragePool(x),
    "max": lambda net, x: net.GlobalMaxPool(x),
    "reduce-mean": lambda net, x: net.ReduceMean(x, axes=[-1, -2]),
    "reduce-max": lambda net, x: net.ReduceMax(x, axes=[2, 3]),
    "one-axis-at-a-time": lambda net, x: net.Reshape(
        net.ReduceMean(net.ReduceMean(x, axes=[3], keepdims=0), axes=[2], keepdims=0), [1, -1, 1, 1]
    ),
    "flattened-first": lambda net, x: net.Reshape(net.ReduceMean(net.Reshape(x, [1, 4, -1]), axes=[2]), [1, 4, 1, 1]),
}


@pytest.mark.parametrize("size", [(2, 2), (4, 4), (7, 7), (14, 14), (5, 9), (1, 12), (23, 40), (4, 150)])
@pytest.mark.parametrize("spelling", GLOBAL_POOLS)
def test_global_pools(spelling, size):
    net = Net()
    pooled = GLOBAL_POOLS[spelling](net, net.conv(net.input(1, 3, *size), 4))
    plan(net.model(net.conv(pooled, 5))).assert_exact_and_supported()


def resized(size, result, **attributes):
    net = Net()
    return net.model(net.Resize(net.input(1, 3, *size), "", "", [1, 3, *result], **attributes))


@pytest.mark.parametrize("mode", ["deconv", "keep"])
@pytest.mark.parametrize("doublings", [1, 2, 3])
@pytest.mark.parametrize(
    "spelling",
    [
        {},
        {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        {"coordinate_transformation_mode": "pytorch_half_pixel", "nearest_mode": "round_prefer_ceil"},
    ],
)
def test_nearest_upsampling_is_one_step_a_doubling(spelling, doublings, mode):
    result = apply(resized((3, 5), (3 << doublings, 5 << doublings), **spelling), ResizeToDeconv(mode))
    assert result.assert_exact_and_supported().ops == [{"deconv": "ConvTranspose", "keep": "Resize"}[mode]] * doublings


@pytest.mark.parametrize("factors", [(2, 2), (3, 3), (4, 4), (5, 5), (6, 6), (8, 8), (16, 16), (2, 1), (1, 3), (4, 2)])
@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "asymmetric"])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsampling_by_any_whole_factor_with_exact_borders(mode, coordinates, factors):
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_floor"
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    model = resized((3, 4), (3 * factors[0], 4 * factors[1]), **attributes)
    apply(model, LowerResize(), ResizeToDeconv(), LowerConv()).assert_exact_and_supported()


@pytest.mark.parametrize("factor", [2, 4, 8])
def test_aligned_corners_are_exact_on_deeplab_sizes(factor):
    size = (4 * factor + 1, 2 * factor + 1)
    result = plan(resized((5, 3), size, mode="linear", coordinate_transformation_mode="align_corners"))
    assert "Resize" not in result.refused
    result.assert_exact()


def test_other_aligned_corners_move_by_less_than_half_a_pixel():
    net = Net()
    smooth = net.AveragePool(net.input(1, 3, 16, 16), kernel_shape=[7, 7])
    result = apply(net.model(net.resize(smooth, 2, "linear", "align_corners")), UnalignCorners())
    assert result.changed_by == ["unalign-corners"]
    assert 0.01 < result.error() < 0.2


@pytest.mark.parametrize("result", [(6, 12), (4, 8), (3, 6), (12, 6), (1, 1)])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_shrinking_by_a_whole_factor(mode, coordinates, result):
    model = resized((12, 24), result, mode=mode, coordinate_transformation_mode=coordinates)
    apply(model, LowerResize(), LowerConv()).assert_exact_and_supported()


@pytest.mark.parametrize(("result", "mode"), [((9, 9), "linear"), ((9, 9), "nearest"), ((12, 12), "cubic")])
def test_other_resizes_stay_and_say_why(result, mode):
    outcome = apply(resized((6, 6), result, mode=mode), LowerResize(), ResizeToDeconv()).assert_exact()
    assert outcome.refused == ["Resize"]
    assert outcome.declined


SPREADS = {
    "nearest": lambda net, x, size: net.Resize(x, "", "", [1, 16, *size]),
    "linear": lambda net, x, size: net.Resize(x, "", "", [1, 16, *size], mode="linear"),
    "corners": lambda net, x, size: net.Resize(
        x, "", "", [1, 16, *size], mode="linear", coordinate_transformation_mode="align_corners"
    ),
    "expand": lambda net, x, size: net.Expand(x, [1, 16, *size]),
    "tile": lambda net, x, size: net.Tile(x, [1, 1, *size]),
}


@pytest.mark.parametrize("size", [(8, 8), (9, 13), (33, 33)])
@pytest.mark.parametrize("spelling", SPREADS)
def test_image_pooling_branch_of_aspp(spelling, size):
    net = Net()
    x = net.conv(net.input(1, 3, *size), 16)
    context = SPREADS[spelling](net, net.Relu(net.conv(net.GlobalAveragePool(x), 16)), size)
    plan(net.model(net.conv(net.Concat(x, context, axis=1), 4))).assert_exact_and_supported()


@pytest.mark.parametrize("op_type", ["Add", "Sub"])
@pytest.mark.parametrize("small", ["pooled", "one-channel", "one-row"])
@pytest.mark.parametrize("small_first", [False, True])
def test_sums_that_broadcast(small_first, small, op_type):
    net = Net()
    x = net.conv(net.input(1, 3, 6, 11), 8)
    other = {
        "pooled": lambda: net.conv(net.GlobalAveragePool(x), 8),
        "one-channel": lambda: net.conv(x, 1, 3),
        "one-row": lambda: net.conv(x, 8, (6, 1), pads=0),
    }[small]()
    total = net.node(op_type, *([other, x] if small_first else [x, other]))
    plan(net.model(net.conv(total, 4))).assert_exact_and_supported()


@pytest.mark.parametrize("size", [(2, 2), (7, 7), (20, 20), (33, 12), (1, 9)])
def test_one_pixel_is_spread_by_resizes(size):
    net = Net()
    x = net.conv(net.input(1, 16, *size), 16)
    result = plan(net.model(net.conv(net.Add(x, net.conv(net.GlobalAveragePool(x), 16)), 16))).assert_exact()
    assert result.refused == [] and "Resize" in result.ops and not {"Concat", "ConvTranspose"} & set(result.ops)
