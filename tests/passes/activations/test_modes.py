import numpy as np
import pytest
from support.builds import build
from support.commands import sandwich, silu
from support.graphs import Net, run_onnx
from support.rewriting import apply, relative_error

import graphfix as gf
from graphfix.config.modes import ACTIVATION_MODES, SILU_MODES
from graphfix.config.plan import Plan
from graphfix.passes.activations.modes import CLIP, FIT, LOOSE, MODES, PIECES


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
def test_a_loose_mode_spares_a_copy_and_errs_mostly_at_the_border(mode, tmp_path):
    tight, loose = planned(mode, tmp_path), planned(LOOSE[mode.name], tmp_path)
    assert loose.report.estimated_cycles < tight.report.estimated_cycles
    assert inner_error(loose) < 1.2 * inner_error(tight)


def test_more_pieces_fit_better(tmp_path):
    assert planned(PIECES[-1], tmp_path).error() < 0.5 * planned(PIECES[0], tmp_path).error()


@pytest.mark.parametrize("name", [name for name in SILU_MODES if MODES[name].typical(2, 1.0, 1)])
def test_a_mode_builds_the_function_that_it_computes(name):
    model = gf.testing.parse("net (float[1, 2, 1, 64] x) => (float[1, 2, 1, 64] y) { y = HardSwish(x) }")
    x = np.linspace(-8, 8, 128, dtype=np.float32).reshape(1, 2, 1, 64)
    built = run_onnx(apply(model, gf.passes.SiluToLeakyRelu(name)).model, {"x": x})["y"]
    np.testing.assert_allclose(built[0, :, 0], MODES[name].typical(2, 1.0, 1)(x[0, :, 0]), atol=1e-5)


def test_a_plan_can_name_every_mode_and_no_other():
    assert set(ACTIVATION_MODES) == set(MODES)
