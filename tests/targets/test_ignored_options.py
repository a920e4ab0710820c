import pytest
from support.commands import graphfix, relu, saved

from graphfix import Options
from graphfix.targets import BUILT_IN, get_target

CHANGES = {
    "driver": "25.03",
    "tops": 4,
    "sram": 1024,
    "macs": 128,
    "silu": "clip",
    "resize": "keep",
    "attention": "cpu",
    "gates": "static",
    "align": 32,
}


def outline(target):
    return target.description, list(map(str, [*target.prepare, *target.passes])), target.backend


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_target_ignores_just_the_options_that_leave_it_the_same(name):
    usual = get_target(Options(target=name))
    changes = CHANGES | ({"macs": 512} if name == "ethos-u65" else {})
    same = {
        key
        for key, value in changes.items()
        if outline(get_target(Options(target=name, **{key: value}))) == outline(usual)
    }
    assert same == changes.keys() & set(usual.ignored_options)


@pytest.mark.parametrize("command", ["lint", "profile", "rewrite", "passes", "rule"])
def test_a_flag_that_does_nothing_draws_a_warning(command, tmp_path):
    model = [] if command in ("passes", "rule") else [saved(tmp_path / "m.onnx", relu)]
    result = graphfix(command, *model, "--target", "ethos-u55", "--tops", 3, "--driver", "bogus")
    assert result.status == 0
    assert [line for line in result.err.splitlines() if "nothing" in line] == [
        f"graphfix: warning: {flag} does nothing for the target ethos-u55" for flag in ("--driver", "--tops")
    ]
    assert "nothing" not in graphfix(command, *model, "--target", "ethos-n78", "--tops", 4).err


def test_a_build_reports_it(project):
    code, out, _ = project.run("--macs", 128)
    assert (code, "--macs does nothing for the target ethos-n78" in out) == (0, True)
