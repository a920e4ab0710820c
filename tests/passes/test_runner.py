"""The runner finds what a pass changed, whether or not the pass says so."""

from dataclasses import dataclass

import numpy as np
import pytest
from support.builds import build
from support.commands import sandwich
from support.graphs import Net

import graphfix as gf

MODEL = sandwich(lambda net, x: net.LeakyRelu(x, alpha=0.1))


@dataclass(frozen=True)
class Silent(gf.Pass):
    name = "silent"
    fidelity = gf.Fidelity.EXACT
    edit: object

    def apply(self, context):
        self.edit(context.network)


def node_of(network, op):
    return [node for node in network.nodes if node.op == op][-1]


def attribute(network):
    node_of(network, "LeakyRelu").attrs["alpha"] = 0.5


def operator(network):
    node_of(network, "LeakyRelu").op, node_of(network, "Elu").attrs = "Elu", {}


def new_weights(network):
    weights = node_of(network, "Conv").inputs[1]
    weights.values = weights.values * 2


def bypass(network):
    node_of(network, "Conv").inputs[0] = node_of(network, "LeakyRelu").inputs[0]


@pytest.mark.parametrize("edit", [attribute, operator, new_weights, bypass])
@pytest.mark.parametrize("is_last", [False, True])
def test_a_silent_edit_fails_the_build_under_its_own_name(edit, is_last, tmp_path):
    passes = ["default", Silent(edit)] if is_last else [Silent(edit), "default"]
    with pytest.raises(gf.GraphfixError, match="pass silent should be exact"):
        build(MODEL, tmp_path, passes=passes)
    with pytest.raises(AssertionError, match="silent rewrote"):
        gf.testing.assert_unchanged(MODEL, Silent(edit))


def test_weights_that_are_edited_in_place_count():
    def doubled(network):
        node_of(network, "Conv").inputs[1].values *= 2

    with pytest.raises(AssertionError, match="silent rewrote"):
        gf.testing.assert_unchanged(gf.testing.parse(ONE_CONV, w=(4, 4, 1, 1)), [Own(), Silent(doubled)])


ONE_CONV = "net (float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y) { y = Conv(x, w) }"


class Own(gf.Pass):
    """Gives the weights an array that can be written to, with the same values."""

    name, fidelity = "own", gf.Fidelity.EXACT

    def apply(self, context):
        weights = context.network.nodes[0].inputs[1]
        weights.values = weights.values.copy()


def test_a_silent_edit_that_is_exact_is_reported_and_checked(tmp_path):
    def spelt_out(network):
        node_of(network, "Conv").attrs["dilations"] = [1, 1]

    (step,) = build(MODEL, tmp_path, passes=[Silent(spelt_out)]).report.passes
    assert (step.rewritten, step.error) == ([MODEL.graph.node[-1].name], 0)


def test_a_change_to_scores_shows_beside_boxes_in_pixels(tmp_path):
    net = Net()
    x = net.conv(net.input(1, 3, 8, 8), 16, 3)
    boxes, scores = net.Mul(net.conv(x, 4), 4000.0), net.Sigmoid(net.conv(net.LeakyRelu(x, alpha=0.1), 2))
    with pytest.raises(gf.GraphfixError, match="pass silent should be exact"):
        build(net.model(net.Concat(boxes, scores, axis=1)), tmp_path, passes=[Silent(attribute)])


def not_an_attribute(network):
    node_of(network, "LeakyRelu").attrs["alpha"] = np.random


@pytest.mark.parametrize("edit", [lambda network: {}["key"], lambda network: network.nothing, not_an_attribute])
def test_any_exception_names_the_pass(edit, tmp_path):
    with pytest.raises(gf.GraphfixError, match="pass silent"):
        build(MODEL, tmp_path, passes=[Silent(edit)])


def test_lint_credits_a_silent_pass():
    steep = sandwich(lambda net, x: net.LeakyRelu(x, alpha=2.0))
    (finding,) = gf.lint(steep, gf.Options(passes=[Silent(attribute)]))
    assert (finding.code, finding.fix, finding.placement) == ("EN403", "silent", "mended")
