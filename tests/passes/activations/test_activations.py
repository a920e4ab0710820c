import math

import numpy as np
import pytest
from support.builds import build
from support.graphs import Net
from support.rewriting import apply, plan

from graphfix.passes import FoldAffine, LowerPiecewiseLinear, SiluToLeakyRelu


def relu6_of_shifted(net, x):
    return net.Clip(net.Add(x, 3.0), 0.0, 6.0)


def erf_gate(net, x):
    return net.Add(net.Erf(net.Div(x, math.sqrt(2))), 1.0)


def tanh_gate(net, x, cube):
    return net.Add(1.0, net.Tanh(net.Mul(net.Add(x, net.Mul(cube, 0.044715)), math.sqrt(2 / math.pi))))


SMOOTH = {
    "silu": lambda net, x: net.silu(x),
    "silu-swapped": lambda net, x: net.Mul(net.Sigmoid(x), x),
    "silu-of-paddle": lambda net, x: net.Mul(x, net.Sigmoid(net.Mul(x, [1.0]))),
    "silu-by-exp": lambda net, x: net.Div(x, net.Add(net.Exp(net.Neg(x)), 1.0)),
    "quick-gelu": lambda net, x: net.Mul(x, net.Sigmoid(net.Mul(x, 1.702))),
    "quick-gelu-of-onnxruntime": lambda net, x: net.QuickGelu(x, alpha=1.0, domain="com.microsoft"),
    "fast-gelu-of-onnxruntime": lambda net, x: net.FastGelu(x, domain="com.microsoft"),
    "hard-swish": lambda net, x: net.HardSwish(x),
    "hard-swish-by-hard-sigmoid": lambda net, x: net.Mul(x, net.HardSigmoid(x, alpha=1 / 6)),
    "hard-swish-divided-last": lambda net, x: net.Div(net.Mul(x, relu6_of_shifted(net, x)), 6.0),
    "hard-swish-divided-first": lambda net, x: net.Mul(net.Div(relu6_of_shifted(net, x), 6.0), x),
    "hard-swish-by-min": lambda net, x: net.Mul(x, net.Mul(net.Min(net.Relu(net.Add(x, 3.0)), 6.0), 1 / 6)),
    "mish": lambda net, x: net.Mish(x),
    "mish-by-softplus": lambda net, x: net.Mul(x, net.Tanh(net.Softplus(x))),
    "mish-by-log": lambda net, x: net.Mul(net.Tanh(net.Log(net.Add(net.Exp(x), 1.0))), x),
    "gelu": lambda net, x: net.Gelu(x),
    "gelu-approximate": lambda net, x: net.Gelu(x, approximate="tanh"),
    "gelu-halved-last": lambda net, x: net.Mul(net.Mul(x, erf_gate(net, x)), 0.5),
    "gelu-halved-first": lambda net, x: net.Mul(net.Mul(0.5, x), erf_gate(net, x)),
    "gelu-by-tanh": lambda net, x: net.Mul(net.Mul(x, 0.5), tanh_gate(net, x, net.Pow(x, 3.0))),
    "gelu-by-products": lambda net, x: net.Mul(0.5, net.Mul(x, tanh_gate(net, x, net.Mul(x, net.Mul(x, x))))),
    "elu": lambda net, x: net.Elu(x),
    "selu": lambda net, x: net.Selu(x),
    "celu": lambda net, x: net.Celu(x, alpha=0.8),
    "softplus": lambda net, x: net.Softplus(x),
}


def between_convs(activation):
    net = Net(opset=20)
    x = activation(net, net.conv(net.input(1, 3, 12, 12), 8, 3))
    model = net.model(net.Conv(x, net.random(4, 8, 1, 1)))
    model.graph.output[0].CopyFrom(net.model(net.conv(net.inputs[0].name, 4)).graph.output[0])
    model.graph.output[0].name = model.graph.node[-1].output[0]
    return model


@pytest.mark.parametrize("spelling", SMOOTH)
def test_smooth_activation_becomes_one_fitted_hinge(spelling):
    result = apply(between_convs(SMOOTH[spelling]), SiluToLeakyRelu(), FoldAffine(), samples=8)
    assert result.ops == ["Conv", "Clip", "LeakyRelu", "Conv"]
    assert result.error() < 0.09


@pytest.mark.parametrize("spelling", ["silu", "hard-swish-divided-last", "mish-by-log", "gelu-by-tanh", "celu"])
def test_smooth_activation_in_nhwc(spelling):
    def in_nhwc(net, x):
        return net.Transpose(SMOOTH[spelling](net, net.Transpose(x, perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2])

    assert plan(between_convs(in_nhwc)).ops == ["Conv", "Clip", "LeakyRelu", "Conv"]


def test_modes_trade_accuracy_for_operators():
    model = between_convs(SMOOTH["silu"])
    fit, clip, plain, keep = (
        apply(model, SiluToLeakyRelu(mode), FoldAffine(), samples=8) for mode in ("fit", "clip", "plain", "keep")
    )
    assert [result.ops[1:-1] for result in (clip, plain, keep)] == [["Relu"], ["LeakyRelu"], ["Sigmoid", "Mul"]]
    assert keep.error() < 1e-6 < fit.error() < clip.error() < plain.error()
    assert [n.attribute[0].f for n in plain.model.graph.node if n.op_type == "LeakyRelu"] == [pytest.approx(0.1)]


NOT_RECTIFIERS = {
    "sigmoid": lambda net, x: net.Sigmoid(x),
    "square": lambda net, x: net.Mul(x, x),
    "x-tanh-x": lambda net, x: net.Mul(x, net.Tanh(x)),
    "gate-from-another-conv": lambda net, x: net.Mul(x, net.Sigmoid(net.conv(x, 8))),
}


@pytest.mark.parametrize("form", NOT_RECTIFIERS)
def test_other_functions_are_not_taken_for_rectifiers(form):
    assert apply(between_convs(NOT_RECTIFIERS[form]), SiluToLeakyRelu(), samples=2).changed_by == []


PIECEWISE = {
    "hard-sigmoid": lambda net, x: net.HardSigmoid(x, alpha=0.4, beta=0.3),
    "hard-sigmoid-by-clip": lambda net, x: net.Div(relu6_of_shifted(net, x), 6.0),
    "prelu": lambda net, x: net.PRelu(x, net.random(8, 1, 1)),
    "prelu-of-one-slope": lambda net, x: net.PRelu(x, [0.25]),
    "leaky-of-zero": lambda net, x: net.LeakyRelu(x, alpha=0.0),
    "leaky-of-one": lambda net, x: net.LeakyRelu(x, alpha=1.0),
    "leaky-above-one": lambda net, x: net.LeakyRelu(x, alpha=2.0),
    "leaky-by-max": lambda net, x: net.Max(net.Mul(x, 0.2), x),
    "relu6-by-min-and-max": lambda net, x: net.Min(net.Max(x, 0.0), 6.0),
    "abs": lambda net, x: net.Abs(x),
    "clip-above-zero": lambda net, x: net.Clip(x, 0.25, 1.5),
    "clip-below-zero": lambda net, x: net.Clip(x, "", -0.25),
    "max-above-zero": lambda net, x: net.Max(x, 0.5),
    "maxout": lambda net, x: net.Max(x, net.conv(x, 8)),
    "min-of-two": lambda net, x: net.Min(x, net.conv(x, 8)),
    "sum": lambda net, x: net.Sum(x, net.conv(x, 8), net.conv(x, 8)),
    "mean": lambda net, x: net.Mean(x, net.conv(x, 8), net.conv(x, 8)),
}


@pytest.mark.parametrize("form", PIECEWISE)
def test_piecewise_linear_activations_are_exact(form):
    apply(between_convs(PIECEWISE[form]), LowerPiecewiseLinear(), FoldAffine()).assert_exact_and_supported()


def mostly_left_of_the_dip():
    """SiLU rises to the left there, which no LeakyRelu does."""
    net = Net()
    x = net.Conv(net.input(1, 3, 12, 12), net.random(8, 3, 3, 3, scale=0.3), np.full(8, -3, np.float32))
    return net.model(net.Conv(net.silu(x), net.random(4, 8, 1, 1)))


def test_a_layer_that_fits_badly_gets_a_side_branch_unless_its_mode_is_named():
    model = mostly_left_of_the_dip()
    site = next(node.name for node in model.graph.node if node.op_type == "Mul")
    chosen, named = (apply(model, SiluToLeakyRelu(sites=s), FoldAffine(), samples=8) for s in ({}, {site: "fit"}))
    assert sorted(chosen.ops) == ["Add", "Clip", "Clip", "Conv", "Conv", "Conv", "LeakyRelu"]
    assert named.ops == ["Conv", "Clip", "LeakyRelu", "Conv"]
    assert chosen.error() < 0.7 * named.error()


@pytest.mark.ethos_n
def test_a_side_branch_compiles(tmp_path, tvmc):
    built = build(mostly_left_of_the_dip(), tmp_path, silu="fine", tvmc=tvmc)
    assert (built.stages, [step.status for step in built.report.compiles]) == (["npu"], ["compiled"])
