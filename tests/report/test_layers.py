import json

import numpy as np
import pytest
from support.builds import build
from support.graphs import Net, run_onnx
from support.random_nets import random_net

from graphfix import Preprocess, open_build
from graphfix.data.samples import load_samples


def two_stages():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 16, 16), 16, 3))
    return net.model(net.conv(net.Relu(net.conv(net.Sin(net.conv(x, 16, 3)), 32, 3)), 8, 3))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(two_stages(), tmp_path_factory.mktemp("layers"))


def test_each_rounded_tensor_of_each_stage_is_measured(built):
    layers = json.loads((built.folder / "report.json").read_bytes())["layers"]
    assert [(layer["stage"], layer["op"]) for layer in layers] == [
        (stage, op) for stage in ("npu", "npu_1") for op in ("Relu", "Conv")
    ]
    assert all(0 < layer["rounding"] <= layer["error"] < 0.1 for layer in layers)


def test_the_last_error_is_that_of_the_delivered_output(built):
    feeds = load_samples(built.folder.with_name("calib.npz"), open_build(built.folder).inputs, Preprocess()).check[0]
    (wanted,), (got,) = run_onnx(built.source, feeds).values(), built.run(feeds).values()
    assert built.report.layers[-1].error == pytest.approx(np.linalg.norm(wanted - got) / np.linalg.norm(wanted), 0.01)


def test_the_page_is_the_same_each_time_and_is_listed(built):
    first = (built.folder / "report.html").read_bytes()
    assert (build(two_stages(), built.folder.parent).folder / "report.html").read_bytes() == first
    assert "report.html" in built.manifest["files"]


@pytest.mark.parametrize("seed", range(6))
def test_layers_of_random_networks_are_matched_with_their_own_values(seed, tmp_path):
    layers = build(random_net(seed), tmp_path).report.layers
    assert layers
    assert max(layer.error for layer in layers) < 0.3  # Another tensor's values would give about 1.
