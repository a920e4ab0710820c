from dataclasses import replace

import numpy as np
import onnx
import pytest
from support.commands import kernel_4, relu, sandwich, silu, softmax
from support.graphs import Net

import graphfix as gf


def brief(findings):
    return [(f.severity, f.code, f.op, f.fix, f.placement) for f in findings]


def gate(net, x):
    return net.Mul(x, net.Sigmoid(net.conv(x, 32)))


def test_a_supported_model_has_no_findings():
    assert gf.lint(sandwich(relu)) == []


@pytest.mark.parametrize(
    ("filling", "options", "expected"),
    [
        (softmax, {}, ("error", "EN101", "Softmax", None, "cpu")),
        (silu, {}, ("warning", "EN101", "Mul", "silu-to-leaky-relu", "mended")),
        (silu, {"driver": "25.03"}, ("warning", "TV101", "Mul", "silu-to-leaky-relu", "mended")),
        (silu, {"silu": "keep"}, ("warning", "EN101", "Mul", "silu-to-leaky-relu", "cpu")),
        (Net.attention, {}, ("warning", "EN101", "Softmax", "attention-to-conv", "mended")),
        (Net.attention, {"attention": "cpu"}, ("warning", "EN101", "Softmax", "attention-to-conv", "cpu")),
        (gate, {}, ("warning", "EN101", "Mul", "static-gates", "cpu")),
        (gate, {"gates": "static"}, ("warning", "EN101", "Mul", "static-gates", "mended")),
        (kernel_4, {}, ("note", "EN202", "Conv", "lower-conv", "mended")),
        (kernel_4, {"skip": "lower-conv"}, ("error", "EN202", "Conv", None, "cpu")),
        (Net.batch_norm, {}, ("note", "EN101", "BatchNormalization", "fold-affine", "mended")),
    ],
)
def test_severity_follows_what_the_passes_do(filling, options, expected):
    assert brief(gf.lint(sandwich(filling), gf.Options(**options), ignore="conv-padding")) == [expected]


def test_a_finding_gives_the_value_the_limit_and_the_macs():
    finding, padding = gf.lint(sandwich(kernel_4))
    assert (finding.node, finding.origin, finding.file) == ("Conv_1", "driver", None)
    assert (finding.seen, finding.limit) == ("kernel 4x4", "sides of 1, 2, 3, 5, 7 or 9")
    assert (finding.macs, padding.macs) == (19 * 19 * 32 * 32 * 4 * 4, 0)


def test_a_layer_cut_off_between_two_refused_nodes_is_stranded():
    findings = gf.lint(sandwich(lambda net, x: net.conv(net.Erf(net.conv(net.Softmax(x, axis=1), 2)), 32)))
    assert sum(finding.macs for finding in findings) == 16 * 16 * 32 * 2


def test_the_cause_is_not_blamed_on_a_batch_norm_folded_into_it():
    findings = gf.lint(
        sandwich(lambda net, x: net.batch_norm(net.conv(x, 32, 4, pads=0))), gf.Options(skip="lower-conv")
    )
    assert [(f.severity, f.op) for f in findings] == [("error", "Conv"), ("note", "BatchNormalization")]


def test_a_last_softmax_lies_in_the_head():
    net = Net()
    model = net.model(softmax(net, net.conv(net.input(1, 16, 8, 8), 16)))
    assert brief(gf.lint(model)) == [("note", "EN101", "Softmax", None, "head")]


def test_converting_an_input_of_bytes_breaks_nothing():
    net = Net()
    x = net.Transpose(net.input(1, 8, 8, 3, dtype=onnx.TensorProto.UINT8), perm=[0, 3, 1, 2])
    findings = gf.lint(net.model(net.conv(net.Cast(x, to=onnx.TensorProto.FLOAT), 16)))
    assert [(f.severity, f.placement) for f in findings] == [("note", "input")] * 2


def test_a_cast_amid_the_network_is_an_error():
    model = sandwich(lambda net, x: net.Cast(net.Cast(x, to=onnx.TensorProto.INT32), to=onnx.TensorProto.FLOAT))
    assert [finding.severity for finding in gf.lint(model)] == ["error"] * 2


def test_a_custom_operator_before_a_layer_is_an_error():
    net = Net()
    x = net.Mystery(net.conv(net.input(1, 16, 8, 8), 16), domain="lab")
    findings = gf.lint(net.model(net.Conv(x, net.random(4, 16, 1, 1))))
    assert findings.pop(1).code == "GF205"
    assert [(f.severity, f.op) for f in findings] == [("error", "lab.Mystery"), ("note", "Conv"), ("warning", "Conv")]
    assert findings[1].seen == "shape unknown"


@pytest.mark.parametrize("body", [relu, lambda net, x: x])
def test_a_model_that_a_build_would_refuse_is_an_error(body):
    net = Net()
    assert [f.code for f in gf.lint(net.model(body(net, net.input(1, 16, 8, 8))))] == ["GF202"]


@pytest.mark.parametrize(("scale", "expected"), [(32.0, ["warning"]), (2.0, [])])
def test_pixels_joined_with_scores_draw_a_warning(scale, expected):
    net = Net()
    x = net.input(1, 16, 8, 8)
    model = net.model(net.Concat(net.Mul(net.conv(x, 16), scale), net.Sigmoid(net.conv(x, 16)), axis=1))
    assert [finding.severity for finding in gf.lint(model, select="mixed-ranges")] == expected


def test_nodes_without_names_can_be_told_apart():
    model = sandwich(softmax, softmax)
    for node in model.graph.node:
        node.name = ""
    assert [finding.node for finding in gf.lint(model)] == ["Softmax:t1_0", "Softmax:t3_0"]


def test_the_callers_model_is_left_alone():
    model = sandwich(silu, kernel_4)
    before = model.SerializeToString()
    gf.lint(model)
    assert model.SerializeToString() == before


def test_a_target_made_in_python_is_used():
    rule = gf.Rule(
        code="XX1", name="no-relu", origin="driver", summary="", ops=("Relu",), check=lambda _: gf.Violation("a", "b")
    )
    base = gf.base_target("ethos-n78")
    assert [f.code for f in gf.lint(sandwich(relu), target=replace(base, rules=[*base.rules, rule]))] == ["XX1"]
    with pytest.raises(gf.GraphfixError, match="2 rules with the code XX1"):
        gf.lint(sandwich(relu), target=replace(base, rules=[rule, rule]))


def test_an_old_mxnet_batch_norm_is_read():
    net = Net(opset=8)
    x = net.BatchNormalization(net.conv(net.input(1, 16, 8, 8), 16), *np.ones((4, 16)), spatial=0)
    assert [finding.fix for finding in gf.lint(net.model(x))] == ["fold-affine"]


def test_a_resize_that_will_be_approximated_is_no_exact_fix():
    model = sandwich(lambda net, x: net.resize(x, 2, "linear", "align_corners"))
    (finding,) = gf.lint(model)
    assert (finding.severity, finding.fix) == ("warning", "unalign-corners")
