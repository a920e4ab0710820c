import pytest

from graphfix import GraphfixError, Options, Target, base_target
from graphfix.targets import resolve


def test_options_that_build_differently_are_unequal():
    assert Options() != Options(silu="fit")
    assert [resolve(each).silu for each in (Options(), Options(silu="fit"), Options(target="ethos-u55"))] == [
        "auto",
        "fit",
        "fit",
    ]


@pytest.mark.parametrize("asked", [Options(), Options(driver="25.03", attention="cpu"), Options(weight_bits=4)])
def test_resolving_happens_once_and_keeps_what_was_asked(asked):
    resolved = resolve(asked)
    assert resolve(resolved) is resolved
    assert resolved.as_asked() == asked


def test_a_mistyped_compiler_is_refused():
    with pytest.raises(GraphfixError, match="did you mean 'vela'"):
        Target(name="mine", description="", rules=base_target("ethos-u55").rules, compiler="vlea")
