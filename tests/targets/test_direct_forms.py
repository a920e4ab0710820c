"""What a build may keep when it is for Arm's own library. None of this needs the library."""

from dataclasses import replace

import numpy as np
import pytest
from support.builds import build
from support.direct_forms import FILLINGS, SDK_25_03, direct_net, excite
from support.graphs import Net
from support.rewriting import plan

import graphfix
from graphfix.config.plan import Plan
from graphfix.targets import get_target
from models.builders import BUILDERS

KEPT_AS = {
    "bilinear": "RESIZE_BILINEAR",
    "aligned-bilinear": "RESIZE_BILINEAR",
    "oblong-pool": "MAX_POOL_2D",
    "deconv-2x2": "TRANSPOSE_CONV",
    "deconv-3x3": "TRANSPOSE_CONV",
    "padding": "PAD",
}


def codes(built):
    return [operator.code for graph in built.graphs() for operator in graph.operators]


@pytest.mark.parametrize("name", FILLINGS)
def test_each_form_stays_exact_in_one_stage(name, tmp_path):
    result = plan(direct_net(name), toolchain=SDK_25_03, silu="exact").assert_exact_and_supported()
    built = build(result.source, tmp_path, toolchain=SDK_25_03, silu="exact")
    assert (built.stages, KEPT_AS.get(name, "MUL") in codes(built)) == (["npu"], True)
    assert built.error() < 0.1


def test_no_rule_is_tvms():
    assert {rule.origin for rule in get_target(graphfix.Options(toolchain=SDK_25_03)).rules} == {"driver", "graphfix"}


@pytest.mark.parametrize("seed", range(12))
def test_a_gate_is_spread_to_any_size(seed):
    net, (height, width) = Net(), np.random.default_rng(seed).integers(1, 40, 2).tolist()
    model = net.model(net.conv(excite(net, net.conv(net.input(1, 16, height, width), 16)), 16))
    result = plan(model, toolchain=SDK_25_03).assert_exact_and_supported()
    assert "ConvTranspose" not in result.ops


def test_an_efficientnet_b0_is_one_stage():
    assert plan(
        BUILDERS["efficientnet_depth"](64, 64), toolchain=SDK_25_03, silu="exact"
    ).assert_exact_and_supported().devices == ["npu"]


def test_a_deconvolution_has_a_scale_for_each_channel(tmp_path):
    (graph,) = build(direct_net("deconv-2x2"), tmp_path, toolchain=SDK_25_03).graphs()
    assert [len(each.weights.scales) for each in graph.operators if each.code == "TRANSPOSE_CONV"] == [16]


def test_a_half_pixel_resize_is_not_taken_for_the_npus():
    net = Net()
    model = net.model(net.conv(net.resize(net.conv(net.input(1, 16, 8, 8), 16), 2, "linear"), 16))
    assert "lower-resize" in plan(model, toolchain=SDK_25_03).assert_exact_and_supported().changed_by


def test_a_pad_that_no_pass_has_folded_is_written(tmp_path):
    built = build(direct_net("padding"), tmp_path, toolchain=SDK_25_03, skip="fold-pad")
    assert (built.stages, built.error() < 0.05) == (["npu"], True)


def test_each_activation_can_be_exact_or_fitted(tmp_path):
    model = direct_net("split-after-silu")
    first = next(node.name for node in model.graph.node if node.op_type == "Mul")
    for options, products in [
        ({"silu": "exact"}, 2),
        ({"silu": "keep"}, 2),
        ({"silu": "fit"}, 0),
        ({"silu": "exact", "plan": Plan(activations={first: "clip"})}, 1),
        ({"silu": "clip", "plan": Plan(activations={first: "exact"})}, 1),
    ]:
        assert codes(build(model, tmp_path, toolchain=SDK_25_03, **options)).count("MUL") == products, options


def test_an_activation_with_no_exact_form_is_still_fitted():
    net = Net(opset=20)
    model = net.model(net.conv(net.Gelu(net.conv(net.input(1, 16, 8, 8), 16)), 16))
    result = plan(model, toolchain=SDK_25_03)
    assert (result.devices, "silu-to-leaky-relu" in result.changed_by) == (["npu"], True)


def test_gates_go_where_the_flag_says():
    model = direct_net("excite", 32, 32)
    assert plan(model, toolchain=SDK_25_03, gates="cpu").devices == ["npu", "cpu", "npu"]
    assert "static-gates" in plan(model, toolchain=SDK_25_03, gates="static").changed_by
    with pytest.raises(graphfix.GraphfixError, match="--gates npu needs a toolchain that multiplies"):
        plan(model, gates="npu")


def test_a_gate_from_the_cpu_is_multiplied_there():
    net = Net()
    x = net.conv(net.input(1, 16, 32, 32), 16, 3)
    model = net.model(net.conv(net.Mul(x, net.Softmax(net.GlobalAveragePool(x), axis=1)), 16, 3))
    assert plan(model, toolchain=SDK_25_03).assert_exact().refused == ["Softmax", "Mul"]


def test_lint_follows_the_profile_and_takes_the_other_routes_codes():
    model = direct_net("excite-after-silu", 32, 32)

    def left_on_the_cpu(toolchain):
        findings = graphfix.lint(model, graphfix.Options(toolchain=toolchain), ignore=["TV102", "EN306"])
        return {finding.op for finding in findings if finding.severity != "note"}

    assert left_on_the_cpu(SDK_25_03) == set()
    assert left_on_the_cpu(replace(SDK_25_03, route="tvmc", forms=("silu",))) == {"Mul"}


def test_the_search_starts_from_clips_and_ends_exact(tmp_path):
    model = direct_net("split-after-silu")
    fast = build(model, tmp_path, toolchain=SDK_25_03, optimize="speed", max_drop=100)
    accurate = build(model, tmp_path / "b", toolchain=SDK_25_03, optimize="speed", max_drop=0.3)
    assert "MUL" not in codes(fast)
    assert accurate.report.search.chosen.estimated_cycles > fast.report.search.chosen.estimated_cycles


@pytest.mark.torch
@pytest.mark.parametrize("name", ["excite-after-silu", "hard-swish", "bilinear", "deconv-3x3"])
def test_recovery_trains_through_the_form(name, tmp_path):
    built = build(direct_net(name), tmp_path, toolchain=SDK_25_03, silu="exact", recover=3)
    assert (built.report.recovery.steps, built.error() < 0.1) == (3, True)
