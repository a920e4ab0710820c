"""The Ethos-U rules against Vela itself."""

import pytest
from support.graphs import random_feeds
from support.single_operators import single_operator

import graphfix
from graphfix.backends.tflite.writer import to_tflite
from graphfix.backends.vela import cpu_operators
from graphfix.ir.convert import from_onnx
from graphfix.ir.normalize import normalize
from graphfix.quantize.calibrate import quantize
from graphfix.quantize.scheme import Scheme

vela = pytest.importorskip("ethosu.vela.vela")
TARGETS = ("ethos-u55", "ethos-u65", "ethos-u85")
MODELS = 300


def models_for(target):
    """Those that have a TFLite form as they are, so that Vela can be asked about the very same operator."""
    found = 0
    for seed in range(TARGETS.index(target), 10 * MODELS, len(TARGETS)):
        model = single_operator(seed)
        findings = graphfix.lint(model, graphfix.Options(target=target, passes=[], cut=model.graph.output[0].name))
        if all(finding.origin == "driver" or finding.code == "GF202" for finding in findings):
            yield seed, model, [finding.code for finding in findings if finding.origin == "driver"]
            if (found := found + 1) == MODELS // len(TARGETS):
                return


def vela_refuses(path, target, capfd):
    try:
        vela.main([str(path), "--accelerator-config", f"{target}-256", "--output-dir", str(path.parent)])
    except RuntimeError:  # Its checks passed, but it could not compile the operator.
        return True
    return cpu_operators(capfd.readouterr().out) > 0


@pytest.mark.parametrize("target", TARGETS)
def test_lint_refuses_just_what_vela_leaves_on_the_cpu(target, tmp_path, capfd):
    refused, disagreements = [], []
    for seed, model, codes in models_for(target):
        network = from_onnx(normalize(model))
        stage = quantize(network, {"npu": network}, random_feeds(model), Scheme(by_effect=False))["npu"]
        (path := tmp_path / "one.tflite").write_bytes(to_tflite(stage).to_bytes())
        refused.append(vela_refuses(path, target, capfd))
        if refused[-1] != bool(codes):
            attributes = dict(network.nodes[0].attrs)
            disagreements.append(
                (seed, codes, network.nodes[0].op, attributes, network.inputs[0].shape, network.outputs[0].shape)
            )
    assert disagreements == []
    assert (len(refused), sum(refused) >= 10) == (MODELS // len(TARGETS), True)
