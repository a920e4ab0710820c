"""`make_safe` keeps a stage's results, and leaves none of the forms that Arm's compilers get wrong."""

from unittest import mock

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support.builds import build
from support.graphs import Net
from support.moving_nets import moving_net

from graphfix.backends.ethos_n.miscompiles import find_miscompiles
from graphfix.backends.ethos_n.safe_forms import make_safe, with_unread_parts_as_outputs


def plain_and_safe(model, folder, **options):
    with mock.patch(
        "graphfix.backends.ethos_n.safe_forms.make_safe", lambda graph, _: with_unread_parts_as_outputs(graph)
    ):
        (plain,) = build(model, folder, **options).graphs()
    return plain, make_safe(plain)


def run_exactly(graph, inputs):
    """LiteRT's default QUANTIZE keeps only 8 bits of its multiplier."""
    litert = Interpreter(model_content=graph.to_bytes(), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    for detail, values in zip(litert.get_input_details(), inputs, strict=True):
        litert.set_tensor(detail["index"], values)
    litert.invoke()
    return [litert.get_tensor(detail["index"]) for detail in litert.get_output_details()]


def steps_apart(plain, safe):
    inputs = [np.random.default_rng(0).integers(-128, 128, tensor.shape, np.int8) for tensor in plain.inputs]
    before, after = (run_exactly(graph, inputs) for graph in (plain, safe))
    return np.concatenate([np.abs(a.astype(int) - b).ravel() for a, b in zip(before, after, strict=True)])


@pytest.mark.parametrize("seed", range(16))
def test_results_stay_and_no_form_is_left(seed, tmp_path):
    plain, safe = plain_and_safe(moving_net(seed), tmp_path, symmetric=seed % 4 == 0, ranges="minmax")
    assert find_miscompiles(safe) == {}
    gaps = steps_apart(plain, safe)
    assert gaps.max() <= 2  # A tie may round the other way, and later layers carry that on.
    assert gaps.mean() < 0.1


def bottleneck(before, part, width=16, also_read=False):
    net = Net()
    y = before(net, net.conv(net.input(1, 16, 8, width), 2 * part, 3))
    a, b = net.split(y, [part, part])
    joined = net.conv(net.Concat(a, b, net.Add(b, net.conv(b, part, 3)), axis=1), 16)
    return net.model(joined, *([net.conv(y, 16)] if also_read else []))


def leaky(net, x):
    return net.LeakyRelu(x, alpha=0.1)


def forked(net, x):
    channels = net.shape(x)[1]
    return net.Add(net.Tanh(net.conv(x, channels, 3, group=channels)), leaky(net, x))


def embedded(net, x):
    return net.Add(leaky(net, x), net.random(*net.shape(x)))


@pytest.mark.parametrize(
    ("model", "copies"),
    [
        (bottleneck(leaky, 16), 0),
        (bottleneck(forked, 32, width=12), 0),
        (bottleneck(embedded, 16), 0),
        (bottleneck(leaky, 16, width=12), 1),
        (bottleneck(leaky, 16, also_read=True), 1),
    ],
)
def test_a_shared_part_is_rotated_to_the_front_or_else_copied(model, copies, tmp_path):
    plain, safe = plain_and_safe(model, tmp_path)
    assert find_miscompiles(plain)
    assert find_miscompiles(safe) == {}
    assert len(safe.operators) - len(plain.operators) == copies
    assert steps_apart(plain, safe).max() == 0


def test_the_report_measures_rotated_layers(tmp_path):
    layers = build(bottleneck(leaky, 16), tmp_path).report.layers
    assert "LeakyRelu" in [layer.op for layer in layers]
    assert max(layer.error for layer in layers) < 0.06
