import numpy as np
import pytest
from support.graphs import Net, random_feeds, run_onnx

from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import BySample, sweep
from graphfix.data.lazy_feeds import LazyFeeds
from graphfix.ir.convert import from_onnx
from graphfix.ir.cores import using_jobs
from graphfix.ir.normalize import normalize


@pytest.mark.parametrize("jobs", [1, 4])
def test_one_sweep_gives_each_statistic_its_own_samples_in_order(jobs):
    net = Net()
    model = net.model(net.conv(net.Relu(net.conv(net.input(1, 3, 8, 8), 4, 3)), 2))
    network, samples, read = from_onnx(normalize(model)), random_feeds(model, 70), []
    (result,) = network.outputs
    peaks = BySample([result], Need.EVERY_SAMPLE, lambda seen, _: seen[result.name].max())
    numbers = BySample(network.nodes[0].outputs, Need.MEANS, lambda _, index: index)
    with using_jobs(jobs):
        sweep(network, [peaks, numbers], LazyFeeds(lambda at: read.append(at) or samples[at], range(70)))
    np.testing.assert_allclose(peaks.found, [run_onnx(model, feeds)[result.name].max() for feeds in samples], 1e-5)
    assert (numbers.found, sorted(read)) == (list(range(64)), list(range(70)))


def test_a_larger_network_gets_fewer_samples_within_limits():
    def count(side, available=100):
        net = Net()
        network = from_onnx(normalize(net.model(net.conv(net.input(1, 64, side, side), 64, 3))))
        return Need.DISTRIBUTIONS.count(network, available)

    assert count(8) == 64 > count(256) > count(1024) == 16 > count(1024, 6) == 4
    assert count(1024, 400) == 50
