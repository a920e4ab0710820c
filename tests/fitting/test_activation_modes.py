import json

import numpy as np
import pytest
from support.commands import graphfix, saved, silu
from support.graphs import run_onnx
from support.rewriting import apply

import graphfix as gf
from graphfix.passes.activations.modes import ACTIVATION_MODES, ActivationMode


class Rectifier:
    def __call__(self, x):
        return np.maximum(x, 0)

    def build(self, build, source):
        return build.op("Clip", source, 0.0, 100.0)


@pytest.mark.parametrize("how", ["flag", "pass", "plan"])
def test_one_registration_makes_a_mode_known_everywhere(how, tmp_path, monkeypatch):
    model, plan = saved(tmp_path / "m.onnx", silu), tmp_path / "plan.json"
    site = gf.load(model).graph.node[2].name
    plan.write_text(json.dumps({"format": "graphfix-plan", "format_version": 1, "activations": {site: "relu"}}))
    flags = {
        "flag": ["--silu", "relu"],
        "pass": ["--passes", "silu-to-leaky-relu(mode=relu)"],
        "plan": ["--plan", plan],
    }
    assert graphfix("rewrite", model, *flags[how]).status == 2

    monkeypatch.setitem(ACTIVATION_MODES, "relu", ActivationMode("relu", "a mere ReLU", lambda *_: Rectifier()))
    assert graphfix("rewrite", model, *flags[how]).status == 0
    assert gf.testing.op_types(tmp_path / "m.rewritten.onnx") == ["Conv", "Clip", "Conv"]
    assert "a mere ReLU" in " ".join(graphfix("run", "--help").out.split())


@pytest.mark.parametrize("name", [name for name, mode in ACTIVATION_MODES.items() if mode.typical])
def test_a_mode_builds_the_function_that_it_computes(name):
    model = gf.testing.parse("net (float[1, 2, 1, 64] x) => (float[1, 2, 1, 64] y) { y = HardSwish(x) }")
    x = np.linspace(-8, 8, 128, dtype=np.float32).reshape(1, 2, 1, 64)
    built = run_onnx(apply(model, gf.passes.SiluToLeakyRelu(name)).model, {"x": x})["y"]
    np.testing.assert_allclose(built[0, :, 0], ACTIVATION_MODES[name].typical(2, 1.0)(x[0, :, 0]), atol=1e-5)
