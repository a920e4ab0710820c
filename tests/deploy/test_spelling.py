"""Operators that TVM lacks: spelt out, they give what onnxruntime gives."""

import numpy as np
import onnx
import pytest
from support.awkward_forms import AWKWARD, assert_deploys
from support.builds import build
from support.exported_forms import around
from support.graphs import Net, random_feeds, run_onnx
from support.node_cases import Bench, Case, node_cases
from support.random_nets import options_for, random_net

import graphfix
from graphfix.backends.cpu import spelling
from graphfix.backends.cpu.operators import what_is_lacking
from graphfix.backends.ports import StageEntry, tensor_entries
from graphfix.deploy.host_graph import HostGraph
from graphfix.driver.draft import WARNING
from graphfix.ir.convert import from_onnx, to_onnx
from graphfix.ir.normalize import normalize

SPELT = {*spelling.FOR_FIXED_SHAPES, *spelling.FOR_ANY_SHAPES, "CenterCropPad", "LayerNormalization", "Scan", "If"}


def assert_spelt_out(model, *samples):
    network = from_onnx(normalize(model))
    inputs, outputs = tensor_entries(network.inputs), tensor_entries(network.outputs)
    host = HostGraph(inputs, [StageEntry("head", "cpu", "head.onnx", inputs, outputs)], outputs, {"head": network})
    spelt = host.network(host.outputs)
    assert [node.op for node in spelt.nodes if what_is_lacking(node)] == []
    for feeds in samples or random_feeds(model, 2):
        found = run_onnx(to_onnx(spelt), {t.name: feeds[e.name] for t, e in zip(host.inputs, inputs, strict=True)})
        for tensor, wanted in zip(host.outputs, run_onnx(model, feeds).values(), strict=True):
            floor = 1e-4 * np.abs(1.0 * wanted[np.isfinite(wanted)]).max(initial=1)
            assert found[tensor.name].dtype == wanted.dtype
            np.testing.assert_allclose(1.0 * found[tensor.name], 1.0 * wanted, 1e-4, floor, strict=True)


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')


def test_onnxs_own_tests():
    cases = [case for case in node_cases(SPELT) if not case.refusal]
    assert {case.op for case in cases} >= SPELT - {"CastLike"}
    for case in cases:
        assert_spelt_out(case.model, case.feeds)


@pytest.mark.parametrize("seed", range(24))
def test_recurrent_layers(seed):
    net = Net(seed)
    (op, gates, functions), sides = [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)][seed % 3], 1 + seed // 3 % 2
    attributes = {
        "hidden_size": 4,
        "direction": "bidirectional" if sides > 1 else ("forward", "reverse")[seed // 6 % 2],
    }
    choices = {"clip": 0.8, "activations": ["Sigmoid", "Softsign", "Relu"][-functions:] * sides}
    choices |= {"GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}.get(op, {})
    attributes |= {name: value for name, value in choices.items() if net.rng.random() < 0.4}
    optional = [net.random(sides, 8 * gates), np.array([5, 2, 3], np.int32), net.random(sides, 3, 4)]
    optional += [net.random(sides, 3, 4), net.random(sides, 12)] * (op == "LSTM")
    given = [each if net.rng.random() < 0.6 else "" for each in optional]
    weights = net.random(sides, 4 * gates, 6, scale=0.5), net.random(sides, 4 * gates, 4, scale=0.5)
    results = net.node(op, net.input(5, 3, 6), *weights, *given, outputs=2 + (op == "LSTM"), **attributes)
    assert_spelt_out(net.model(*results))


@pytest.mark.parametrize("seed", range(12))
def test_a_pool_gives_the_index_of_the_first_of_equals(seed):
    net = Net(seed)
    kernel, stride, dilation = net.rng.integers([2, 1, 1], [4, 3, 3], (2, 3)).T.tolist()
    window = {"kernel_shape": kernel, "strides": stride, "dilations": dilation, "pads": [seed % 2, 1, 0, seed % 2]}
    assert_spelt_out(net.model(*net.MaxPool(net.Round(net.input(2, 3, 9, 8)), outputs=2, **window)))


BODIES = {
    "branches": """g (float[3] x) => (float[3] y) {
        sum = ReduceSum(x)
        zero = Constant <value_float = 0.0> ()
        is_low = Less(sum, zero)
        y = If <then_branch = a () => (float[3] p) { p = Neg(x) },
            else_branch = b () => (float[3] q) { q = Celu(x) }> (is_low)
    }""",
    "counted": """g (float[3] x) => (float[3] y, float[4, 3] rows) {
        count = Constant <value_int = 4> ()
        y, rows = Loop <body = b (int64 i, bool go, float[3] a) => (bool on, float[3] next, float[3] row) {
            on = Identity(go)
            step = Cast <to = 1> (i)
            row = Mul(a, x)
            next = Add(row, step)
        }> (count, "", x)
    }""",
    "ended early": """g (float[1] x) => (float[1] y) {
        count = Constant <value_int = 6> ()
        start = Constant <value = bool {1}> ()
        y = Loop <body = b (int64 i, bool go, float[1] a) => (bool on, float[1] next) {
            next = Add(a, a)
            limit = Constant <value_float = 2.0> ()
            top = ReduceMax <keepdims = 0> (next)
            on = Less(top, limit)
        }> (count, start, x)
    }""",
    "sequences": """g (float[5, 2] x) => (float[2] first, float[2, 5] y) {
        rows = SplitToSequence <keepdims = 0> (x)
        one = Constant <value_int = 1> ()
        first = SequenceAt(rows, one)
        fewer = SequenceErase(rows, one)
        more = SequenceInsert(fewer, first)
        y = ConcatFromSequence <axis = 1, new_axis = 1> (more)
    }""",
}


@pytest.mark.parametrize("name", BODIES)
def test_branches_loops_and_sequences(name):
    model = parsed(BODIES[name])
    assert_spelt_out(model, *random_feeds(model, 8))


def test_the_runtimes_and_tvms_parts_agree_in_c(runtime, tmp_path):
    cases = [
        case for case in node_cases({"ScatterND", "ScatterElements", "Compress", "DeformConv"}) if not case.refusal
    ]
    net = Net()
    rows = net.Compress(table := net.input(9, 4), net.Greater(net.Gather(table, 0, axis=1), 0.0), axis=0)
    results = [net.node(op, rows) for op in ("Softmax", "Tanh", "Sin", "Cos", "Atan", "Erf", "Sign", "Reciprocal")]
    results += [net.Log(net.Abs(rows)), net.ReduceMean(rows, axes=[1]), net.MatMul(rows, net.random(2, 4, 3))]
    model = net.model(*results, net.Xor(net.Less(rows, 0.5), net.Less(rows, -0.5)))
    cases += [Case.of("varying", "Compress", model, random_feeds(model)[0])]
    assert len(cases) > 20
    assert Bench(runtime, tmp_path).failures(cases) == {}


def test_a_text_reader_and_an_unpooling_decoder(runtime, tmp_path):
    def both(net, x, *sizes):
        return AWKWARD["recurrent_rows"](net, AWKWARD["pool_and_unpool"](net, x, *sizes), *sizes)

    assert_deploys(around(both, size=(7, 9)), runtime, tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_random_networks(seed, runtime, tmp_path):
    assert_deploys(random_net(seed, True, True), runtime, tmp_path, **options_for(seed))


def test_the_layers_after_an_unpooling_to_a_given_size_are_on_the_npu(tmp_path):
    built = build(around(AWKWARD["pool_and_unpool"], size=(63, 65)), tmp_path)
    assert built.stages[-1].startswith("npu")


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda net, x: net.Det(x), "no Det of more than 5 rows"),
        (lambda net, x: net.Unique(x), "no Unique"),
        (lambda net, x: net.MaxPool(x, kernel_shape=[3, 3], dilations=[2, 2], auto_pad="SAME_UPPER"), "dilations"),
        (lambda net, x: net.RNN(net.Reshape(x, [-1, 1, 1]), *net.random(2, 1, 1, 1), hidden_size=1), "576 steps"),
    ],
)
def test_lint_and_run_name_what_deploy_would_refuse(step, words, tmp_path):
    net, said = Net(), []
    model = net.model(step(net, net.conv(net.input(1, 3, 6, 6), 16)))
    (finding,) = graphfix.lint(model, select="GF205")
    assert (finding.severity, finding.node, words in finding.message) == ("warning", net.nodes[-1].name, True)
    report = graphfix.compile(model, tmp_path, graphfix.Options(calib_count=4), progress=lambda x, _: said.append(x))
    (early,) = [text for text in said[: said.index("rewriting")] if text.startswith(WARNING)]
    assert words in early and early.removeprefix(WARNING) in report.warnings
