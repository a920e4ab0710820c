import numpy as np
import pytest
from support.graphs import Net
from support.rewriting import apply, plan

from graphfix.passes import AlignChannels, FoldGather, LowerConv, PadConcatChannels, TraceMovement

END = 2**63 - 1
BETWEEN = {
    "nothing": lambda net, x: x,
    "relu": lambda net, x: net.Relu(x),
    "sigmoid": lambda net, x: net.Sigmoid(x),
    "depthwise": lambda net, x: net.conv(x, net.shape(x)[1], 3, group=net.shape(x)[1]),
    "residual": lambda net, x: net.Add(x, net.conv(x, net.shape(x)[1], 3)),
    "constants": lambda net, x: net.Add(net.Mul(x, net.random(net.shape(x)[1], 1, 1)), net.random(*net.shape(x)[1:])),
    "pool": lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]),
    "resize": lambda net, x: net.Resize(x, "", "", [1, net.shape(x)[1], *(2 * n for n in net.shape(x)[2:])]),
}


@pytest.mark.parametrize("widths", [(8, 8), (3, 20, 16), (1, 17)])
@pytest.mark.parametrize("between", BETWEEN)
def test_concat_is_padded_by_growing_weights_alone(between, widths):
    net = Net()
    x = net.input(1, 3, 8, 8)
    joined = net.Concat(*(BETWEEN[between](net, net.conv(x, width)) for width in widths), axis=1)
    model = net.model(net.conv(BETWEEN[between](net, joined), 5))
    result = apply(model, PadConcatChannels()).assert_exact_and_supported()
    assert sorted(result.ops) == sorted(node.op_type for node in model.graph.node)


def test_concat_of_inputs_that_is_an_output():
    net = Net()
    joined = net.Concat(net.input(1, 3, 4, 4), net.input(1, 1, 4, 4), axis=-3)
    apply(net.model(joined, net.conv(joined, 4)), PadConcatChannels()).assert_exact_and_supported()


def test_concats_whose_parts_are_tied_at_different_places():
    net = Net()
    x = net.input(1, 3, 4, 4)
    left, right = (net.Concat(net.conv(x, n), net.conv(x, 16 - n), axis=1) for n in (5, 9))
    first, second = net.split(net.Add(left, right), [7, 9])
    apply(net.model(net.conv(first, 4), net.conv(second, 4)), PadConcatChannels()).assert_exact_and_supported()


def test_driver_that_takes_any_concat_gets_no_padding():
    net = Net()
    x = net.input(1, 3, 4, 4)
    model = net.model(net.conv(net.Concat(net.conv(x, 5), net.conv(x, 6), axis=1), 4))
    assert plan(model).changed_by == ["pad-concat-channels"]
    assert plan(model, driver="25.03").assert_exact_and_supported().changed_by == []


@pytest.mark.parametrize("multiple", [8, 16, 32])
def test_align_pads_every_conv_but_the_last(multiple):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 6, 6), 10, 3))
    x = net.Add(x, net.conv(net.conv(net.conv(x, 21), 21, 3, group=21), 10))
    model = net.model(net.conv(x, 7))
    for result in (apply(model, AlignChannels(multiple)), plan(model, align=multiple)):
        widths = [weight.dims[0] for weight in result.model.graph.initializer if len(weight.dims) == 4]
        assert [width for width in widths if width % multiple] == [7]
        result.assert_exact_and_supported()


@pytest.mark.parametrize("spelling", ["slice", "slice-from-the-end", "gather"])
def test_slices_that_cover_the_channels_become_one_split(spelling):
    net = Net()
    x = net.conv(net.input(1, 3, 4, 4), 48)
    parts = {
        "slice": lambda: [net.Slice(x, [0], [16], [1]), net.Slice(x, [16], [END], [1])],
        "slice-from-the-end": lambda: [net.Slice(x, [0], [-32], [-3]), net.Slice(x, [0, -32], [1, END])],
        "gather": lambda: [net.Gather(x, np.arange(16), axis=1), net.Gather(x, np.arange(-32, 0), axis=1)],
    }[spelling]()
    result = apply(net.model(*(net.Relu(part) for part in parts)), TraceMovement(), FoldGather())
    assert sorted(result.assert_exact_and_supported().ops) == ["Conv", "Relu", "Relu", "Split"]


def test_channels_reversed_at_the_input_fold_into_the_stem():
    net = Net()
    flipped = net.Slice(net.input(1, 3, 6, 6), [-1], [-END], [1], [-1])
    assert plan(net.model(net.conv(flipped, 4, 3))).assert_exact_and_supported().ops == ["Conv"]


@pytest.mark.parametrize("groups", [2, 3, 4])
def test_shuffle_between_convs_costs_no_operator(groups):
    net = Net()
    x = net.shuffle(net.Relu(net.conv(net.input(1, 3, 5, 6), 24)), groups)
    result = apply(net.model(net.conv(net.conv(x, 24, 3, group=24), 4)), TraceMovement(), FoldGather())
    assert result.assert_exact_and_supported().ops == ["Conv", "Relu", "Conv", "Conv"]


@pytest.mark.parametrize("spelling", ["split", "ncnn"])
@pytest.mark.parametrize("half", [16, 12])
def test_shufflenet_units(half, spelling):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 5, 6), 2 * half))
    for _ in range(4):
        if spelling == "split":
            kept, changed = net.split(net.shuffle(x), [half, half])
        else:
            pairs = net.Reshape(net.Transpose(net.Reshape(x, [half, 2, 30]), perm=[1, 0, 2]), [2, -1, half, 5, 6])
            kept, changed = (net.Gather(pairs, index, axis=0) for index in (0, 1))
        x = net.Concat(kept, net.Relu(net.conv(net.conv(changed, half, 3, group=half), half)), axis=1)
    plan(net.model(net.conv(x, 4))).assert_exact_and_supported()


def focus(net, x, order):
    return net.Concat(*(net.Slice(x, start, [END, END], [2, 3], [2, 2]) for start in order), axis=1)


def focus_one_axis_at_a_time(net, x):
    parts = [net.Slice(net.Slice(x, [r], [END], [2], [2]), [c], [END], [3], [2]) for c in (0, 1) for r in (0, 1)]
    return net.Concat(*parts, axis=1)


STEMS = {
    "yolov5": focus_one_axis_at_a_time,
    "yolox": lambda net, x: focus(net, x, [[0, 0], [1, 0], [0, 1], [1, 1]]),
    "operator": lambda net, x: net.SpaceToDepth(x, blocksize=2),
    "pixel-unshuffle": lambda net, x: net.Reshape(
        net.Transpose(net.Reshape(x, [1, 3, 4, 2, 6, 2]), perm=[0, 1, 3, 5, 2, 4]), [1, 12, 4, 6]
    ),
}


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("stem", STEMS)
def test_space_to_depth_stem_merges_with_its_conv(stem, kernel):
    net = Net()
    model = net.model(net.conv(STEMS[stem](net, net.input(1, 3, 8, 12)), 8, kernel))
    assert apply(model, TraceMovement(), LowerConv()).assert_exact_and_supported().ops == ["Conv"]


@pytest.mark.parametrize("block", [2, 3, 4])
def test_space_to_depth_inside_a_network(block):
    net = Net()
    x = net.conv(net.input(1, 3, 12, 12), 4)
    joined = net.Concat(net.SpaceToDepth(x, blocksize=block), net.conv(x, 8, block, block, 0), axis=1)
    plan(net.model(net.conv(joined, 4))).assert_exact_and_supported()


@pytest.mark.parametrize("block", [2, 4])
@pytest.mark.parametrize("spelling", ["DCR", "CRD", "reshape"])
def test_pixel_shuffle(spelling, block):
    net = Net()
    x = net.conv(net.input(1, 3, 3, 5), 3 * block * block, 3)
    if spelling == "reshape":
        blocks = net.Transpose(net.Reshape(x, [1, 3, block, block, 3, 5]), perm=[0, 1, 4, 2, 5, 3])
        y = net.Reshape(blocks, [1, 3, 3 * block, 5 * block])
    else:
        y = net.DepthToSpace(x, blocksize=block, mode=spelling)
    plan(net.model(net.conv(y, 2))).assert_exact_and_supported()


def test_centre_crop_of_a_skip_connection():
    net = Net()
    x = net.conv(net.input(1, 3, 10, 12), 8)
    joined = net.Concat(net.Slice(x, [2, 2], [-2, -2], [2, 3]), net.conv(x, 8, 5, pads=0), axis=1)
    plan(net.model(net.conv(joined, 4))).assert_exact_and_supported()
