import numpy as np
import pytest

from graphfix.evaluate.labels.dataset import TrueObject
from graphfix.evaluate.object_metrics import Matches, Pair, Precisions
from graphfix.evaluate.predictions import Objects


@pytest.mark.parametrize("seed", range(3))
def test_counting_an_image_twice_is_as_listing_it_twice(seed):
    rng, pairs = np.random.default_rng(seed), []
    for _ in range(30):
        boxes, classes = np.tile(rng.uniform(0, 200, (6, 2)), 2) + np.array([0, 0, 40, 40]), rng.integers(2, size=6)
        truths = [TrueObject(int(kind), box) for kind, box in zip(classes, boxes, strict=True)]
        pairs.append(Pair(truths, Objects(boxes + rng.normal(0, 3, (6, 4)), rng.uniform(size=6), classes)))
    counts = rng.integers(3, size=30)
    listed = [pair for pair, count in zip(pairs, counts, strict=True) for _ in range(count)]
    assert 100 * Matches(pairs, 0).average_precision(counts) == pytest.approx(
        Precisions(listed).overall("box")["box AP"], abs=0.7
    )
