"""An NPU stage runs once for each image of a batch."""

import numpy as np
import pytest
from support.builds import build
from support.graphs import Net

import graphfix


def classifier(batch):
    net = Net()
    x = net.silu(net.conv(net.input(batch, 3, 16, 20), 16, 3, 2))
    x = net.Flatten(net.GlobalAveragePool(net.Relu(net.Add(net.deconv(x, 16, 2), net.random(1, 16, 16, 20)))))
    return net.model(net.Gemm(x, net.random(16, 10), net.random(10)))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(classifier(3), tmp_path_factory.mktemp("batch"))


def test_the_file_takes_one_image_and_the_manifest_says_how_often_to_run_it(built):
    (stage,) = [stage for stage in built.manifest["stages"] if stage["device"] == "npu"]
    assert (stage["runs"], stage["inputs"][0]["shape"]) == (3, [1, 16, 20, 3])
    assert built.report.npu_mac_share == 1
    assert built.error() < 0.1


def test_each_image_gets_its_own_result(built):
    ((name, images),) = built.samples[0].items()
    forward, backward = (next(iter(built.run({name: each}).values())) for each in (images, images[::-1]))
    np.testing.assert_array_equal(forward, backward[::-1])
    assert (forward[0] != forward[1]).any()


def test_the_estimate_counts_every_run(built, tmp_path):
    one = build(classifier(1), tmp_path).report
    assert built.report.estimated_cycles == pytest.approx(3 * one.estimated_cycles, rel=0.2)
    calls = [next(s.milliseconds for s in report.frame.steps if s.name == "call_npu") for report in (built.report, one)]
    assert calls[0] == pytest.approx(3 * calls[1])


def test_input_shape_makes_a_fixed_batch_one(tmp_path):
    small = build(classifier(3), tmp_path, input_shapes={"": (1, 3, 16, 20)})
    assert [stage["runs"] for stage in small.manifest["stages"]] == [1, 1]
    assert small.manifest["outputs"][0]["shape"] == [1, 10]


def test_work_across_images_is_an_error_of_lint():
    net = Net()
    x = net.Add(net.conv(net.input(12, 3, 8, 8), 16), net.random(12, 1, 1, 1))
    assert [f.code for f in graphfix.lint(net.model(net.conv(x, 8))) if f.severity == "error"] == ["EN102"]
