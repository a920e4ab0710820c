import re

import pytest
from support.builds import build
from support.graphs import Net, random_feeds


@pytest.mark.parametrize(("count", "places"), [(120, [60]), (12, [3]), (12, [9]), (24, [1, 2])])
def test_an_outlier_sets_no_range_and_is_named(count, places, tmp_path):
    net = Net()
    x = net.conv(net.input(1, 3, 8, 8), 16, 3)
    blown_up = net.Mul(net.Relu(net.Sub(net.conv(x, 16), 8.0)), 500.0)  # Zero on all but a loud input.
    model = net.model(net.Tanh(net.conv(net.Relu(net.Add(x, blown_up)), 4)))
    samples = random_feeds(model, count + 3)
    for at in places:
        samples[at + 3] = {name: 5 * values for name, values in samples[at + 3].items()}
    robust, exact = (build(model, tmp_path / method, samples, ranges=method) for method in ("percentile", "minmax"))
    assert robust.error() < 0.3 * exact.error()
    named = [re.match(r"sample (\d+) drives layer .* left out", text) for text in robust.report.warnings]
    assert sorted(int(each[1]) - 3 for each in named if each) == places
