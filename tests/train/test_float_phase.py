"""Recoveries that train in float first, and prune on the way."""

import json
from unittest import mock

import numpy as np
import onnx
import pytest
from support.attention_forms import matching
from support.builds import build
from support.graphs import Net, random_feeds, run_onnx
from support.random_nets import random_net
from support.training import smooth_samples

import graphfix
from graphfix.config.toolchain import PRODUCT, ToolchainProfile
from graphfix.errors import GraphfixError
from graphfix.ir.convert import to_onnx
from graphfix.passes.activations import fitter

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

from graphfix.driver import recovery  # noqa: E402
from graphfix.train.checkpoint import Checkpoint  # noqa: E402
from graphfix.train.recovery import distil  # noqa: E402

STEPS = 64


def wide_net():
    net = Net()
    x = net.Relu(net.conv(net.Relu(net.conv(net.input(1, 3, 16, 16), 16, 3, 2)), 32, 3))
    x = net.Relu(net.Add(x, net.conv(net.Relu(net.conv(net.Relu(net.conv(x, 64)), 64, 3, group=64)), 32)))
    return net.model(net.conv(net.Concat(x, net.silu(net.conv(x, 48, 3)), axis=1), 4))


def attentive_net(stride=2):
    net = Net()
    x = net.Relu(net.conv(net.Relu(net.conv(net.input(1, 3, 16, 16), 16, 3)), 16, 3, stride))
    return net.model(net.conv(net.silu(net.conv(net.Add(x, net.attention(x)), 16, 3)), 4))


@pytest.fixture(scope="module", autouse=True)
def short_runs_have_a_float_phase():
    with mock.patch.object(recovery, "_FEWEST_STEPS", 8):
        yield


def recover(folder, model=None, **options):
    model = model or wide_net()
    return build(model, folder, smooth_samples(model, 48), **{"recover": STEPS, **options})


def share_left(built):
    return built.report.size.parameters / built.report.size.source_parameters


@pytest.fixture(scope="module")
def pruned(tmp_path_factory):
    return recover(tmp_path_factory.mktemp("pruned"), prune=0.5, align=4)


def test_gradual_pruning_reaches_the_ratio_and_keeps_more(tmp_path):
    options = {"prune": 0.6, "align": 4, "target": "jetson-tx2"}  # It pads no channels.
    plain, gradual = (recover(tmp_path / str(steps), recover=steps, **options) for steps in (None, STEPS))
    assert gradual.report.recovery.in_float.kept_step
    assert 0.35 < share_left(gradual) <= 0.41
    assert gradual.error() < 0.8 * plain.error()


def widths_left(folder, width):
    """Of the last hidden layer in each of two equal branches, one of which barely reaches the output."""
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 16, 16), 16, 3, 2))
    strong, faint = (net.conv(net.Relu(net.conv(net.Relu(net.conv(x, width, 3)), width, 3)), 4, 3) for _ in range(2))
    model = net.model(net.Add(strong, net.Mul(faint, np.float32(0.01))))
    with (
        mock.patch("graphfix.train.objective.candidates", return_value={}),  # Features count both branches alike.
        mock.patch("graphfix.train.pruning._ROOM_ABOVE_FLOORS", 1),  # So that floors apply, however high.
    ):
        built = recover(folder, model, prune=0.3, align=4, target="jetson-tx2")
    weights = [each.dims for each in onnx.load(built.folder / "model.onnx").graph.initializer if len(each.dims) == 4]
    widths = [inputs for outputs, inputs, *_ in weights if outputs == 4]
    assert share_left(built) <= 0.71
    assert len(widths) == 2
    return widths


def test_no_narrow_layer_loses_more_than_the_ratio_while_others_have_channels_to_give(tmp_path):
    assert min(widths_left(tmp_path, 64)) >= 0.7 * 64


def test_a_wide_layer_may_lose_more_than_the_ratio(tmp_path):
    assert 64 <= min(widths_left(tmp_path, 128)) < 0.7 * 128


def test_the_report_has_both_phases(pruned):
    record = json.loads((pruned.folder / "report.json").read_bytes())["recovery"]
    assert 0 < record["in_float"]["steps"] == record["history"][0]["step"] < record["steps"] == STEPS
    assert "in float left" in (pruned.folder / "report.html").read_text("utf-8")
    assert next(step for step in pruned.report.passes if step.name == "prune-channels").rewritten


@pytest.mark.parametrize("model", [wide_net, *(lambda seed=seed: random_net(seed) for seed in (0, 1, 11, 18, 19, 22))])
def test_taking_the_masked_channels_out_changes_nothing(tmp_path, model):
    model, real, compared = model(), recovery.rewrite_further, []
    (feeds,) = random_feeds(model, seed=9)

    def comparing(rewritten, rest, target, *more):
        before = run_onnx(to_onnx(rewritten.network), feeds)
        after = real(rewritten, rest[:1], target, *more)
        assert after.outcomes[-1].rewritten
        compared.append((before, run_onnx(to_onnx(after.network), feeds)))
        raise KeyboardInterrupt

    with mock.patch.object(recovery, "rewrite_further", comparing), pytest.raises(KeyboardInterrupt):
        build(model, tmp_path, recover=12, prune=0.1, align=1)
    ((before, after),) = compared
    for name, wanted in before.items():
        np.testing.assert_allclose(after[name], wanted, atol=1e-4 * np.abs(wanted).max())


def stopped_and_resumed(folder, saves, model=None, **options):
    save, saved = Checkpoint.save, []

    def stopping(checkpoint):
        save(checkpoint)
        saved.append(checkpoint.state.step)
        if len(saved) == saves:
            raise KeyboardInterrupt

    with mock.patch.object(Checkpoint, "save", stopping), pytest.raises(KeyboardInterrupt):
        recover(folder, model, **options)
    resumed = recover(folder, model, **options)
    assert resumed.report.recovery.resumed_at_step >= saved[-1] > 0
    return resumed


@pytest.mark.parametrize("saves", [2, 6, 10], ids=["while pruning", "in float", "in int8"])
def test_a_stopped_run_resumes_and_ends_as_if_it_had_not_been(tmp_path, pruned, saves):
    resumed = stopped_and_resumed(tmp_path, saves, prune=0.5, align=4)
    assert resumed.tflites() == pruned.tflites()
    assert resumed.report.passes == pruned.report.passes


def test_a_run_resumed_in_int8_still_imitates_its_float_network(tmp_path):
    whole, resumed = recover(tmp_path / "a", attentive_net()), stopped_and_resumed(tmp_path / "b", 10, attentive_net())
    record = resumed.report.recovery
    assert record.in_float.steps < record.resumed_at_step < record.steps
    assert [check.error for check in record.history] == [check.error for check in whole.report.recovery.history]
    assert resumed.tflites() == whole.tflites()


@pytest.mark.parametrize(("options", "is_source"), [({}, False), ({"prune": 0.2, "align": 4}, True)])
def test_only_a_compressed_build_imitates_the_source_in_both_phases(tmp_path, options, is_source):
    with mock.patch("graphfix.train.recovery.distil", wraps=distil) as spy:
        recover(tmp_path, attentive_net(), recover=16, **options)
    has_attention = [any(node.op == "Softmax" for node in call.args[0].teacher.nodes) for call in spy.call_args_list]
    assert has_attention == [True, is_source]


def with_two_modes():
    """A net with attention, and a plan that gives one of its activations a clip and the other pieces."""
    net = Net()
    x = net.Relu(net.conv(net.silu(net.conv(net.input(1, 3, 16, 16), 16, 3)), 16, 3, 2))
    model = net.model(net.conv(net.silu(net.conv(net.Add(x, net.attention(x)), 16, 3)), 4))
    first, *_, last = (node for node in model.graph.node if node.op_type == "Mul")
    first.name, last.name = "first", "last"
    return model, graphfix.Plan(activations={"first": "clip", "last": "pieces-4"})


def test_pieces_come_after_the_float_phase_and_other_modes_before(tmp_path):
    model, plan = with_two_modes()
    with mock.patch("graphfix.train.recovery.distil", wraps=distil) as spy:
        trained = recover(tmp_path / "trained", model, recover=16, plan=plan)
    gates = [
        [node for stage in call.args[0].stages for node in stage.network.nodes if node.op == "Sigmoid"]
        for call in spy.call_args_list
    ]
    assert list(map(len, gates)) == [1, 0]
    fits = [step for step in trained.report.passes if step.name == "silu-to-leaky-relu"]
    assert [(step.rewritten, step.declined) for step in fits] == [(["first"], {}), (["last"], {})]
    assert trained.report.size == recover(tmp_path / "plain", model, recover=None, plan=plan).report.size


def test_a_run_resumed_in_float_keeps_the_modes_that_it_chose(tmp_path):
    model, plan = with_two_modes()
    whole, resumed = recover(tmp_path / "a", model, plan=plan), stopped_and_resumed(tmp_path / "b", 3, model, plan=plan)
    assert resumed.report.recovery.resumed_at_step < resumed.report.recovery.in_float.steps
    assert resumed.report.passes == whole.report.passes
    assert resumed.tflites() == whole.tflites()


def test_cycles_count_for_less_with_a_float_phase(tmp_path):
    def thrift(steps):
        with mock.patch.object(fitter, "worth_their_cycles", wraps=fitter.worth_their_cycles) as spy:
            recover(tmp_path / str(steps), attentive_net(), recover=steps)
        return spy.call_args.args[2]

    assert thrift(16) < thrift(4) == thrift(None)


def test_a_ratio_out_of_reach_is_refused_before_any_training(tmp_path):
    with mock.patch("graphfix.train.recovery.distil") as spy, pytest.raises(GraphfixError, match="at most"):
        recover(tmp_path, prune=0.98)
    spy.assert_not_called()


@pytest.mark.parametrize(
    "options",
    [
        {"prune": 0.3, "weight_bits": 4},
        {"prune": 0.3, "prune_by": "l1"},
        {"prune": 0.3, "target": "ethos-u85"},
    ],
)
def test_it_helps_other_compressed_builds(tmp_path, options):
    plain, trained = (recover(tmp_path / str(steps), recover=steps, **options) for steps in (None, STEPS))
    assert trained.report.recovery.in_float.kept_step
    assert trained.error() < 0.8 * plain.error()


@pytest.mark.parametrize(
    ("model", "options"), [(attentive_net, {}), (wide_net, {"separable": True, "target": "jetson-tx2"})]
)
def test_replaced_layers_train_in_float(tmp_path, model, options):
    plain, trained = (recover(tmp_path / str(steps), model(), recover=steps, **options) for steps in (None, STEPS))
    assert trained.report.recovery.in_float.kept_step
    assert trained.stages == plain.stages
    assert trained.error() < plain.error()


def test_with_no_coarse_change_there_is_no_float_phase(tmp_path):
    assert recover(tmp_path, attentive_net(), recover=8, attention="cpu").report.recovery.in_float is None


def test_a_narrowed_detector_is_pruned_gradually(tmp_path, models):
    def pruned_demo(steps):
        options = graphfix.Options(prune=0.3, classes=["0"], recover=steps, calib_count=16)
        return graphfix.compile(models / "shapes_detector.onnx", tmp_path / "b", options, calib=models / "shapes/calib")

    plain, trained = pruned_demo(None), pruned_demo(24)
    assert trained.recovery.in_float.kept_step
    assert trained.size.parameters == pytest.approx(plain.size.parameters, rel=0.05)
    assert min(trained.agreement.values()) > min(plain.agreement.values())


@pytest.mark.parametrize(
    "options", [{}, {"prune": 0.3, "align": 4}, {"weight_bits": 4}, {"target": "ethos-u85"}], ids=str
)
def test_attention_with_a_mean_trains_and_stays_in_one_stage(options, tmp_path):
    built = recover(tmp_path, attentive_net(stride=1), recover=32, **options)
    assert built.report.recovery.in_float.kept_step
    assert [stage.device for stage in built.report.stages] == ["npu"]
    assert built.error() < 0.3


@pytest.mark.parametrize(
    "options",
    [{}, {"toolchain": ToolchainProfile("sdk", "25.03", "25.03", (PRODUCT,))}, {"prune": 0.2, "align": 4}],
    ids=["sigmoids", "products", "pruned"],
)
def test_linear_attention_trains_further(options, tmp_path, monkeypatch):
    monkeypatch.setattr("graphfix.passes.approximate.attention.training._STEPS", 40)
    net = Net()
    model = net.model(net.conv(matching(net, net.conv(net.input(1, 3, 16, 16), 16), sharpness=1.0), 8))
    plain, trained = (
        build(model, tmp_path / str(steps), smooth_samples(model, 60), attention="linear-4", recover=steps, **options)
        for steps in (None, 150)
    )
    assert trained.report.recovery.in_float.kept_step
    assert [stage.device for stage in trained.report.stages] == ["npu"]
    assert any(each.code == "LOGISTIC" for each in trained.graphs()[0].operators)
    assert trained.error() < 0.95 * plain.error()
