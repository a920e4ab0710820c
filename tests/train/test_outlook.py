import pytest

from graphfix.train.record import Check, Recovery


def outlook(errors, epochs):
    history = [Check(10 * at, at, error, 0.9) for at, error in enumerate(errors)]
    return " ".join(Recovery(history[-1].step, 4, "cpu", 1, 0, 0, history, epochs).outlook())


def test_it_says_whether_the_error_was_still_falling():
    assert "still falling: twice the time may leave 20% at best" in outlook([1, 0.9, 0.8, 0.6, 0.4], 3)
    assert "levelled off" in outlook([1, 0.6, 0.5, 0.51, 0.495], 3)


@pytest.mark.parametrize(("epochs", "words"), [(0.4, "only 40% of the samples"), (30, "more images")])
def test_it_says_whether_more_images_would_help(epochs, words):
    assert words in outlook([1, 0.5], epochs)
    assert "samples" not in outlook([1, 0.5], 3)
