"""Graphs on which other converters have gone wrong. Test number N is row N of ../shared/CASES.md's first table."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper
from support.builds import build, save_samples
from support.graphs import Net, op_types, random_feeds
from support.quantized import statically_quantized
from support.rewriting import apply, plan
from support.tflite_forms import Tflite

import graphfix
from graphfix.cli import main
from graphfix.passes import SiluToLeakyRelu

INT8_ERROR = 0.04


def test_every_row_has_a_test(shared):
    first_table = (shared / "CASES.md").read_text("utf-8").partition("\n## ")[0]
    rows = [line for line in first_table.splitlines() if line.startswith("| ")][1:]
    tested = {int(name.split("_")[1]) for name in globals() if name.startswith("test_") and name[5].isdigit()}
    assert tested == set(range(1, len(rows) + 1))


@pytest.mark.parametrize(("size", "tflite_ops"), [(8, ["PAD", "CONV_2D"]), (9, ["CONV_2D"])])
def test_01_explicit_pad_before_a_strided_conv(size, tflite_ops, tmp_path):
    net = Net()
    built = build(net.model(net.conv(net.Pad(net.input(1, 3, size, size), [0, 0, 1, 1] * 2), 5, 3, 2, 0)), tmp_path)
    assert [op.name for op in Tflite(*built.tflites()).operators] == tflite_ops
    assert built.error() < INT8_ERROR


@pytest.mark.parametrize("extreme", ["vanishing", "cancelling"])
def test_02_rescaling_beyond_the_range_of_the_driver(extreme, tmp_path):
    net = Net()
    x, weights = net.input(1, 2, 6, 6), net.random(4, 2, 1, 1)
    samples = random_feeds(net.model(net.Relu(x)), 12)
    if extreme == "vanishing":
        weights[0] *= 1e-12
    else:  # Huge weights on two equal channels, which leave almost nothing.
        weights = np.concatenate([weights[:, :1], -weights[:, :1]], axis=1) * 1e8
        samples = [{x: feeds[x][:, [0, 0]]} for feeds in samples]
    built = build(net.model(net.Conv(x, weights, net.random(4))), tmp_path, samples)
    multipliers = Tflite(*built.tflites()).multipliers()
    assert 2.0**-32 < multipliers.min() <= multipliers.max() < 2.0**16
    assert built.error() < INT8_ERROR if extreme == "vanishing" else built.report.status != "ok"


def test_03_height_and_width_that_differ(tmp_path):
    net = Net()
    built = build(net.model(net.conv(net.input(1, 26, 17, 20), 5, (3, 1), 2)), tmp_path)
    assert built.manifest["stages"][0]["outputs"][0]["shape"] == [1, 9, 10, 5]
    assert (built.stages, built.error() < INT8_ERROR) == (["npu"], True)


@pytest.mark.parametrize("transposed", [0, 1])
def test_04_square_dense_layer(transposed, tmp_path):
    net = Net()
    built = build(
        net.model(net.Gemm(net.input(1, 12), net.random(12, 12), net.random(12), transB=transposed)), tmp_path
    )
    assert set(built.cpu_ops) == {"Reshape"}
    assert built.error() < INT8_ERROR


def with_scales_of_shape_one(folder):
    net = Net()
    model = statically_quantized(net.model(net.conv(net.Relu(net.conv(net.input(1, 3, 8, 8), 8, 3)), 4)), folder)
    for weight in model.graph.initializer:
        weight.dims[:] = weight.dims or [1]
    return model


def with_a_split(folder):
    net = Net()
    left, right = net.split(net.conv(net.input(1, 3, 8, 8), 24, 3), [10, 14])
    return statically_quantized(net.model(net.conv(left, 4), net.conv(right, 4)), folder)


def with_a_matmul_by_channel(folder):
    net = Net()
    row = net.Flatten(net.conv(net.input(1, 3, 4, 4), 2))
    weights = net.random(32, 32) * net.rng.uniform(0.3, 1, 32)
    return statically_quantized(net.model(net.MatMul(row, weights)), folder, per_channel=True)


@pytest.mark.parametrize("make", [with_scales_of_shape_one, with_a_split, with_a_matmul_by_channel])
def test_05_awkward_qdq_models(make, tmp_path):
    built = build(make(tmp_path), tmp_path)
    assert set(built.cpu_ops) <= {"Reshape"}
    assert built.error() < 0.02


@pytest.mark.parametrize("kernel", [3, 4])
@pytest.mark.parametrize("stride", [2, 3])
def test_06_padded_deconvolutions(stride, kernel, tmp_path):
    net = Net()
    built = build(net.model(net.deconv(net.conv(net.input(1, 3, 5, 6), 4), 6, kernel, stride, pads=1)), tmp_path)
    assert built.cpu_ops == []
    assert built.error() < INT8_ERROR


@pytest.mark.parametrize("quantized", [False, True])
def test_07_channels_of_a_deconvolution(quantized, tmp_path):
    net = Net()
    weights = net.random(4, 6, 2, 2) * np.geomspace(0.01, 1, 6)[:, None, None]
    y = net.ConvTranspose(net.input(1, 4, 5, 6), weights, strides=[2, 2])
    model = net.model(net.batch_norm(y))
    if quantized:
        model = statically_quantized(model, tmp_path, per_channel=True, op_types_to_quantize=["ConvTranspose"])
    built = build(model, tmp_path)
    assert built.stages == ["npu"]
    assert built.error() < INT8_ERROR
    file = Tflite(*built.tflites())
    (conv,) = file.named("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
    # A scale each. Joint rounding may make one 15% coarser; a shared one would leave a filter a single step.
    assert np.abs(file.values(conv.inputs[1]).astype(int)).max(axis=(1, 2, 3)).min() >= (127 if quantized else 105)


@pytest.mark.parametrize("spelling", ["attribute", "pad-node"])
def test_08_padding_of_a_max_pool_sets_no_range(spelling, tmp_path):
    net = Net()
    x = net.Conv(net.input(1, 3, 8, 8), net.random(4, 3, 1, 1), np.full(4, -6.0))
    window = {"kernel_shape": [3, 3], "strides": [2, 2]}
    if spelling == "attribute":
        pooled = net.MaxPool(x, pads=[1] * 4, **window)
    else:
        pooled = net.MaxPool(net.Pad(x, [0, 0, 1, 1] * 2, -3e38), **window)
    built = build(net.model(net.conv(pooled, 4)), tmp_path, ranges="minmax")
    file = Tflite(*built.tflites())
    assert max(file.scales(op.outputs[0])[0] for op in file.operators) < 0.2
    assert (built.stages, built.error() < INT8_ERROR) == (["npu"], True)


@pytest.mark.parametrize("gate_first", [False, True])
@pytest.mark.parametrize("gate_is_shared", [False, True])
def test_09_silu_in_either_order(gate_is_shared, gate_first):
    net = Net()
    x = net.conv(net.input(1, 3, 8, 8), 8, 3)
    gate = net.Sigmoid(x)
    outputs = [net.conv(net.Mul(*([gate, x] if gate_first else [x, gate])), 4)]
    outputs += [net.conv(gate, 4)] if gate_is_shared else []
    result = apply(net.model(*outputs), SiluToLeakyRelu(), samples=8)
    assert (result.refused, result.ops.count("Sigmoid")) == ([], gate_is_shared)
    assert result.error() < 0.1
    for wanted, got in result.pairs()[1:]:
        np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("opset", "double"),
    [
        (13, lambda net, x: net.Resize(x, "", [1.0, 1.0, 2.0, 2.0])),
        (13, lambda net, x: net.Resize(x, "", "", [1, 4, 10, 12])),
        (11, lambda net, x: net.Resize(x, np.zeros(0), np.zeros(0), [1, 4, 10, 12])),
        (10, lambda net, x: net.Resize(x, [1.0, 1.0, 2.0, 2.0])),
        (9, lambda net, x: net.Upsample(x, [1.0, 1.0, 2.0, 2.0])),
        (7, lambda net, x: net.Upsample(x, scales=[1.0, 1.0, 2.0, 2.0])),
    ],
)
def test_10_spellings_of_resize(opset, double):
    net = Net(opset=opset)
    result = plan(net.model(double(net, net.conv(net.input(1, 3, 5, 6), 4))))
    assert result.assert_exact_and_supported().ops == ["Conv", "ConvTranspose"]


def test_11_if_with_its_own_weights_and_a_captured_tensor(tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 4))

    def branch(name, op_type):
        stored = onnx.numpy_helper.from_array(net.random(4, 1, 1), f"{name}_weight")
        result = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 4, 8, 8])
        return helper.make_graph([helper.make_node(op_type, [x, stored.name], [name])], name, [], [result], [stored])

    is_bright = net.Greater(net.ReduceMean(net.inputs[0].name, keepdims=0), 0.0)
    model = net.model(net.If(is_bright, then_branch=branch("a", "Add"), else_branch=branch("b", "Mul")))
    built = build(model, tmp_path)
    assert [node for node in built.onnx("head").graph.node if node.op_type == "If"] == [model.graph.node[-1]]
    assert built.error() < INT8_ERROR


def test_12_boxes_and_scores_in_one_tensor(tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 16))
    boxes, scores = net.Mul(net.Sigmoid(net.conv(x, 16)), 640.0), net.Sigmoid(net.conv(x, 16))
    model = net.model(net.Concat(boxes, scores, axis=1))
    built = build(model, tmp_path)
    assert "Concat" in built.cpu_ops
    (wanted,), (got,) = (run(built.samples[0]).values() for run in (built.run_source, built.run))
    np.testing.assert_allclose(got[:, 16:], wanted[:, 16:], atol=0.03)
    assert "mixed-ranges" in [finding.rule for finding in graphfix.lint(model)]


def test_13_names_of_outputs(tmp_path):
    net = Net()
    inner = net.Relu(net.conv(net.input(1, 3, 8, 8), 4))
    last = net.conv(inner, 4)
    outputs = [net.Identity(last), inner, net.Identity(inner), net.Identity(net.Identity(last))]
    built = build(net.model(*outputs), tmp_path)
    assert [value.name for value in built.onnx().graph.output] == outputs
    assert built.error() < INT8_ERROR


@pytest.mark.parametrize("name", ["", "same", '<b>"/[bold]합성곱'])
def test_14_names_of_nodes(name, tmp_path, capsys):
    net = Net()
    model = net.model(net.conv(net.Sin(net.Cos(net.conv(net.input(1, 3, 8, 8), 4))), 4))
    for node in model.graph.node:
        node.name = name
    onnx.save(model, tmp_path / "model.onnx")
    calib = save_samples(tmp_path / "calib.npz", random_feeds(model, 4))
    assert main(["run", str(tmp_path / "model.onnx"), "--calib", str(calib), "-o", str(tmp_path / "build")]) == 0
    nodes = json.loads((tmp_path / "build" / "report.json").read_text("utf-8"))["nodes"]
    assert [node["op"] for node in nodes] == op_types(model)
    assert len({node["source"] for node in nodes}) == 4
    assert all(node["source"].startswith(name or node["op"]) for node in nodes)
    assert not any('<b>"' in page.read_text("utf-8") for page in (tmp_path / "build").glob("*.html"))
    capsys.readouterr()
    main(["lint", str(tmp_path / "model.onnx")])
    assert nodes[1]["source"] in capsys.readouterr().out
