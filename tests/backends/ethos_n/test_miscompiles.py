"""Each form that Arm's compilers get wrong: as the first release wrote it, and as it is written now."""

import pytest
from support.arm import RELEASES
from support.builds import build
from support.miscompiled_nets import CASES, FIRST_RELEASE
from support.mutations import lost_mutations

from graphfix.backends.ethos_n.miscompiles import MISCOMPILES, find_miscompiles
from graphfix.backends.ethos_n.read_back import Miscompiled
from graphfix.backends.tflite.graph import Graph

each_case = pytest.mark.parametrize("name", CASES)


def as_first_written(name):
    return Graph.read((FIRST_RELEASE / f"{name}.tflite").read_bytes())


@each_case
def test_the_old_form_is_found(name):
    case = CASES[name]
    assert any(
        case.form in each.form and each.driver == case.driver for each in find_miscompiles(as_first_written(name))
    )


def test_every_form_has_a_case():
    assert all(any(case.form in each.form for case in CASES.values()) for each in MISCOMPILES)


@each_case
def test_it_is_no_longer_written(name, tmp_path):
    built = build(CASES[name].model(), tmp_path)
    assert [find_miscompiles(graph) for graph in built.graphs()] == [{}]
    assert built.error() < 0.06 or name == "move_after_a_crop"  # That one has a SiLU.


@pytest.mark.ethos_n
@each_case
def test_the_read_back_fails_on_the_old_form(name, driver_for):
    with pytest.raises(Miscompiled):
        driver_for(CASES[name].driver).read_back(as_first_written(name))


@pytest.mark.ethos_n
@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("move", "the zero point of"),
        ("move_after_a_split", "the source of ADD"),
        ("clip_into_a_concat", "the scale of"),
        ("clipped_sum", "the clamp of ADD"),
    ],
)
def test_a_mutation_of_the_old_form_is_lost(name, lost, driver_for):
    labels, _ = lost_mutations(as_first_written(name), [driver_for(CASES[name].driver)])
    assert any(lost in label for label in labels)


@pytest.mark.ethos_n
@pytest.mark.parametrize("release", RELEASES)
@each_case
def test_both_checks_pass_on_the_new_form(name, release, driver_for, tmp_path):
    driver = driver_for(release)
    (graph,) = build(CASES[name].model(), tmp_path).graphs()
    driver.read_back(graph)
    lost, counts = lost_mutations(graph, [driver])
    assert lost == []
    assert counts["kept"] >= 10
