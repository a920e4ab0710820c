import numpy as np
import pytest
from support.graphs import Net
from support.rewriting import apply, plan

import graphfix
from graphfix.config.plan import Plan
from graphfix.evaluate.agreement import agreement
from graphfix.ir.runtime import Session
from graphfix.passes import AttentionToConv, FoldAffine, StaticGates

CHANNELS, HEIGHT, WIDTH, HEADS = 32, 12, 14, 2
TOKENS, MAP = HEIGHT * WIDTH, [1, CHANNELS, HEIGHT, WIDTH]


def linear(net, x, units):
    return net.Add(net.MatMul(x, net.random(CHANNELS, units, scale=CHANNELS**-0.5)), net.random(units, scale=0.1))


def tokens_of(net, x):
    return net.Transpose(net.Reshape(x, [1, CHANNELS, TOKENS]), perm=[0, 2, 1])


def map_of(net, tokens):
    return net.Reshape(net.Transpose(tokens, perm=[0, 2, 1]), MAP)


def projected_back(net, heads):
    merged = net.Reshape(net.Transpose(heads, perm=[0, 2, 1, 3]), [1, TOKENS, CHANNELS])
    return map_of(net, linear(net, merged, CHANNELS))


def separate_heads(net, x):
    tokens = tokens_of(net, x)
    parts = (net.Reshape(linear(net, tokens, CHANNELS), [1, TOKENS, HEADS, -1]) for _ in range(3))
    return [net.Transpose(part, perm=[0, 2, 1, 3]) for part in parts]


def three_linears(net, x):
    q, k, v = separate_heads(net, x)
    scores = net.MatMul(net.Mul(q, 0.5), net.Mul(net.Transpose(k, perm=[0, 1, 3, 2]), 0.5))
    return projected_back(net, net.MatMul(net.Softmax(scores, axis=-1), v))


def one_linear_with_position_bias(net, x):
    qkv = net.Reshape(linear(net, tokens_of(net, x), 3 * CHANNELS), [1, TOKENS, 3, HEADS, -1])
    qkv = net.Transpose(qkv, perm=[2, 0, 3, 1, 4])
    q, k, v = (net.Gather(qkv, index, axis=0) for index in range(3))
    scores = net.Div(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), 4.0)
    weights = net.Softmax(net.Add(scores, net.random(HEADS, TOKENS, TOKENS, scale=0.1)), axis=3)
    return projected_back(net, net.MatMul(net.Dropout(weights), v))


def fused_operator(net, x):
    return projected_back(net, net.Attention(*separate_heads(net, x)))


def einsum(net, x):
    q, k, v = (net.Reshape(net.conv(x, CHANNELS), [1, HEADS, -1, TOKENS]) for _ in range(3))
    weights = net.Softmax(net.Mul(net.Einsum(q, k, equation="bhdi,bhdj->bhij"), 0.25), axis=-1)
    return net.Reshape(net.Einsum(weights, v, equation="bhij,bhdj->bhdi"), MAP)


def non_local(net, x):
    q, k, v = (net.Reshape(net.conv(x, count), [1, count, TOKENS]) for count in (4, 4, CHANNELS))
    weights = net.Softmax(net.MatMul(net.Transpose(q, perm=[0, 2, 1]), k), axis=-1)
    return net.Reshape(net.MatMul(v, net.Transpose(weights, perm=[0, 2, 1])), MAP)


def stable_softmax(net, x):
    q, k, v = (net.Reshape(net.conv(x, count), [1, count, TOKENS]) for count in (4, 4, CHANNELS))
    scores = net.MatMul(net.Transpose(q, perm=[0, 2, 1]), k)
    powers = net.Exp(net.Sub(scores, net.ReduceMax(scores, [-1])))
    weights = net.Div(powers, net.ReduceSum(powers, [-1]))
    return net.Reshape(net.MatMul(v, net.Transpose(weights, perm=[0, 2, 1])), MAP)


def c2psa(net, x):
    return net.attention(x)


SPELLINGS = [c2psa, three_linears, one_linear_with_position_bias, fused_operator, einsum, non_local, stable_softmax]


def with_attention(spelling):
    net = Net(opset=23)
    x = net.conv(net.input(1, 8, HEIGHT, WIDTH), CHANNELS, 3)
    return net.model(net.conv(net.Add(x, spelling(net, x)), CHANNELS, 3))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("recover", [None, "1m"])
def test_attention_becomes_convolutions_fitted_to_it(spelling, recover):
    model = with_attention(spelling)
    fitted = plan(model, samples=16, recover=recover)
    assert (fitted.refused, fitted.devices) == ([], ["npu"])
    assert fitted.error() < min(0.3, 0.7 * plan(model).error())


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_attention_on_the_cpu_is_exact_between_two_npu_stages(spelling):
    assert plan(with_attention(spelling), attention="cpu").assert_exact().devices == ["npu", "cpu", "npu"]


def test_one_block_after_another_is_fitted():
    net = Net()
    x = net.conv(net.input(1, 8, HEIGHT, WIDTH), CHANNELS, 3)
    for spelling in (non_local, three_linears):
        x = net.conv(net.Add(x, spelling(net, x)), CHANNELS, 3)
    fitted = plan(net.model(x), samples=16)
    assert (fitted.refused, fitted.devices) == ([], ["npu"]) and fitted.error() < 0.4


def test_attention_fitted_to_two_samples_holds_on_objects_that_they_lack():
    net = Net()
    x = net.input(*MAP)
    v = net.Reshape(x, [1, CHANNELS, TOKENS])
    weights = net.Softmax(net.MatMul(net.Transpose(v, perm=[0, 2, 1]), v), axis=-1)
    model = net.model(net.Reshape(net.MatMul(v, net.Transpose(weights, perm=[0, 2, 1])), MAP))
    rng = np.random.default_rng(0)

    def image():  # Each varies in three directions of its own, as a picture of a few objects does.
        values = rng.normal(size=(CHANNELS, 3)) @ rng.normal(size=(3, TOKENS))
        return {x: (values / np.linalg.norm(values, axis=0) * 8).reshape(MAP).astype(np.float32)}

    fitted = graphfix.run(model, [AttentionToConv()], calib=[image(), image()])
    unseen = [image() for _ in range(4)]
    wanted, got = ([Session(each).run(feeds) for feeds in unseen] for each in (model, fitted))
    assert min(agreement(wanted, got).values()) > 0.9


@pytest.mark.parametrize("target", ["ethos-n78", "ethos-u85"])
@pytest.mark.parametrize("size", [(20, 20), (13, 13), (12, 20), (15, 34), (3, 5)])
def test_attention_that_reaches_across_the_whole_map_is_followed_on_the_npu(size, target):
    net, shape = Net(), [1, CHANNELS, *size]
    x = net.input(*shape)
    v = net.Reshape(net.conv(x, CHANNELS), [1, CHANNELS, -1])
    weights = net.Softmax(net.Mul(net.MatMul(net.Transpose(v, perm=[0, 2, 1]), v), 1e-4), axis=-1)
    model = net.model(net.conv(net.Reshape(net.MatMul(v, net.Transpose(weights, perm=[0, 2, 1])), shape), CHANNELS))
    rng = np.random.default_rng(0)

    def image():  # Its top row tells nothing of the rest, and moves the mean as much as all of that.
        values = rng.normal(size=(1, CHANNELS, 1, 1)) + np.zeros(shape)
        values[:, :, 0] += size[0] * rng.normal(size=(1, CHANNELS, 1)) / 2
        return {x: values.astype(np.float32)}

    fitted = graphfix.run(model, [AttentionToConv(with_mean=True)], calib=[image() for _ in range(200)])
    unseen = [image() for _ in range(4)]
    wanted, got = ([Session(each).run(feeds) for feeds in unseen] for each in (model, fitted))
    assert min(agreement(wanted, got).values()) > 0.95
    assert plan(model, samples=4, target=target, recover="1m").devices == ["npu"]


@pytest.mark.parametrize(
    ("options", "has_mean"), [({}, False), ({"recover": "1m"}, True), ({"recover": "1m", "plan": Plan()}, False)]
)
def test_only_a_recovery_with_no_plan_pays_for_the_mean(options, has_mean):
    assert ("lower-average-pool" in plan(with_attention(c2psa), samples=2, **options).changed_by) == has_mean


def test_softmax_of_a_classifier_is_not_attention():
    net = Net()
    scores = net.Softmax(net.MatMul(net.input(1, 8), net.random(8, 4)))
    assert apply(net.model(net.MatMul(scores, net.random(4, 1))), AttentionToConv()).changed_by == []


def test_attention_among_tokens_says_why_it_stays():
    net = Net()
    x = net.input(1, 6, 8)
    y = net.MatMul(net.Softmax(net.MatMul(x, net.Transpose(x, perm=[0, 2, 1]))), x)
    assert "feature maps" in apply(net.model(y), AttentionToConv()).assert_exact().declined


def gate_by_convs(net, x):
    return net.HardSigmoid(net.conv(net.Relu(net.conv(net.GlobalAveragePool(x), 8)), CHANNELS))


def gate_by_silu(net, x):
    return net.Sigmoid(net.conv(net.silu(net.conv(net.ReduceMean(x, axes=[2, 3]), 8)), CHANNELS))


def gate_by_linears(net, x):
    hidden = net.Relu(net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.random(CHANNELS, 8, scale=0.2)))
    gate = net.Reshape(net.Sigmoid(net.MatMul(hidden, net.random(8, CHANNELS))), [1, CHANNELS, 1, 1])
    return net.Expand(gate, MAP)


def squeeze_excite(gate):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 8, HEIGHT, WIDTH), CHANNELS, 3))
    return net.model(net.conv(net.Mul(gate(net, x), x), CHANNELS, 3))


@pytest.mark.parametrize("gate", [gate_by_convs, gate_by_linears])
def test_squeeze_excite_on_the_cpu_is_exact(gate):
    result = plan(squeeze_excite(gate), gates="cpu").assert_exact()
    assert result.devices == ["npu", "cpu", "npu"]
    assert "Mul" in result.refused


@pytest.mark.parametrize("gate", [gate_by_convs, gate_by_silu, gate_by_linears])
def test_static_gate_folds_away(gate):
    model = squeeze_excite(gate)
    assert apply(model, StaticGates(), FoldAffine(), samples=8).ops == ["Conv", "Relu", "Conv"]
    result = plan(model, samples=8, gates="static")
    assert result.ops == ["Conv", "Relu", "Conv"]
    assert 0 < result.error() < 0.05
