from unittest import mock

import pytest
from support.builds import build
from support.commands import relu, sandwich, silu
from support.graphs import Net
from support.random_nets import random_net
from support.rewriting import plan

from graphfix import GraphfixError

pytest.importorskip("ethosu")

NATIVE = {
    "silu": silu,
    "hard-swish": lambda net, x: net.HardSwish(x),
    "squeeze-excite": lambda net, x: net.Mul(x, net.Sigmoid(net.conv(net.GlobalAveragePool(x), 32))),
    "sppf": lambda net, x: net.Concat(x, net.MaxPool(x, kernel_shape=[5, 5], pads=[2] * 4), axis=1),
    "bilinear": lambda net, x: net.resize(x, 2, "linear"),
    "nearest-by-4": lambda net, x: net.resize(x, 4),
    "deconv": lambda net, x: net.deconv(x, 12, 4, pads=1),
    "dilated": lambda net, x: net.conv(x, 12, 4, pads=2, dilations=[2, 2]),
}


@pytest.mark.parametrize("name", NATIVE)
def test_what_the_npu_runs_is_left_as_it_is(name, tmp_path):
    built = build(sandwich(NATIVE[name]), tmp_path, target="ethos-u55", skip="equalize-channels")
    assert ([step.name for step in built.report.passes if step.rewritten], built.stages) == ([], ["npu"])
    assert built.error() < 0.06
    (step,) = built.report.compiles
    assert (step.status, (built.folder / "npu_vela.tflite").is_file()) == ("compiled", True)
    assert built.report.estimated_cycles == step.estimates["cycles"] > 0
    assert step.estimates["sram_bytes"] > 0


def operators(built):
    return [operator for graph in built.graphs() for operator in graph.operators]


@pytest.mark.parametrize(("target", "scalars"), [("ethos-u55", []), ("ethos-u85", ["MUL", "ADD"])])
def test_only_the_u85_gets_scalar_operands(target, scalars, tmp_path):
    def scaled_then_shifted(net, x):
        return net.Tanh(net.Add(net.Tanh(net.Mul(net.Tanh(x), -1.7)), 0.4))

    built = build(sandwich(scaled_then_shifted), tmp_path, target=target)
    assert [operator.code for operator in operators(built) if operator.code in ("MUL", "ADD")] == scalars
    assert built.stages == ["npu"] and built.error() < 0.06


def test_a_mean_has_a_finer_scale_than_its_input(tmp_path):
    net = Net()
    model = net.model(net.conv(net.GlobalAveragePool(net.conv(net.input(1, 16, 8, 8), 64, 3, pads=1)), 16))
    built = build(model, tmp_path, target="ethos-u55")
    (mean,) = [operator for operator in operators(built) if operator.code == "MEAN"]
    assert mean.outputs[0].params.scale < 0.7 * mean.inputs[0].params.scale
    assert built.error() < 0.06


def test_spelt_out_hard_swish_stays_exact():
    def hard_swish(net, x):
        return net.Div(net.Mul(x, net.Clip(net.Add(x, 3.0), 0.0, 6.0)), 6.0)

    plan(sandwich(hard_swish), target="ethos-u85").assert_exact_and_supported()


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_compile_as_planned(seed, tmp_path):
    target = ("ethos-u55", "ethos-u85")[seed % 2]
    plan(random_net(seed), target=target).assert_exact()
    assert {step.status for step in build(random_net(seed), tmp_path, target=target).report.compiles} == {"compiled"}


def test_a_fallback_that_was_not_planned_fails_the_run(tmp_path):
    net = Net()
    model = net.model(net.conv(net.conv(net.input(1, 8, 16, 16), 8, 3, 4, group=8), 8))
    with (
        mock.patch("graphfix.targets.ethos_u.rules._stride", return_value=None),
        pytest.raises(GraphfixError, match="Vela left"),
    ):
        build(model, tmp_path, target="ethos-u55")


def test_without_vela_the_step_is_skipped_with_its_command(tmp_path):
    with mock.patch("graphfix.backends.vela.find_spec", return_value=None):
        (step,) = build(sandwich(relu), tmp_path, target="ethos-u65", macs=512).report.compiles
    assert (step.status, "--accelerator-config ethos-u65-512" in step.command) == ("skipped", True)


def test_sram_is_checked_against_velas_figure(tmp_path):
    model = sandwich(relu, size=64)
    (step,) = build(model, tmp_path, target="ethos-u55", sram=1024).report.compiles
    assert (step.tool.split()[0], 64 * 1024 < step.estimates["sram_bytes"] <= 1024 * 1024) == ("Vela", True)
    with pytest.raises(GraphfixError, match=r"needs \d+ KiB of SRAM, and --sram gives 64;"):
        build(model, tmp_path, target="ethos-u55", sram=64)
    with mock.patch("graphfix.backends.vela.find_spec", return_value=None):
        assert "--sram was not checked" in build(model, tmp_path, target="ethos-u55", sram=64).report.warnings[-1]
