"""Recovery follows each task."""

import pytest
from support.task_models import TASKS

import graphfix

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("name", [name for name in TASKS if name != "enlarger"])
def test_training_lowers_the_error_of_the_tasks_own_results(name, task_of_its_own, tmp_path, monkeypatch):
    from graphfix.train.decoded import Decoded

    task, decoded, errors = task_of_its_own(name), [], Decoded.errors
    monkeypatch.setattr(Decoded, "errors", lambda *given: decoded.append(1) or errors(*given))
    options = graphfix.Options(calib_count=64, weight_bits=2, silu="clip", recover=60)
    found = [each.error for each in graphfix.compile(task.path, tmp_path, options, calib=task.calib).recovery.history]
    assert min(found) < 0.97 * found[0] and bool(decoded) == (name not in ("semantic", "reader"))


def test_training_wins_back_masks(task_of_its_own, tmp_path):
    task = task_of_its_own("segmenter")
    options = (graphfix.Options(calib_count=64, weight_bits=2, silu="clip", recover=each) for each in (None, 60))
    before, after = (graphfix.compile(task.path, tmp_path, each, calib=task.calib, data=task.val) for each in options)
    assert after.accuracy.drop < 0.8 * before.accuracy.drop


def moved(decoded, wanted, change):
    got = {name: x.clone() for name, x in wanted.items()}
    change(*got.values())
    return [float(each) for each in decoded.errors(got, wanted)]


@pytest.fixture
def decoded_of(task_of_its_own):
    import torch

    from graphfix.driver.source import Source
    from graphfix.evaluate.dense import dense_decoder
    from graphfix.train.decoded import Decoded

    def decoded(name):
        source = Source(task_of_its_own(name).path, graphfix.Options(), task_of_its_own(name).calib)
        wanted = {name: torch.tensor(x) for name, x in source.session.run(source.drawn.fit[0]).items()}
        return Decoded(dense_decoder(source.network(), source.predictor()), [wanted], torch.device("cpu")), wanted

    return decoded


def test_a_mask_counts_only_where_an_object_is(decoded_of):
    decoded, wanted = decoded_of("segmenter")
    is_empty = next(iter(wanted.values()))[0, 4:7].amax(0) < 1e-3

    def flipped(where):
        def change(table, prototypes):
            table[0, 7:, where] *= -1

        return moved(decoded, wanted, change)

    assert flipped(is_empty)[2] < 0.01 * flipped(~is_empty)[2] and flipped(~is_empty)[:2] == pytest.approx(
        [0, 0], abs=1e-5
    )


def test_an_angle_counts_as_the_pixels_that_it_moves(decoded_of):
    decoded, wanted = decoded_of("oriented")
    turned = moved(decoded, wanted, lambda table: table[0, -1].add_(0.2))[1]
    shifted = moved(decoded, wanted, lambda table: table[0, 2].add_(3))[1]
    assert 0.5 < turned / shifted / 2 < 2
