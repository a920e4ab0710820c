"""A pruned graph must equal the source with the same filters masked."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.graphs import Net, random_feeds, run_onnx
from support.rewriting import apply, plan

from graphfix import GraphfixError, base_target, passes
from graphfix.ir.convert import from_onnx, to_onnx
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import parameter_count
from graphfix.ir.normalize import normalize
from graphfix.ir.regions import skip_connections
from graphfix.passes.compress.prune.budget import share_out
from graphfix.passes.compress.prune.pruner import Pruner
from graphfix.passes.runner import run_passes
from graphfix.targets.common import to_feature_maps, to_plain_float
from models.builders import BUILDERS

BLOCKS = {
    "chain": lambda net, x: net.Relu(net.conv(x, 32, 3)),
    "residual": lambda net, x: net.Add(x, net.conv(net.Relu(net.conv(x, 24)), 32, 3)),
    "concat": lambda net, x: net.Concat(x, net.silu(net.conv(x, 16)), x, axis=1),
    "split": lambda net, x: net.Add(*net.split(x, [16, 16])),
    "depthwise": lambda net, x: net.Relu(net.batch_norm(net.conv(x, 32, 3, group=32))),
    "grouped": lambda net, x: net.Relu(net.conv(x, 48, 3, group=4)),
    "shuffle": lambda net, x: net.conv(net.shuffle(net.Relu(net.conv(x, 32, group=2))), 32, group=2),
    "deconv": lambda net, x: net.Relu(net.deconv(x, 32, 4, pads=1)),
    "squeeze-excite": lambda net, x: net.Mul(x, net.Sigmoid(net.conv(net.conv(net.GlobalAveragePool(x), 8), 32))),
    "pool-and-resize": lambda net, x: net.resize(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 2),
}


def around(block):
    net = Net()
    return net.model(net.conv(block(net, net.Relu(net.conv(net.input(1, 3, 8, 8), 32, 3))), 4))


def parameters(model):
    return sum(map(parameter_count, from_onnx(normalize(model)).nodes))


def masked(model, removed):
    """Multiplies each removed channel by zero wherever a convolution mixes it with others."""
    nodes = []
    for node in model.graph.node:
        if node.name in removed:
            mask = numpy_helper.from_array((~removed[node.name]).astype(np.float32)[:, None, None], f"{node.name}/mask")
            model.graph.initializer.append(mask)
            nodes.append(onnx.helper.make_node("Mul", [node.input[0], mask.name], [f"{node.name}/masked"]))
            node.input[0] = nodes[-1].output[0]
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def assert_pruned_equals_masked(model, ratio, multiple, shapes=None, criterion="l1"):
    network = from_onnx(normalize(model, shapes))
    list(run_passes(network, [*to_plain_float(), *to_feature_maps(), passes.TraceMovement()], base_target("ethos-n78")))
    before, size = to_onnx(network), sum(map(parameter_count, network.nodes))
    pruner = Pruner(network, random_feeds(before, 3 * (criterion == "data")), multiple, criterion, refit=False)
    counts = share_out(pruner, pruner.error_curves(), ratio, "parameters")
    mixing = [node for node in network.nodes if (conv := Convolution.of(node)) and not conv.is_depthwise]
    removed = {n.name: np.isin(pruner.classes[n.inputs[0].name], pruner.removed_classes(counts)) for n in mixing}
    pruner.remove(counts)
    network.tidy()
    assert sum(map(parameter_count, network.nodes)) <= (1.01 - ratio) * size
    feeds = random_feeds(before)[0]
    wanted, got = run_onnx(masked(before, removed), feeds), run_onnx(to_onnx(network), feeds)
    assert list(got) == list(wanted)
    for name, values in wanted.items():
        np.testing.assert_allclose(got[name], values, rtol=0, atol=2e-4 * np.abs(values).max())


@pytest.mark.parametrize("criterion", ["l1", "data"])
@pytest.mark.parametrize("block", BLOCKS)
def test_pruned_equals_masked(block, criterion):
    assert_pruned_equals_masked(around(BLOCKS[block]), 0.4, 2, criterion=criterion)


@pytest.mark.parametrize("name", BUILDERS)
def test_pruned_builder_equals_masked(name):
    assert_pruned_equals_masked(BUILDERS[name](64, 64), 0.3, 8)


@pytest.mark.zoo
def test_pruned_zoo_models_equal_masked(shared):
    shapes = {"yolo11n_dynamic": (1, 3, 640, 640), "ppocr_cls_mobilenetv3": (1, 3, 48, 192)}
    for path in sorted((shared / "zoo" / "models").glob("*.onnx")):
        assert_pruned_equals_masked(onnx.load(path), 0.2, 8, {"": shapes[path.stem]} if path.stem in shapes else None)


def test_l1_removes_the_smallest_filters():
    net = Net()
    weights = net.random(8, 3, 1, 1) * np.array([1, 0.01, 1, 0.01, 0.01, 1, 1, 0.01], np.float32)[:, None, None, None]
    model = net.model(net.conv(net.Relu(net.Conv(net.input(1, 3, 4, 4), weights)), 4))
    pruned = from_onnx(apply(model, passes.PruneChannels(0.3, 4, "l1")).model)
    np.testing.assert_array_equal(Convolution.of(pruned.nodes[0]).weights, weights[[0, 2, 5, 6]])


def test_refit_makes_up_for_channels_that_repeat_others():
    net = Net()
    model = net.model(
        net.conv(net.Relu(net.Conv(net.input(1, 16, 8, 8), np.tile(net.random(8, 16, 1, 1), (2, 1, 1, 1)))), 4)
    )
    plain, refitted = (apply(model, passes.PruneChannels(0.4, 8, refit=refit), samples=16) for refit in (False, True))
    assert plain.error() > 0.3
    assert refitted.error() < 0.05


@pytest.mark.parametrize(("target", "multiple"), [("ethos-n78", 16), ("ethos-u55", 8), ("jetson-tx2", 8)])
def test_what_is_left_is_aligned_for_the_target(target, multiple):
    result = plan(around(BLOCKS["chain"]), samples=4, prune=0.4, target=target)
    widths = [node.outputs[0].shape[1] for node in from_onnx(result.model).nodes if node.op == "Conv"]
    assert (widths[:-1] != [32, 32], [width % multiple for width in widths[:-1]]) == (True, [0, 0])


def test_replaced_activations_do_not_put_back_the_pruned_weights():
    net = Net()
    x = net.input(1, 16, 16, 16)
    for _ in range(3):
        x = net.silu(net.Add(net.conv(x, 64, 3), np.float32(-2)))  # Much of it is left of SiLU's dip.
    model = net.model(net.conv(x, 4))
    usual, hinged = (parameters(plan(model, samples=8, prune=0.4, **more).model) for more in ({}, {"silu": "fit"}))
    assert usual <= 0.62 * parameters(model) < hinged


def test_a_ratio_out_of_reach_says_what_is_possible():
    with pytest.raises(GraphfixError, match=r"at most \d+% of this model's parameters"):
        plan(around(BLOCKS["chain"]), prune=0.95)


def test_pruning_can_aim_at_skip_memory():
    def held(**options):
        result = plan(BUILDERS["efficientnet_depth"](64, 64), target="ethos-u85", **options)
        return sum(np.prod(tensor.shape) for tensor in skip_connections(from_onnx(result.model)))

    whole = 16 * 32**2 + 24 * 16**2 + 40 * 8**2 + 112 * 4**2
    assert held() == whole
    assert held(prune=0.4, prune_for="skip-memory") <= 0.6 * whole
