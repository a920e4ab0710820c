import pytest
from support.builds import build
from support.commands import sandwich, silu
from support.graphs import Net
from support.rewriting import relative_error

from graphfix.config.plan import Plan
from graphfix.passes.activations.modes import CLIP, FIT, LOOSE, PIECES
from graphfix.passes.approximate.forms import Form, best_forms, default_forms


@pytest.mark.parametrize(
    ("effect", "risk", "price", "chosen"),
    [(0.002, 0, 1e-8, FIT), (0.002, 0, 1e-5, CLIP), (0.05, 0, 1, FIT), (0.002, 0.05, 1, FIT)],
)
def test_a_faster_form_must_pay_and_may_not_lose_much(effect, risk, price, chosen):
    forms = {"site": [Form(CLIP, effect, 0, 0, None, risk), Form(FIT, 0.001, 1000, 0, None)]}
    assert best_forms(forms, price)["site"].mode is chosen


def test_by_default_only_the_layer_that_matters_pays_for_a_leaky_relu(tmp_path):
    net = Net()
    x = net.conv(net.input(1, 3, 32, 32), 16, 3)
    faint, loud = (net.Mul(net.conv(net.silu(net.conv(x, 16)), 16), gain) for gain in (0.01, 1.0))
    model = net.model(net.conv(net.Add(faint, loud), 4))
    auto, fit = build(model, tmp_path / "auto"), build(model, tmp_path / "fit", silu="fit")
    assert [node.op for node in auto.report.nodes].count("LeakyRelu") == 1
    assert auto.report.estimated_cycles < fit.report.estimated_cycles
    assert auto.error() < 1.1 * fit.error()


def planned(mode, folder):
    model = sandwich(silu, size=48)
    return build(model, folder / mode.name, plan=Plan(activations={model.graph.node[2].name: mode.name}))


def inner_error(built):
    (wanted,), (got,) = (run(built.samples[0]).values() for run in (built.run_source, built.run))
    return relative_error(wanted[..., 1:-1, 1:-1], got[..., 1:-1, 1:-1])


@pytest.mark.parametrize("mode", [CLIP, FIT], ids=lambda mode: mode.name)
def test_a_loose_form_spares_a_copy_and_errs_mostly_at_the_border(mode, tmp_path):
    tight, loose = planned(mode, tmp_path), planned(LOOSE[mode.name], tmp_path)
    assert loose.report.estimated_cycles < tight.report.estimated_cycles
    assert inner_error(loose) < 1.2 * inner_error(tight)


def test_more_pieces_fit_better(tmp_path):
    assert planned(PIECES[-1], tmp_path).error() < 0.5 * planned(PIECES[0], tmp_path).error()


@pytest.mark.parametrize(("gain", "chosen"), [(0.01, FIT), (0.1, PIECES[0])])
def test_a_network_gets_slower_than_its_hinges_only_for_a_large_gain(gain, chosen):
    forms = {"site": [Form(FIT, 0.2, 0, 0, None), Form(PIECES[0], 0.2 - gain, 100, 0, None)]}
    assert default_forms(forms, 1000)["site"].mode is chosen
