import numpy as np
import onnx_graphsurgeon as gs
import pytest
from onnx import numpy_helper
from support.attention_forms import block, matching, scattered_kinds
from support.builds import build
from support.graphs import Net, op_types, run_onnx
from support.rewriting import apply, plan, relative_error

import graphfix
from graphfix.config.toolchain import PRODUCT, ToolchainProfile
from graphfix.ir.builder import Builder
from graphfix.ir.convert import from_onnx
from graphfix.ir.cores import using_jobs
from graphfix.ir.runtime import observer
from graphfix.passes import AttentionToConv, PoolAttention
from graphfix.passes.approximate.attention import training
from graphfix.passes.approximate.attention.in_cells import InCells, to_cells
from graphfix.passes.approximate.attention.linear import Design
from graphfix.passes.approximate.attention.on_maps import OnMaps

WITH_PRODUCTS = {"toolchain": ToolchainProfile("sdk", "25.03", "25.03", (PRODUCT,))}
toolchains = pytest.mark.parametrize("options", [{}, WITH_PRODUCTS], ids=["sigmoids", "products"])


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(training, "_STEPS", 300)


def around(make=matching, shape=(1, 16, 10, 10), **how):
    net = Net()
    return net.model(net.conv(make(net, net.input(*shape), **how), 8))


def error_of(model, run):
    unseen = scattered_kinds(model, 4, seed=1)
    wanted, got = ([next(iter(each(x).values())) for x in unseen] for each in (lambda x: run_onnx(model, x), run))
    return relative_error(np.array(wanted), np.array(got))


def rewritten(model, mode, count=48, **options):
    samples = scattered_kinds(model, count)
    return graphfix.run(model, [AttentionToConv(mode)], calib=samples, options=graphfix.Options(**options))


def error_with(model, mode, **options):
    fitted = rewritten(model, mode, **options)
    assert "Softmax" not in op_types(fitted)
    return error_of(model, lambda feeds: run_onnx(fitted, feeds))


def modes_of(built):
    return [mode for step in built.report.passes if step.name == AttentionToConv.name for mode in step.modes.values()]


@pytest.mark.parametrize("seed", range(12))
def test_what_is_trained_is_what_the_npu_computes(seed):
    rng, network = np.random.default_rng(seed), from_onnx(around())
    size, features = tuple(map(int, rng.integers(1, 34, 2))), tuple(map(int, rng.integers(2, 7, rng.integers(1, 4))))
    design = Design(features, int(rng.integers(2, 9)), bool(seed % 2), size)
    parameters = {
        name: (each + 0.5 * rng.normal(size=each.shape)).astype(np.float32)
        for name, each in design.first_parameters(5).items()
    }
    maps = [rng.normal(size=(2, count, *size)).astype(np.float32) for count in (5, len(features) * design.depth)]
    maps[1][:, design.depth - 1 :: design.depth] *= design.has_products

    def result(layout, arrays):
        inputs = [gs.Variable(f"given {at}", np.float32, list(each.shape)) for at, each in enumerate(arrays)]
        made = layout(Builder(network, network.nodes[0]), design, parameters).attend(*inputs)
        return observer(network, [made])(parameters | {t.name: x for t, x in zip(inputs, arrays, strict=True)})[
            made.name
        ]

    inside = to_cells(np.ones((1, 1, *size)), design)
    trained = inside * result(InCells, [to_cells(each, design) for each in maps])
    assert relative_error(trained, to_cells(result(OnMaps, maps), design)) < 0.03  # Its logarithms are in pieces.


@toolchains
def test_the_default_follows_content_that_blurs_cannot_and_holds_in_int8(options, tmp_path):
    model = around()
    usual, blurs = (
        build(model, tmp_path / name, scattered_kinds(model, 60), **options, **flags)
        for name, flags in (("usual", {}), ("blurs", {"attention": "conv"}))
    )
    assert modes_of(usual)[0].startswith("linear") and modes_of(blurs) == ["conv"]
    assert [stage.device for stage in usual.report.stages] == ["npu"]
    assert error_of(model, usual.run) < 0.7 * error_of(model, blurs.run)
    assert any(each.code == "MUL" for each in usual.graphs()[0].operators) == bool(options)


DISTANCES = np.abs(np.arange(100)[:, None] - np.arange(100))


@pytest.mark.parametrize(
    "how",
    [
        {"areas": 2},
        {"heads": 1},
        {"heads": 4},
        {"bias": -0.02 * DISTANCES},
        {"shape": (2, 16, 10, 10)},
        {"shape": (1, 16, 5, 17)},
    ],
    ids=["areas", "one head", "four heads", "position bias", "batch", "oblong"],
)
def test_blocks_of_other_shapes_gain_too(how):
    model = around(**how)
    assert error_with(model, "linear-8", **WITH_PRODUCTS) < 0.75 * error_with(model, "conv")


def test_separate_convolutions_with_unfolded_biases_are_one_block():
    def with_biases(net, x):
        conv = net.conv
        net.conv = lambda image, count: net.Add(conv(image, count), net.random(1, count, 1, 1))
        result, net.conv = block(net, x), conv
        return result

    assert "Sigmoid" in op_types(rewritten(around(with_biases), "linear-4"))
    assert "AveragePool" in apply(around(with_biases), PoolAttention()).ops


@toolchains
@pytest.mark.parametrize("size", [(20, 20), (13, 13), (12, 20), (15, 34), (3, 5), (1, 40)])
def test_every_size_stays_in_one_stage_with_no_deconvolution(size, options):
    result = plan(around(shape=(1, 16, *size)), attention="linear-4", **options)
    assert (result.refused, result.devices) == ([], ["npu"])
    assert "Sigmoid" in result.ops and "ConvTranspose" not in result.ops


def test_the_head_that_matters_gets_the_features():
    net = Net()
    gains = np.repeat(np.float32([0.02, 1]), 8).reshape(1, 16, 1, 1)
    model = net.model(net.conv(net.Relu(net.Mul(matching(net, net.input(1, 16, 10, 10)), gains)), 8))
    weights = [w for w in rewritten(model, "linear-8", **WITH_PRODUCTS).graph.initializer if w.dims == [16, 128, 1, 1]]
    sums = [x for x in map(numpy_helper.to_array, weights) if set(np.unique(x)) == {0, 1}]
    faint, loud = sums[0][[0, 8]].sum(axis=(1, 2, 3))
    assert faint + loud == 16 and loud > 2 * faint


@pytest.mark.parametrize(("mode", "says_why"), [("auto", False), ("linear-8", True)])
def test_with_too_few_samples_the_blurs_stay(mode, says_why):
    result = apply(model := around(), AttentionToConv(mode), samples=47)
    assert result.error() == apply(model, AttentionToConv("conv"), samples=47).error()
    assert ("needs 48 samples" in result.declined) == says_why


def test_attention_that_blurs_follow_gets_nothing_slower():
    near = np.hypot(*(np.abs(each[:, None] - each) for each in np.divmod(np.arange(100), 10)))
    assert "Sigmoid" not in op_types(rewritten(around(bias=-4 * near, sharpness=1e-3), "auto"))


def test_the_fit_is_the_same_on_any_number_of_cores():
    def weights(jobs):
        with using_jobs(jobs):
            return rewritten(around(), "linear-4", jobs=jobs).SerializeToString()

    assert weights(1) == weights(3)


def test_a_budget_of_cycles_takes_linear_attention_when_it_fits_and_its_plan_replays(tmp_path):
    samples = scattered_kinds(model := around(), 60)
    cycles = [build(model, tmp_path / m, samples, attention=m).report.estimated_cycles for m in ("conv", "linear-4")]
    tight, loose = (build(model, tmp_path / str(each), samples, max_cycles=1.04 * each) for each in cycles)
    assert (modes_of(tight), modes_of(loose)) == (["conv"], ["linear-4"])
    assert build(model, tmp_path / "replay", samples, plan=loose.folder / "plan.json").tflites() == loose.tflites()
