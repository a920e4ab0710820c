"""The Ethos-N78 cost model against figures from Arm's 25.03 compiler."""

import pytest
from support.direct_forms import SDK_25_03
from support.rewriting import plan

from graphfix import Options
from graphfix.targets import get_target
from models.builders import BUILDERS

TARGET = get_target(Options(driver="25.03"))


@pytest.fixture(scope="module")
def yolo():
    return BUILDERS["yolo11n"]()


def cycles(model, **options):
    return TARGET.cost(plan(model, driver="25.03", **options).stages[0].network)


def test_yolo11n_variants_are_near_arms_estimates_and_in_their_order(yolo):
    own = [
        cycles(yolo, silu="clip", resize="keep"),
        cycles(yolo, resize="keep"),
        cycles(yolo, resize="deconv"),
        cycles(yolo, toolchain=SDK_25_03, silu="exact", resize="keep"),
    ]
    assert own == sorted(set(own))
    # Arm's, for these as they are written: with a scale for each tensor, and a copy for each zero-point move.
    # The last has exact SiLU, with each product charged as a rescaling add.
    assert own == pytest.approx([3.66e6, 5.54e6, 5.68e6, 9.60e6], rel=0.15)


def test_a_smaller_part_is_slower(yolo):
    times = [get_target(Options(tops=tops)).cost(plan(yolo).stages[0].network) for tops in (8, 2)]
    assert 2 * times[0] < times[1] < 4.5 * times[0]
