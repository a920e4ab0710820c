import pytest
from support.graphs import Net
from support.random_nets import random_net

from graphfix.ir.convert import from_onnx
from graphfix.ir.normalize import normalize
from graphfix.ir.stage import Stage
from graphfix.report.page.blocks import find_blocks
from graphfix.report.page.charts import block_map


def blocks_of(model):
    network = from_onnx(normalize(model, {}))
    return network, find_blocks([Stage("npu", "npu", network)])


def residual(net, x):
    return net.Add(x, net.conv(net.Relu(net.conv(net.Relu(net.conv(x, 4)), 4)), 4))


def test_a_pyramid_is_cut_at_resolutions_and_skips():
    net = Net()
    fine = residual(net, net.conv(net.input(1, 3, 16, 16), 4, 3, 2))
    coarse = residual(net, residual(net, net.conv(fine, 4, 3, 2)))
    _, blocks = blocks_of(net.model(net.conv(net.Concat(net.resize(coarse, 2), fine, axis=1), 4)))
    assert [(len(block.nodes), block.size, block.reads) for block in blocks] == [
        (7, (8, 8), []),
        (7, (4, 4), [0]),
        (6, (4, 4), [1]),
        (1, (8, 8), [2]),
        (2, (8, 8), [0, 3]),
    ]


def test_five_thousand_nodes_make_a_few_dozen_blocks():
    net = Net()
    x = net.input(1, 4, 4, 4)
    for _ in range(2500):
        x = net.Add(x, net.Tanh(x))
    blocks = find_blocks([Stage("npu", "npu", from_onnx(net.model(x)))])
    assert 30 <= len(blocks) <= 41
    assert {len(block.nodes) % 2 for block in blocks} == {0}  # No residual is cut in two.


@pytest.mark.parametrize("seed", range(20))
def test_each_node_is_in_one_block_and_links_run_to_the_right(seed):
    network, blocks = blocks_of(random_net(seed))
    assert [name for block in blocks for name in block.nodes] == [node.name for node in network.nodes]
    centres = block_map(blocks).centres
    assert len(set(centres)) == len(blocks)
    assert all(centres[source][0] < centres[at][0] for at, block in enumerate(blocks) for source in block.reads)
