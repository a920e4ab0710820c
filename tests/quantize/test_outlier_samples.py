from support.builds import build
from support.graphs import Net, random_feeds


def test_one_outlier_sets_no_range(tmp_path):
    net = Net()
    x = net.conv(net.input(1, 3, 8, 8), 16, 3)
    blown_up = net.Mul(net.Relu(net.Sub(net.conv(x, 16), 8.0)), 500.0)  # Zero on all but a loud input.
    model = net.model(net.Tanh(net.conv(net.Relu(net.Add(x, blown_up)), 4)))
    samples = random_feeds(model, 120)
    samples[60] = {name: 5 * values for name, values in samples[60].items()}
    robust, exact = (build(model, tmp_path / method, samples, ranges=method) for method in ("percentile", "minmax"))
    assert robust.error() < 0.3 * exact.error()
