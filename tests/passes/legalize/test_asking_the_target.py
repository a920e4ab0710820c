"""A rule that is added to a target changes how the built-in passes lower."""

from dataclasses import replace

import pytest
from support.commands import sandwich
from support.rewriting import plan

import graphfix as gf
from graphfix.ir.windows import Window


def narrowed(ops, is_refused, base="ethos-n78"):
    def check(node):
        return gf.Violation("this", "another") if is_refused(node) else None

    target = gf.base_target(base)
    rule = gf.Rule(code="MY101", name="mine", origin="driver", summary="", ops=ops, check=check)
    return replace(target, rules=[*target.rules, rule])


def kernel(node):
    return max(Window.of(node).kernel)


def joined(net, x):
    return net.Concat(net.conv(x, 12), net.conv(x, 16), axis=1)


CASES = {
    "no 5x5": (("Conv",), lambda node: kernel(node) == 5, lambda net, x: net.conv(x, 32, 4, pads=[1, 1, 2, 2])),
    "at most 3x3": (("Conv",), lambda node: kernel(node) > 3, lambda net, x: net.conv(x, 32, 7)),
    "no stride": (("Conv",), lambda node: max(Window.of(node).strides) > 1, lambda net, x: net.conv(x, 32, 3, 2)),
    "small means": (("Conv",), lambda node: kernel(node) > 3, lambda net, x: net.GlobalAveragePool(x)),
    "no 3x3 pool": (
        ("MaxPool",),
        lambda node: kernel(node) == 3,
        lambda net, x: net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[0, 0, 1, 1]),
    ),
    "no resize": (("Resize",), lambda node: True, lambda net, x: net.MaxPool(x, kernel_shape=[5, 5], pads=[2] * 4)),
    "no deconvolution": (("ConvTranspose",), lambda node: True, lambda net, x: net.resize(x, 2)),
    "parts of 32": (("Concat",), lambda node: any(part.shape[1] % 32 for part in node.inputs), joined),
    "no split": (("Split",), lambda node: True, lambda net, x: net.conv(net.conv(x, 128), 128, 3, group=2)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_lowering_follows_the_rule(name):
    ops, is_refused, filling = CASES[name]
    model, target = sandwich(filling, size=20), narrowed(ops, is_refused)
    usual = plan(model).model
    assert gf.lint(usual, gf.Options(target=target, passes=[]), select="MY")
    plan(model, target=target).assert_exact_and_supported()


def test_where_no_form_is_left_the_pass_says_so():
    target = narrowed(("Conv",), lambda node: kernel(node) == 2)
    result = plan(sandwich(lambda net, x: net.conv(x, 32, 3, pads=3)), target=target).assert_exact()
    assert "needs a convolution that grows the image" in result.declined


def test_a_chip_without_the_alignment_splits_a_grouped_convolution_further():
    model = sandwich(lambda net, x: net.conv(net.conv(x, 144), 144, 3, group=2), size=8)
    ops = [plan(model, driver=driver).assert_exact_and_supported().ops for driver in ("23.02", "25.03")]
    assert ["Split" in each for each in ops] == [False, True]
