"""Whole builds of networks that one int8 scale for each tensor ruins."""

from dataclasses import replace
from unittest import mock

import pytest
from support.builds import build
from support.uneven_nets import ROUTES, uneven_net

import graphfix
from graphfix.calibrate.effects import NoGradients
from graphfix.passes import SiluToLeakyRelu
from graphfix.targets import get_target


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("activation", "target"), [("relu", "ethos-n78"), ("silu", "ethos-n78"), ("silu", "ethos-u85")]
)
def test_narrow_channels_survive(activation, target, route, tmp_path):
    assert build(uneven_net(activation, route), tmp_path, target=target).error() < 0.12


@pytest.mark.parametrize("target", ["ethos-n78", "ethos-u85"])
def test_hard_swish_before_a_gate(target, tmp_path):
    assert build(uneven_net("hard-swish", "gate"), tmp_path, target=target).error() < 0.12


@pytest.mark.usefixtures("eager_widening")
@pytest.mark.parametrize("route", ROUTES)
def test_narrow_channels_survive_as_pieces(route, tmp_path):
    built = build(uneven_net("silu", route), tmp_path)
    assert any("pieces" in text for text in built.report.layers_at_fault[0].remedies)
    assert built.error() < 0.12


def test_pieces_are_chosen_where_they_beat_magnifying(tmp_path, monkeypatch):
    model = uneven_net("silu")
    hinges = build(model, tmp_path / "hinges")
    monkeypatch.setattr("graphfix.passes.activations.fitter._GOOD_ENOUGH", 0)
    assert build(model, tmp_path / "pieces").error() < hinges.error()


def without_remedies(model, folder):
    with mock.patch("graphfix.calibrate.effects.add_gradients", side_effect=NoGradients):
        return build(model, folder, silu="fit", skip="equalize-channels")


def test_plain_int8_does_ruin_them(tmp_path):
    assert without_remedies(uneven_net("silu"), tmp_path).error() > 0.25


@pytest.mark.parametrize("route", ["direct", "add", "concat"])
def test_magnifying_alone_adds_no_layer(route, tmp_path):
    target = get_target(graphfix.Options())
    hinges = [SiluToLeakyRelu() if isinstance(step, SiluToLeakyRelu) else step for step in target.passes]
    built = build(uneven_net("silu", route), tmp_path / "new", target=replace(target, passes=hinges))
    plain = without_remedies(uneven_net("silu", route), tmp_path / "plain")
    assert built.error() < 0.5 * plain.error()
    assert built.report.estimated_cycles <= plain.report.estimated_cycles


@pytest.mark.parametrize("route", ["direct", "add", "concat", "shuffle"])
def test_rescaling_channels_changes_next_to_nothing(route, tmp_path):
    even, uneven = (build(uneven_net("relu", route, n), tmp_path / str(n)).error() for n in (1, 3000))
    assert uneven < 1.1 * even


def test_the_report_names_the_layer_at_fault_and_its_remedy(tmp_path):
    model = uneven_net("silu")
    built = build(model, tmp_path)
    worst, first_silu = built.report.layers_at_fault[0], model.graph.node[2].name
    assert (worst.source, worst.effect < 0.02 * worst.effect_before) == (first_silu, True)
    assert worst.remedies[0] in (built.folder / "report.html").read_text("utf-8")


def test_a_build_without_gradients_goes_on_and_says_so(tmp_path, monkeypatch):
    def refuse(*_):
        raise NoGradients("refused")

    monkeypatch.setattr("graphfix.calibrate.effects.add_gradients", refuse)
    report = build(uneven_net("silu", spread=1), tmp_path, count=16).report
    assert report.status == "ok"
    assert report.warnings[-1] == "the effect of int8 on the outputs was not measured: refused"
