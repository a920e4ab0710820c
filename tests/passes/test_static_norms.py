import numpy as np
import pytest
from support.builds import build
from support.exported_forms import as_tokens, from_tokens, linear, mean
from support.graphs import Net
from support.rewriting import plan

import graphfix


def affine(net, *shape):
    return net.rng.uniform(0.5, 1.5, shape), net.random(*shape, scale=0.3)


def in_nhwc(net, x):
    y = net.LayerNormalization(net.Transpose(x, perm=[0, 2, 3, 1]), *affine(net, 64))
    return net.Transpose(linear(net, y, 64), perm=[0, 3, 1, 2])


def spelt_out(net, x, axes):
    centred = net.Sub(x, mean(net, x, axes))
    return net.Div(centred, net.Sqrt(net.Add(mean(net, net.Pow(centred, 2.0), axes), 1e-6)))


def by_groups(net, x):
    normal = net.InstanceNormalization(net.Reshape(x, [1, 4, -1]), np.ones(4), np.zeros(4))
    gain, offset = affine(net, 64, 1, 1)
    return net.Add(net.Mul(net.Reshape(normal, [1, 64, 16, 16]), gain), offset)


NORMS = {
    "layer": in_nhwc,
    "tokens": lambda net, x: from_tokens(net, net.LayerNormalization(as_tokens(net, x), *affine(net, 64)), 16, 16),
    "rms": lambda net, x: from_tokens(net, net.RMSNormalization(as_tokens(net, x), affine(net, 64)[0]), 16, 16),
    "instance": lambda net, x: net.InstanceNormalization(x, *affine(net, 64)),
    "group": lambda net, x: net.GroupNormalization(x, *affine(net, 64), num_groups=8),
    "group, as torch writes it": by_groups,
    "layer, spelt out": lambda net, x: spelt_out(net, x, [1]),
    "instance, spelt out": lambda net, x: spelt_out(net, x, [2, 3]),
}


def normalized(name):
    net = Net(opset=23)
    x = net.Add(net.Mul(net.conv(net.input(1, 32, 16, 16), 64, 3), 5.0), 3.0)
    return net.model(net.conv(net.Relu(NORMS[name](net, x)), 16, 3))


@pytest.mark.parametrize("name", NORMS)
def test_the_default_is_exact_and_a_fitted_variance_gives_one_stage(name):
    model = normalized(name)
    assert plan(model).assert_exact().devices == ["npu", "cpu", "npu"]
    fitted = plan(model, samples=8, norms="static")
    assert fitted.devices == ["npu"]
    assert fitted.error() < 0.25 < plan(model, norms="static").error()


def test_the_report_gives_its_cost_and_lint_offers_it(tmp_path):
    model = normalized("layer")
    (step,) = [each for each in build(model, tmp_path, norms="static").report.passes if each.name == "static-norms"]
    assert 0.9 < step.agreement < 1
    assert [f.severity for f in graphfix.lint(model) if "--norms static" in f.message and f.op.startswith("Layer")] == [
        "warning"
    ]
