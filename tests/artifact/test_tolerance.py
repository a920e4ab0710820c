"""A healthy board is within each output's measured tolerance, and a faulty one is not."""

import numpy as np
import pytest
from support.boards import FAULTS, HEALTHY
from support.builds import build
from support.direct_forms import SDK_25_03, excite
from support.graphs import Net

from graphfix.artifact.compare import compare
from graphfix.artifact.tolerance import Difference, GivenSteps


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    net = Net()
    x = net.conv(net.input(1, 3, 24, 24), 32, 3)
    for _ in range(6):
        x = net.Add(x, net.conv(excite(net, net.silu(net.conv(x, 32, 3))), 32))
    return build(net.model(net.conv(x, 16)), tmp_path_factory.mktemp("deep"), toolchain=SDK_25_03, silu="exact")


def check(built, folder, board, *arguments, **given):
    (values,) = board(built.graphs()[0], list(np.load(built.folder / "npu_input.npz").values()), *arguments)
    np.savez(folder / "board.npz", output_0=values)
    return compare(built.folder, [folder / "board.npz"], GivenSteps(**given)).ports[0]


@pytest.mark.parametrize("board", HEALTHY)
def test_a_healthy_board_passes(built, board, tmp_path):
    port = check(built, tmp_path, board)
    assert port.passed
    assert port.difference.mean > 0
    assert not check(built, tmp_path, board, mean_steps=0).passed
    assert not check(built, tmp_path, board, max_steps=0).passed


@pytest.mark.parametrize("place", [0.01, 0.99])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_board_fails(built, fault, place, tmp_path):
    assert not check(built, tmp_path, fault, place).passed
    assert check(built, tmp_path, fault, place, mean_steps=255, max_steps=255).passed


def test_a_few_large_differences_do_not_decide():
    expected = np.zeros(1000, np.int8)
    got = np.where(np.arange(1000) < 10, 72, -1).astype(np.int8)
    assert Difference.between(got, expected) == Difference(1.71, -0.27, 1, 72)
    got[10] = 72
    assert Difference.between(got, expected).percentile == 72
