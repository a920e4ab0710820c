"""Each form that Arm's compilers get wrong: as an earlier release wrote it, and as it is written now."""

import pytest
from support.arm import RELEASES
from support.builds import build
from support.miscompiled_nets import CASES
from support.mutations import lost_mutations

from graphfix import cli
from graphfix.backends.ethos_n.miscompiles import MISCOMPILES, find_miscompiles
from graphfix.backends.ethos_n.read_back import Miscompiled
from graphfix.backends.tflite.graph import Graph

each_case = pytest.mark.parametrize("name", CASES)


def as_first_written(name):
    return Graph.read(CASES[name].stored(name).read_bytes())


@each_case
def test_the_old_form_is_found(name):
    case = CASES[name]
    assert any(
        case.form in each.form and case.driver in each.drivers for each in find_miscompiles(as_first_written(name))
    )


def test_every_form_has_a_case():
    assert all(any(case.form in each.form for case in CASES.values()) for each in MISCOMPILES)


@each_case
def test_it_is_no_longer_written(name, tmp_path):
    built = build(CASES[name].model(), tmp_path, **CASES[name].options)
    assert [find_miscompiles(graph) for graph in built.graphs()] == [{}]
    # One has a SiLU replaced, and one is the small difference of two rounded values.
    assert built.error() < 0.06 or name in ("move_after_a_crop", "nearly_cancelling_sum")


@each_case
def test_lint_names_the_old_form(name, capsys):
    assert cli.main(["lint", str(CASES[name].stored(name))]) == 1
    assert CASES[name].form in capsys.readouterr().out


@pytest.mark.ethos_n
@pytest.mark.parametrize("name", [name for name in CASES if name != "nearly_cancelling_sum"])  # Its bytes are right.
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
@pytest.mark.parametrize(
    ("name", "release"), [(name, each) for name, case in CASES.items() for each in RELEASES[bool(case.options) :]]
)
def test_both_checks_pass_on_the_new_form(name, release, driver_for, tmp_path):
    driver = driver_for(release)
    (graph,) = build(CASES[name].model(), tmp_path, **CASES[name].options).graphs()
    driver.read_back(graph)
    lost, counts = lost_mutations(graph, [driver])
    assert lost == []
    assert counts["kept"] >= 10
