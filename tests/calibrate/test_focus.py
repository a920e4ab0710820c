import numpy as np

from graphfix.calibrate.focus import Focus

PLACES = np.arange(40 * 40, dtype=np.float32).reshape(1, 1, 40, 40)


def share_in_the_corner(outputs):
    rows, columns = np.divmod(Focus(outputs, seed=0).sample(PLACES, 400)[0], 40)
    return np.mean((rows < 10) & (columns < 10))


def test_most_pixels_come_from_near_a_find():
    logits = np.full((1, 2, 40, 40), -12, np.float32)
    logits[0, 1, 3:6, 3:6] = 3
    assert share_in_the_corner([logits]) > 0.6


def test_pixels_are_spread_evenly_when_no_output_is_a_rare_score():
    features = np.zeros((1, 2, 40, 40), np.float32)
    features[0, 1, 3:6, 3:6] = 15
    assert 0.02 < share_in_the_corner([features]) < 0.12


def test_maps_of_one_size_are_read_at_the_same_places():
    focus = Focus([np.full((1, 1, 10, 10), -12, np.float32)], seed=1)
    np.testing.assert_array_equal(focus.sample(PLACES, 100) + 1, focus.sample(PLACES + 1, 100))
