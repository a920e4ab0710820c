"""What graphfix does where Arm's compiler fails: for faults that no rule knows, and for those that rules do."""

import numpy as np
import pytest
from support.arm import options_in_turn
from support.boards import on_the_npu
from support.builds import build
from support.direct_forms import SDK_25_03
from support.graphs import Net

import graphfix
from graphfix.backends.base import CompilerFault
from graphfix.backends.ethos_n.relowering import _other_ways, compiled_somehow
from graphfix.targets import get_target


def network(height=40, width=20, channels=16):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, height, width), channels, 3))
    grown = net.conv(x, channels, 2, 1, [1] * 4)
    return net.model(net.conv(net.Slice(net.conv(grown, channels, 5), [0], [width - 3], [3]), 4))


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    return build(network(), tmp_path_factory.mktemp("stage")).graphs()[0]


def results(graph):
    return on_the_npu(graph)([np.random.default_rng(0).integers(-128, 128, graph.inputs[0].shape, np.int8)])


def is_wide(operator):
    return operator.code == "CONV_2D" and operator.weights.shape[1] == 5


def test_every_other_way_gives_the_same_integers(stage):
    ways, meant = set(), results(stage)
    for operator in (each for each in stage.operators if each.code != "PAD"):
        for how, graph in _other_ways(stage, operator):
            ways.add(how)
            np.testing.assert_equal(results(graph), meant, err_msg=how)
    assert len(ways) == 10


def test_the_layer_is_found_and_written_another_way(stage):
    def compile_graph(graph):
        if any(is_wide(each) and graph.producers[graph.image_of(each)].code != "RESHAPE" for each in graph.operators):
            raise CompilerFault("cannot compile")
        return graph

    graph, changes = compiled_somehow(stage, compile_graph)
    assert changes == {next(filter(is_wide, stage.operators)).outputs[0].name: "with its input passed through DRAM"}
    np.testing.assert_equal(results(graph), results(stage))


def test_where_no_way_helps_the_first_error_names_the_layer(stage):
    def compile_graph(graph):
        if any(map(is_wide, graph.operators)):
            raise CompilerFault(f"failed on {len(graph.operators)}")

    with pytest.raises(CompilerFault, match=f"failed on {len(stage.operators)}$") as caught:
        compiled_somehow(stage, compile_graph)
    assert caught.value.tensor == next(filter(is_wide, stage.operators)).outputs[0].name


@pytest.mark.parametrize(("tops", "ratio"), [(1, 2), (2, 2), (2, 4)])
def test_a_variant_that_the_driver_lacks_is_refused_at_the_start(tops, ratio):
    with pytest.raises(graphfix.GraphfixError, match=f"25.03 has no kernels for {tops} TOPS and PLE ratio {ratio}"):
        get_target(graphfix.Options(driver="25.03", tops=tops, ple_ratio=ratio))


@pytest.mark.ethos_n
def test_a_build_says_which_layer_it_wrote_another_way(sdk_of, tmp_path):
    built = build(network(200, 200, 4), tmp_path, count=3, sdk=sdk_of("23.02"), tops=4, ple_ratio=4)
    assert built.report.compiles[0].status == "compiled"
    assert any("bands of rows" in warning for warning in built.report.warnings)


def _shallow_pool(net):
    return net.conv(net.MaxPool(net.conv(net.input(1, 3, 104, 200), 16), kernel_shape=[3, 3], pads=[1] * 4), 4)


def _shallow_rows(net):
    return net.conv(net.conv(net.Relu(net.conv(net.input(1, 64, 48, 32), 24)), 24, 3, 1, [1] * 4, 24), 4)


def _leading_padding(net):
    return net.conv(net.conv(net.conv(net.input(1, 3, 160, 160), 16), 16, 2, 1, [1, 1, 0, 0], 16), 4)


@pytest.mark.ethos_n
@pytest.mark.parametrize("make", [_shallow_pool, _shallow_rows, _leading_padding])
def test_what_a_rule_knows_needs_no_other_way(make, driver_for, tmp_path):
    net, part = Net(), {key: options_in_turn(0)[key] for key in ("tops", "ple_ratio")}
    (graph,) = build(net.model(make(net)), tmp_path, count=3, toolchain=SDK_25_03, **part).graphs()
    assert driver_for("25.03").read_back(graph, **part) > 0
