import numpy as np
import onnx
import pytest
from support.graphs import Net
from support.rewriting import apply, plan

from graphfix.passes import DenseToConv, DropNoOps, FoldAffine, SinkLayout

TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


def nhwc_conv(net, x, *args, **attributes):
    """As tf2onnx writes it, before it cancels any Transposes."""
    return net.Transpose(net.conv(net.Transpose(x, perm=TO_NCHW), *args, **attributes), perm=TO_NHWC)


def dense(net, x, units, spelling="gemm"):
    features = net.shape(x)[-1]
    weights, bias = net.random(features, units, scale=features**-0.5), net.random(units)
    if spelling == "matmul":
        return net.Add(net.MatMul(x, weights), bias)
    if spelling == "gemm":
        return net.Gemm(x, weights.T.copy(), bias, transB=1)
    return net.Gemm(x, weights, bias[None], alpha=0.5, beta=2.0)


IN_NHWC = {
    "relu6": lambda net, x: net.Clip(x, 0.0, 6.0),
    "batch-norm": lambda net, x: net.Add(net.Mul(x, net.random(8)), net.random(1, 1, 1, 8)),
    "prelu": lambda net, x: net.PRelu(x, net.random(1, 1, 8)),
    "prelu-of-keras": lambda net, x: net.Add(net.Relu(x), net.Mul(net.random(8), net.Relu(net.Neg(x)))),
    "abs": lambda net, x: net.Abs(x),
    "residual": lambda net, x: net.Add(x, nhwc_conv(net, x, 8, 3)),
    "sum": lambda net, x: net.Sum(x, nhwc_conv(net, x, 8), nhwc_conv(net, x, 8)),
    "concat": lambda net, x: net.Concat(x, nhwc_conv(net, x, 5), axis=-1),
    "concat-rows": lambda net, x: net.Concat(x, nhwc_conv(net, x, 8), axis=1),
    "split": lambda net, x: net.Add(*net.split(x, [4, 4], axis=3)),
    "slice": lambda net, x: net.Slice(x, [1, 2], [5, 7], [1, 3]),
    "pad": lambda net, x: net.Pad(x, [0, 0, 1, 0, 0, 1, 2, 0]),
    "pad-channels": lambda net, x: net.Pad(x, [0, 0, 0, 0, 0, 0, 0, 4]),
    "mean": lambda net, x: net.ReduceMean(x, axes=[1, 2]),
    "max": lambda net, x: net.ReduceMax(x, axes=[1, 2]),
    "dense": lambda net, x: dense(net, x, 5, "matmul"),
    "resize": lambda net, x: net.Resize(x, "", [1.0, 2.0, 2.0, 1.0]),
    "resize-to-sizes": lambda net, x: net.Resize(x, "", "", [1, 12, 14, 8], mode="linear"),
    "upsampling-of-keras": lambda net, x: net.Reshape(
        net.Tile(net.Reshape(x, [1, 6, 1, 7, 1, 8]), [1, 1, 2, 1, 2, 1]), [1, 12, 14, 8]
    ),
}


@pytest.mark.parametrize("form", IN_NHWC)
def test_nhwc_model_keeps_only_its_outer_transposes(form):
    net = Net()
    x = nhwc_conv(net, net.input(1, 6, 7, 3), 8, 3)
    result = plan(net.model(nhwc_conv(net, IN_NHWC[form](net, x), 4))).assert_exact_and_supported()
    assert result.ops.count("Transpose") == 2


@pytest.mark.parametrize("first", ["normalize", "pad", "concat", "shortcut"])
def test_work_on_an_nhwc_input(first):
    net = Net()
    x = net.input(1, 6, 7, 3)
    x = {
        "normalize": lambda: net.Div(net.Sub(x, net.random(3)), [0.5, 2.0, 1.5]),
        "pad": lambda: net.Pad(net.Mul(x, 0.5), [0, 0, 0, 0, 0, 1, 1, 0]),
        "concat": lambda: net.Concat(x, net.input(1, 6, 7, 1), axis=3),
        "shortcut": lambda: net.Add(x, nhwc_conv(net, x, 3, 3)),
    }[first]()
    plan(net.model(nhwc_conv(net, x, 4, 3))).assert_exact_and_supported()


@pytest.mark.parametrize("nhwc", [False, True])
def test_uint8_input_leaves_only_its_cast_on_the_cpu(nhwc):
    net = Net()
    x = net.input(*((1, 6, 7, 3) if nhwc else (1, 3, 6, 7)), dtype=onnx.TensorProto.UINT8)
    x = net.Div(net.Cast(x, to=onnx.TensorProto.FLOAT), 255.0)
    result = plan(net.model(nhwc_conv(net, x, 4, 3) if nhwc else net.conv(x, 4, 3))).assert_exact()
    assert (result.refused, result.devices) == (["Cast"], ["cpu", "npu"])


@pytest.mark.parametrize("spelling", ["gemm", "scaled-gemm", "matmul"])
def test_chain_of_dense_layers(spelling):
    net = Net()
    x = net.Flatten(net.GlobalAveragePool(net.conv(net.input(1, 3, 7, 7), 8)))
    x = net.Dropout(net.Relu(net.batch_norm(dense(net, x, 12, spelling))))
    x = dense(net, net.Tanh(dense(net, x, 9, spelling)), 5, spelling)
    result = apply(net.model(x), DropNoOps(), DenseToConv(), SinkLayout(), FoldAffine()).assert_exact()
    assert result.ops == ["Conv", "GlobalAveragePool", "Conv", "Relu", "Conv", "Tanh", "Conv", "Reshape"]


@pytest.mark.parametrize("size", [(1, 1), (4, 4), (7, 7), (6, 3), (10, 10), (13, 22), (28, 28)])
@pytest.mark.parametrize("nhwc", [False, True])
def test_dense_layer_on_a_flattened_map(nhwc, size):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, *size), 4))
    row = net.Reshape(net.Transpose(x, perm=TO_NHWC), [1, -1]) if nhwc else net.Flatten(x)
    result = plan(net.model(net.Softmax(dense(net, net.Relu(dense(net, row, 6)), 5)))).assert_exact()
    assert (result.refused, result.devices) == (["Reshape", "Softmax"], ["npu", "cpu"])


def test_dense_layer_on_several_rows_says_why_it_stays():
    net = Net()
    result = apply(net.model(dense(net, net.input(5, 8), 3)), DenseToConv())
    assert result.ops == ["Gemm"]
    assert "several rows" in result.declined


ARITHMETIC = {
    "batch-norm": lambda net, x: net.batch_norm(x),
    "mul": lambda net, x: net.Mul(net.random(4, 1, 1), x),
    "add": lambda net, x: net.Add(x, net.random(1, 4, 1, 1)),
    "sub": lambda net, x: net.Sub(x, 0.3),
    "sub-from": lambda net, x: net.Sub(net.random(4, 1, 1), x),
    "div": lambda net, x: net.Div(x, net.rng.uniform(1, 2, (4, 1, 1))),
    "neg": lambda net, x: net.Neg(x),
    "normalize": lambda net, x: net.Div(net.Sub(net.Mul(x, 1 / 255), net.random(4, 1, 1)), 0.22),
}


@pytest.mark.parametrize("form", ARITHMETIC)
@pytest.mark.parametrize("place", ["after", "after-deconv", "before", "before-grouped"])
def test_constant_arithmetic_folds_into_a_conv(place, form):
    net = Net()
    x, step = net.input(1, 4, 6, 7), ARITHMETIC[form]
    y = {
        "after": lambda: step(net, net.conv(x, 4, 3)),
        "after-deconv": lambda: step(net, net.deconv(x, 4, 3, group=2)),
        "before": lambda: net.conv(step(net, x), 5, 3, pads=0),
        "before-grouped": lambda: net.conv(step(net, x), 6, 3, pads=0, group=2),
    }[place]()
    assert len(apply(net.model(y), FoldAffine()).assert_exact().ops) == 1


@pytest.mark.parametrize("form", ARITHMETIC)
@pytest.mark.parametrize("reader", ["padded-conv", "max-pool", "concat", "add", "split", "resize"])
def test_constant_arithmetic_keeps_borders_and_signs_exact(reader, form):
    net = Net()
    source = net.Relu(net.input(1, 4, 6, 8))
    x = ARITHMETIC[form](net, source)
    y = {
        "padded-conv": lambda: x,
        "max-pool": lambda: net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]),
        "concat": lambda: net.Concat(source, x, axis=1),
        "add": lambda: net.Add(source, x),
        "split": lambda: net.split(x, [1, 3])[1],
        "resize": lambda: net.resize(x, 2),
    }[reader]()
    result = apply(net.model(net.conv(y, 5, 3)), FoldAffine(), driver="25.03").assert_exact_and_supported()
    assert apply(result.model, FoldAffine()).changed_by == []


def test_constant_that_varies_by_column_is_not_taken_for_one_a_channel():
    net = Net()
    y = net.Mul(net.conv(net.input(1, 3, 4, 4), 4), np.arange(4.0))
    assert apply(net.model(y), FoldAffine()).assert_exact().ops == ["Conv", "Mul"]


def test_operators_that_return_their_input_go():
    net = Net()
    x = net.Dropout(net.Identity(net.conv(net.input(1, 3, 4, 4), 4)))
    x = net.Pad(net.Cast(net.Reshape(x, [1, 4, 4, 4]), to=1), [0] * 8)
    x = net.Concat(net.MaxPool(net.resize(x, 1), kernel_shape=[1, 1]), axis=1)
    assert apply(net.model(net.Identity(x)), DropNoOps()).assert_exact().ops == ["Conv"]
