import numpy as np
import pytest
from support.builds import build
from support.graphs import Net, random_feeds, run_onnx
from support.rewriting import apply, plan

import graphfix
from graphfix.config.plan import Plan
from graphfix.passes import EqualizeChannels, FoldResidual, MixBeforeUpsampling

STEMS = [(3, 3, 1, 40), (3, 7, 3, 32), (3, 6, 2, 24), (1, 3, (0, 0, 1, 1), 36), (4, 2, 0, 16), (3, 5, 2, 12)]


def stem(channels, kernel, pads, width, seed=0):
    net = Net(seed)
    return net.model(net.conv(net.silu(net.conv(net.input(1, channels, 16, width), 8, kernel, 2, pads)), 16, 3))


def pyramid(upsampled_first):
    net = Net()
    skip = net.Relu(net.conv(net.input(1, 3, 12, 8), 16, 3))
    parts = [net.resize(net.Relu(net.conv(skip, 32, 3, 2)), 2), skip]
    return net.model(net.Relu(net.conv(net.Concat(*parts[:: 1 if upsampled_first else -1], axis=1), 8)))


@pytest.mark.parametrize("form", STEMS)
def test_a_folded_stem_is_exact_and_stays_on_the_npu(form):
    model = plan(stem(*form)).model
    result = plan(model, plan=Plan(rewrites=["fold-stem"])).assert_exact_and_supported()
    assert (result.changed_by, result.ops.count("Reshape")) == (["fold-stem"], 2)


@pytest.mark.parametrize("form", STEMS[:2])
def test_a_folded_stem_keeps_the_input_and_the_int8_result(form, tmp_path):
    apart = []  # Each build rounds in its own way, so this varies threefold from one net to the next.
    for model in (stem(*form, seed) for seed in range(4)):
        plain, folded = (build(model, tmp_path / str(len(r)), plan=Plan(rewrites=r)) for r in ([], ["fold-stem"]))
        assert folded.manifest["stages"][0]["inputs"] == plain.manifest["stages"][0]["inputs"]
        assert folded.error() < 1.05 * plain.error()
        apart.append(folded.error(plain.onnx()))
    assert np.mean(apart) < 0.03


@pytest.mark.parametrize("upsampled_first", [True, False])
def test_mixing_before_upsampling_is_exact(upsampled_first):
    assert "Concat" not in apply(pyramid(upsampled_first), MixBeforeUpsampling()).assert_exact().ops


@pytest.mark.parametrize(
    ("side", "options", "folds"),
    [(160, {}, True), (8, {}, False), (160, {"plan": Plan()}, False), (160, {"skip": ["fold-stem"]}, False)],
)
def test_a_build_with_no_plan_folds_the_stem_where_that_is_faster(side, options, folds, tmp_path):
    net = Net()
    model = net.model(net.conv(net.Relu(net.conv(net.input(1, 3, side, side), 16, 3, 2)), 16))
    built = build(model, tmp_path, **options)
    assert ("Reshape" in {node.op for node in built.report.nodes}, built.cpu_ops) == (folds, [])
    assert built.error() < 0.04
    assert "Reshape" not in plan(model, **options).ops


@pytest.mark.ethos_n
@pytest.mark.parametrize("model", [stem(*STEMS[0]), stem(*STEMS[1]), pyramid(True)], ids=["3x3", "7x7", "pyramid"])
def test_speedups_compile(model, tvmc, tmp_path):
    choices = Plan(rewrites=["fold-stem", "mix-before-upsampling"])
    report = build(model, tmp_path, plan=choices, resize="keep", tvmc=tvmc).report
    assert any(step.rewritten for step in report.passes if step.name in choices.rewrites)
    assert [step.status for step in report.compiles] == ["compiled"]


def test_equalizing_is_exact_and_helps_int8(tmp_path):
    net = Net()
    sizes = np.geomspace(1, 0.01, 16, dtype=np.float32)[:, None, None, None]
    x = net.Relu(net.Conv(net.input(1, 3, 12, 12), net.random(16, 3, 3, 3) * sizes))
    x = net.MaxPool(net.Add(x, net.LeakyRelu(x, alpha=0.1)), kernel_shape=[2, 2], strides=[2, 2])
    model = net.model(net.Conv(x, net.random(16, 1, 3, 3) / sizes, group=16))
    assert apply(model, EqualizeChannels(), samples=4).assert_exact().changed_by == ["equalize-channels"]
    assert build(model, tmp_path / "a").error() < 0.3 * build(model, tmp_path / "b", skip="equalize-channels").error()


def test_equalizing_lifts_the_faint_part_of_a_concat(tmp_path):
    net = Net()
    image = net.input(1, 3, 12, 12)
    parts = [net.Relu(net.Conv(image, net.random(16, 3, 1, 1, scale=size))) for size in (100, 1)]
    weights = np.concatenate([net.random(4, 16, 1, 1, scale=size) for size in (0.01, 1)], axis=1)
    model = net.model(net.Conv(net.Concat(*parts, axis=1), weights))
    apply(model, EqualizeChannels(), samples=4).assert_exact()
    assert build(model, tmp_path / "a").error() < 0.2 * build(model, tmp_path / "b", skip="equalize-channels").error()


def test_each_finer_mode_fits_better():
    model = stem(*STEMS[0])
    errors = [plan(model, samples=12, silu=mode).error() for mode in ("clip", "fit", "fine")]
    assert errors[0] > errors[1] > errors[2]


def residual_block(sum_is_read_again=False):
    net = Net()
    first, second = net.split(net.Relu(net.conv(net.input(1, 3, 8, 8), 32, 3)), [16, 16])
    total = net.Add(net.Relu(net.conv(second, 16, 3)), second)
    mixed = net.conv(net.Concat(first, second, total, axis=1), 8, 3)
    return net.model(mixed, *[net.conv(total, 4)] * sum_is_read_again)


@pytest.mark.parametrize("sum_is_read_again", [False, True])
def test_a_residual_add_folds_unless_another_layer_needs_it(sum_is_read_again):
    assert ("Add" in apply(residual_block(sum_is_read_again), FoldResidual()).assert_exact().ops) == sum_is_read_again


def two_classes(end, side=128):
    net = Net()
    logits = net.conv(net.Relu(net.conv(net.input(1, 3, side, side), 8, 3)), 2, 3)
    return net.model(*end(net, logits))


@pytest.mark.parametrize(
    ("end", "side", "channels"),
    [
        (lambda net, x: [net.Softmax(x, axis=1)], 128, 1),
        (lambda net, x: [net.LogSoftmax(net.Transpose(net.resize(x, 2, "linear"), perm=[0, 2, 3, 1]))], 128, 1),
        (lambda net, x: [net.ArgMax(x, axis=1)], 128, 1),
        (lambda net, x: [net.Softmax(x, axis=1)], 64, 2),
        (lambda net, x: [net.Softmax(x)], 128, 2),
        (lambda net, x: [net.Softmax(x, axis=1), x], 128, 2),
        (lambda net, x: [net.Softmax(net.Relu(x), axis=1)], 128, 2),
        (lambda net, x: [net.conv(net.Softmax(x, axis=1), 3)], 128, 2),
    ],
)
def test_two_classes_become_their_difference_where_nothing_else_needs_them(end, side, channels):
    model = two_classes(end, side)
    result, (feeds,) = graphfix.run(model, "two-class-difference"), random_feeds(model)
    weights = {each.name: each.dims for each in result.graph.initializer}
    assert [weights[node.input[1]][0] for node in result.graph.node if node.op_type == "Conv"][1] == channels
    for before, after in zip(*(run_onnx(each, feeds).values() for each in (model, result)), strict=True):
        np.testing.assert_allclose(after, before, atol=1e-5)
