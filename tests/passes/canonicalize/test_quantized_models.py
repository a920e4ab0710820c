from unittest import mock

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from support.builds import build
from support.graphs import Net, op_types, random_feeds
from support.quantized import dynamically_quantized, scales_of, statically_quantized
from support.tflite_forms import Tflite

from graphfix.ir.runtime import Session


def classifier():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 16, 3))
    x = net.Add(x, net.conv(net.LeakyRelu(net.conv(x, 16, 3, group=16), alpha=0.1), 16))
    x = net.MaxPool(net.Concat(x, net.Sigmoid(net.conv(x, 16)), axis=1), kernel_shape=[2, 2], strides=[2, 2])
    row = net.Flatten(net.GlobalAveragePool(net.conv(x, 16)))
    return net.model(net.Gemm(row, net.random(10, 16), net.random(10), transB=1))


def plain_convs():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 16, 3))
    return net.model(net.conv(net.Add(x, net.conv(net.Clip(net.conv(x, 8, 3), 0.0, 6.0), 16)), 4))


def written_scales(built):
    file = Tflite(*built.tflites())
    return {tuple(tensor.quantization.scale.tolist()) for tensor in file.tensors if tensor.quantization}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activations": "QUInt8"},
        {"extra_options": {"ActivationSymmetric": True}},
        {"extra_options": {"AddQDQPairToWeight": True, "DedicatedQDQPair": True}},
        {"form": "QOperator", "activations": "QUInt8"},
    ],
)
def test_model_keeps_every_scale_it_came_with(options, tmp_path):
    model = statically_quantized(plain_convs(), tmp_path, per_channel=True, **options)
    built = build(model, tmp_path)
    assert built.stages == ["npu"]
    assert scales_of(model) <= written_scales(built)
    assert {scales for scales in scales_of(model, "DequantizeLinear") if len(scales) > 1} <= written_scales(built)
    with mock.patch("graphfix.backends.ethos_n.simulator.has_own_kernel", return_value=False):
        assert built.error() < 0.003  # The file itself, in LiteRT. The NPU's Add rounds in its own way.
    assert built.error() < 0.02


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_classifier_with_many_kinds_of_operator(form, tmp_path):
    model = statically_quantized(classifier(), tmp_path, form, "QUInt8")
    assert ("QLinearConv" in op_types(model)) == (form == "QOperator")
    built = build(model, tmp_path)
    assert (built.stages, built.cpu_ops) == (["npu", "head"], ["Reshape"])
    assert built.error() < 0.05


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
def test_integer_operators_of_the_source_do_not_saturate_in_the_check(activations, tmp_path):
    """ONNX's own evaluator adds in int32 on every processor."""
    model = statically_quantized(plain_convs(), tmp_path, "QOperator", activations, per_channel=True)
    first_conv = next(node for node in model.graph.node if node.op_type == "QLinearConv")
    feeds = random_feeds(model, 1)[0]
    seen = Session(model, [first_conv.input[0], first_conv.output[0]]).run(feeds)
    stored = {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}
    (wanted,) = ReferenceEvaluator(first_conv).run(None, stored | seen)
    assert np.abs(seen[first_conv.output[0]].astype(int) - wanted).max() <= 1


def test_scale_that_the_npu_cannot_keep_is_reported(tmp_path):
    net = Net()
    gate = net.Sigmoid(net.conv(net.input(1, 3, 8, 8), 8))
    params = (np.float32(0.01), np.int8(0))
    built = build(
        net.model(net.Conv(net.DequantizeLinear(net.QuantizeLinear(gate, *params), *params), net.random(4, 8, 1, 1))),
        tmp_path,
    )
    assert [warning for warning in built.report.warnings if "does not keep its scale 0.01" in warning]


def test_dynamically_quantized_model_gets_fixed_scales(tmp_path):
    model = dynamically_quantized(classifier(), tmp_path)
    assert {"ConvInteger", "MatMulInteger"} <= set(op_types(model))
    built = build(model, tmp_path)
    assert (built.stages, built.cpu_ops) == (["npu", "head"], ["Reshape"])
    assert built.error() < 0.05


def test_model_that_graphfix_wrote_builds_again_to_the_same_outputs(tmp_path):
    first = build(plain_convs(), tmp_path / "first")
    second = build(first.onnx(), tmp_path / "second")
    np.testing.assert_array_equal(*(list(built.run(first.samples[0]).values()) for built in (first, second)))
