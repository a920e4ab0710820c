"""Activations, gates and alignment, from the source model to the delivered files."""

import pytest
from support.builds import build
from support.graphs import Net
from support.tflite_forms import Tflite

SMOOTH = {
    "silu": lambda net, x: net.silu(x),
    "hard-swish": lambda net, x: net.HardSwish(x),
    "mish": lambda net, x: net.Mul(x, net.Tanh(net.Softplus(x))),
    "gelu": lambda net, x: net.Gelu(x),
}
EXACT = {
    "hard-sigmoid": lambda net, x: net.HardSigmoid(x),
    "prelu": lambda net, x: net.PRelu(x, net.random(32, 1, 1, scale=0.5)),
    "clip-above-zero": lambda net, x: net.Clip(x, 0.25, 1.5),
    "tanh": lambda net, x: net.Tanh(x),
}


def between_convs(block, width=32):
    net = Net(opset=20)
    return net.model(net.conv(block(net, net.conv(net.input(1, 8, 12, 12), width, 3)), width, 3))


@pytest.mark.parametrize("name", [*SMOOTH, *EXACT])
def test_activation_stays_on_the_npu(name, tmp_path):
    built = build(between_convs((SMOOTH | EXACT)[name]), tmp_path)
    assert built.stages == ["npu"]
    assert built.error() < (0.12 if name in SMOOTH else 0.04)


@pytest.mark.parametrize(("gates", "stages"), [("cpu", ["npu", "cpu_1", "npu_1"]), ("static", ["npu"])])
def test_squeeze_excite_reports_the_cost_of_each_option(gates, stages, tmp_path):
    def excited(net, x):
        x = net.Relu(x)
        return net.Mul(x, net.HardSigmoid(net.conv(net.Relu(net.conv(net.GlobalAveragePool(x), 8)), 32)))

    built = build(between_convs(excited), tmp_path, gates=gates)
    assert built.stages == stages
    assert built.error() < 0.06
    measured = [step.agreement for step in built.report.passes if step.name == "static-gates"]
    assert [0.9 < agreement < 1 for agreement in measured] == [True] * (gates == "static")
    assert [node.op for node in built.report.nodes if node.rule == "EN101"] == ["Mul"] * (gates == "cpu")


@pytest.mark.parametrize(("align", "width"), [(None, 20), (8, 24), (16, 32), (32, 32)])
def test_align_widens_inner_convs_only(align, width, tmp_path):
    built = build(between_convs(Net.silu, 20), tmp_path, align=align)
    file = Tflite(*built.tflites())
    assert [file.tensors[op.outputs[0]].shape[3] for op in file.named("CONV_2D")] == [width, 20]
    assert built.error() < 0.12
