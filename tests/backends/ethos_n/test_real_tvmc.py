"""A build fails unless TVM makes exactly one Ethos-N function of each stage, so building is the test."""

import pytest
from support import tempting_nets
from support.builds import build
from support.exported_forms import FORMS
from support.graphs import Net
from support.random_nets import random_net

from graphfix.backends.ethos_n.tvmc import Offload, read_offload

pytestmark = pytest.mark.ethos_n


def offloads(built):
    return [read_offload(path.with_suffix(".tar")) for path in sorted(built.folder.glob("*.tflite"))]


@pytest.mark.parametrize("seed", range(3))
def test_random_net(seed, tvmc, tmp_path):
    assert offloads(build(random_net(seed), tmp_path, tvmc=tvmc)) == [Offload(1, [])]


@pytest.mark.parametrize("name", ["pool-of-stride-one", "add-before-a-concat-of-rows", "crop", "add-to-itself"])
def test_net_that_tempts_a_trap(name, tvmc, tmp_path):
    built = build(tempting_nets.tempting_net(name), tmp_path, tvmc=tvmc, **tempting_nets.OPTIONS)
    assert offloads(built) == [Offload(1, [])]


@pytest.mark.parametrize("first", range(3))
def test_exported_forms(first, tvmc, tmp_path):
    net = Net(first)
    x = net.Relu(net.conv(net.input(1, 3, 8, 12), 16, 3))
    ends = [net.conv(block(net, x, 16, 8, 12), 8) for block in list(FORMS.values())[first::3]]
    assert build(net.model(*ends), tmp_path, tvmc=tvmc).stages == ["npu"]
