"""Recovery follows each task."""

import pytest
from support.task_models import TASKS

import graphfix

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("name", [name for name in TASKS if name != "enlarger"])
def test_training_wins_back_what_few_bits_lose(name, task_of_its_own, tmp_path):
    task, points = task_of_its_own(name), []
    for recover in (None, 60):
        options = graphfix.Options(calib_count=64, weight_bits=3, silu="clip", recover=recover)
        points.append(
            graphfix.compile(task.path, tmp_path / "build", options, calib=task.calib, data=task.val).accuracy
        )
    before, after = points
    assert after.drop < 0.8 * before.drop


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
