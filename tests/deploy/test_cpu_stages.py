"""TVM's kernels and the runtime's own operators, against onnxruntime."""

import platform

import numpy as np
import onnx
import pytest
from support.builds import build
from support.c_library import LibraryError, call
from support.graphs import Net

from graphfix import GraphfixError
from graphfix.deploy.project import deploy

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64


def test_attention_between_two_npu_stages(deployed, monkeypatch):
    monkeypatch.setattr("graphfix.deploy.library.fused_attention", lambda result: None)  # As for a form that is not.
    net = Net()
    early = net.Relu(net.conv(net.input(1, 3, 8, 10), 64, 3))
    late = net.conv(net.Concat(net.attention(net.conv(early, 32, 3), key=8), early, axis=1), 32, 3)
    library = deployed(net.model(late), attention="cpu")
    assert library.built.stages == ["npu", "cpu_1", "npu_1"]
    library.assert_same_outputs(tolerance=0.02)  # A step or two of the last stage, where a float rounds otherwise.
    assert {"input", "npu", "cpu_1", "npu_1", "head"} <= {name for name, ms in library.model.timings().items() if ms}

    kernels = library.project / "model" / f"kernels_{platform.machine()}.o"
    assert set(call("nm", "-uj", kernels).split()) <= {"memcpy", "memset"}
    code = call("objdump", "-d", kernels)
    assert any(("fmadd231ps" in line and "ymm" in line) or "fmla" in line for line in code.splitlines())


def test_operators_of_fixed_shapes(deployed):
    net = Net()
    x = net.conv(net.input(1, 3, 6, 16), 12, 3)
    soft = net.Softmax(x, axis=1)
    rows = net.Reshape(soft, [12, 96])
    results = [
        *(net.Softmax(x, axis=axis) for axis in (2, 3)),
        net.LogSoftmax(x),
        net.Exp(net.Mul(net.Sub(soft, 0.2), 300.0)),
        net.Erf(soft),
        net.Softplus(soft),
        net.LayerNormalization(rows, net.random(96), net.random(96)),
        net.InstanceNormalization(soft, net.random(12), net.random(12)),
        net.Gemm(rows, net.random(7, 96), net.random(7), transB=1),
        net.MatMul(rows, net.random(96, 20)),
        net.Relu(net.conv(soft, 10, 3, 2)),
        net.conv(soft, 12, 3, group=12),
        *(net.resize(soft, factor, mode) for factor in (0.6, 2.5) for mode in ("nearest", "linear", "cubic")),
        net.Resize(rows, "", "", [5, 301], mode="linear", coordinate_transformation_mode="align_corners"),
        net.Slice(rows, [0], [3]),
        net.MaxPool(soft, kernel_shape=[2, 2]),
        net.CumSum(rows, 1),
        net.ArgMax(x, axis=1),
        net.ReduceMean(soft, axes=[2, 3]),
        net.Where(net.Greater(x, 0.0), soft, x),
        net.Pad(soft, [0, 0, 1, 2, 0, 0, 2, 1], mode="reflect"),
        net.Identity(rows),
    ]
    deployed(net.model(*results), cut=[x], force=True).assert_same_outputs(tolerance=1e-4)


def selecting_net():
    """Its second input is the threshold that chooses the rows."""
    net = Net()
    table = net.Transpose(net.Reshape(net.conv(net.input(1, 3, 5, 5), 6, 3), [6, 25]))
    chosen = net.NonZero(net.Greater(net.Gather(table, 0, axis=1), net.input(1)))
    return net, table, net.GatherND(table, net.Transpose(chosen))


def test_operators_whose_sizes_depend_on_the_data(deployed):
    net, table, rows = selecting_net()
    count, column = net.Shape(rows, end=1), net.Gather(rows, [1], axis=1)
    is_positive, whole = net.Greater(rows, 0.0), net.Cast(net.Mul(rows, 10.0), to=INT64)
    steps = net.Range(0, net.Squeeze(count), 1)
    ranked, order = net.TopK(rows, [2], largest=0, outputs=2)
    boxes = net.Unsqueeze(net.Slice(rows, [0], [4], [1]), [0])
    scores = net.Transpose(net.Unsqueeze(net.Slice(rows, [4], [6], [1]), [0]), perm=[0, 2, 1])
    unary = ("Abs", "Ceil", "Exp", "Floor", "Neg", "Relu", "Round", "Sigmoid", "Identity", "Size", "Flatten")
    binary = ("Add", "Sub", "Mul", "Max", "Min", "Less", "LessOrEqual", "GreaterOrEqual", "Equal")
    results = [
        *(net.node(name, rows) for name in unary),
        *(net.node(name, rows, column) for name in binary),
        *(net.node(name, is_positive, net.Not(net.Greater(column, 0.0))) for name in ("And", "Or")),
        *(net.node(name, rows, axis=1, keepdims=0) for name in ("ArgMax", "ArgMin")),
        *(net.node(name, rows, axes=[1]) for name in ("ReduceMax", "ReduceMin")),
        *(net.node(name, whole, -3) for name in ("Div", "Mod")),
        *(net.NonMaxSuppression(boxes, scores, [4], [0.1], [-0.5], center_point_box=form) for form in (0, 1)),
        *net.split(rows, [1, 5]),
        *(ranked, order, steps),
        net.ReduceSum(rows, [0], keepdims=0),
        net.Mod(rows, 0.3, fmod=1),
        net.Sqrt(net.Pow(rows, 2.0)),
        net.Clip(rows, -0.5, 0.2),
        net.Where(is_positive, column, rows),
        net.Slice(rows, [-1, 1], [-(2**63) + 1, 2**63 - 1], [0, 1], [-2, 3]),
        net.Pad(rows, [2, -1, 0, 3], 7.0),
        net.Tile(rows, [2, 2]),
        net.Expand(column, [1, 3]),
        net.Concat(rows, table, axis=0),
        net.Reshape(rows, [-1, 2, 3]),
        net.ConstantOfShape(net.Sub([25], count), value=onnx.numpy_helper.from_array(np.array([3], np.int32))),
        net.GatherElements(rows, order, axis=1),
        net.ScatterElements(rows, order, net.Neg(ranked), axis=1),
        net.ScatterND(table, net.Unsqueeze(steps, [1]), rows),
    ]
    library = deployed(net.model(rows, *results))
    counts = []
    for threshold in (-100, 0, 100):
        feeds = library.built.samples[0] | {"input1": np.array([threshold], np.float32)}
        counts.append(len(library.assert_same_outputs(feeds)[rows]))
    assert counts[0] == 25 > counts[1] > counts[2] == 0


def test_an_index_outside_its_tensor_is_an_error_and_the_next_run_is_right(deployed):
    net = Net()
    scores = net.Flatten(net.conv(net.input(1, 3, 4, 4), 4, 3))
    library = deployed(net.model(net.Gather(scores, net.input(1, 2, dtype=INT64), axis=1)))
    feeds = library.built.samples[0]
    with pytest.raises(LibraryError, match="index 64 is outside a size of 64"):
        library.model.run(feeds | {"input1": np.array([[0, 64]])}).outputs()
    library.assert_same_outputs(feeds | {"input1": np.array([[-64, 63]])})


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (lambda net, table, rows: net.CumSum(rows, 0), "'CumSum_.*depend on the data.*no CumSum"),
        (lambda net, table, rows: net.Det(net.Slice(table, [0], [6])), "Det_.*no Det of more than 5 rows"),
        (lambda net, table, rows: net.Mystery(table, domain="acme"), r"\(Mystery\).* is a custom operator"),
    ],
    ids=["varying", "too-large", "custom"],
)
def test_what_cannot_be_deployed_is_named_and_nothing_is_left(ending, words, tmp_path):
    net, *tensors = selecting_net()
    built = build(net.model(ending(net, *tensors)), tmp_path)
    with pytest.raises(GraphfixError, match=words):
        deploy(built.folder, tmp_path / "library")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["build", "calib.npz"]
