import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.builds import build
from support.graphs import Net, run_onnx
from support.training import smooth_samples

import graphfix
from graphfix.ir.convolution import Convolution
from graphfix.ir.quant_params import QuantParams
from graphfix.quantize.weights import quantize_convolution


def encoder_decoder(outputs=8):
    net = Net()
    skip = net.Relu(net.conv(net.input(1, 3, 16, 16), 32, 3))
    deep = net.Clip(net.conv(net.Relu(net.conv(skip, 64, 3, 2)), 32, 3), 0.0, 6.0)
    return net.model(net.Relu(net.conv(net.Relu(net.conv(net.Add(net.resize(deep, 2), skip), 32, 3)), outputs)))


def tflite_weights(built):
    """The integers and scales of each convolution, read with the schema alone."""
    model = schema.ModelT.InitFromPackedBuf(built.tflites()[0])
    graph = model.subgraphs[0]
    tensors = [graph.tensors[op.inputs[1]] for op in graph.operators if len(op.inputs) > 2]
    return [
        (model.buffers[t.buffer].data.view(np.int8).reshape(t.shape).transpose(0, 3, 1, 2), t.quantization.scale)
        for t in tensors
    ]


@pytest.mark.parametrize("bits", range(2, 8))
def test_packed_weights_are_those_of_the_tflite_file(bits, tmp_path):
    built = build(encoder_decoder(), tmp_path, weight_bits=bits, resize="keep")
    loaded = graphfix.load_weights(built.folder / "weights.packed")
    for (steps, scales), values in zip(tflite_weights(built), loaded.values(), strict=True):
        assert -(2 ** (bits - 1)) <= steps.min() < steps.max() < 2 ** (bits - 1)
        np.testing.assert_array_equal(values, steps * scales[:, None, None, None])
    assert built.report.size.packed_bytes < built.report.size.source_parameters * (bits / 8 + 0.03)


@pytest.mark.parametrize(("region", "low"), [("encoder", "yyynn"), ("decoder", "nnnyy"), ("Conv_2*", "nynnn")])
def test_a_region_alone_gets_few_bits(region, low, tmp_path):
    built = build(encoder_decoder(), tmp_path, weight_bits=3, region=region, resize="keep")
    assert "".join("ny"[len(np.unique(steps)) <= 8] for steps, _ in tflite_weights(built)) == low


@pytest.mark.parametrize("form", [{}, {"kernel": 3, "stride": 2}, {"kernel": 3, "group": 32}])
def test_rounding_errors_cancel_where_inputs_are_correlated(form, tmp_path, monkeypatch):
    net = Net()
    model = net.model(net.conv(net.Relu(net.conv(net.resize(net.input(1, 2, 4, 4), 4), 32)), 32, **form))
    options = {"weight_bits": 3, "region": model.graph.node[-1].name}
    joint = build(model, tmp_path / "joint", **options).error()
    monkeypatch.setattr("graphfix.quantize.calibrate.round_jointly", lambda stages, *_: stages)
    assert joint < 0.7 * build(model, tmp_path / "plain", **options).error()


def test_a_small_last_layer_keeps_its_bits(tmp_path):
    built = build(encoder_decoder(outputs=2), tmp_path, weight_bits=3, resize="keep")
    assert [np.abs(steps).max() > 4 for steps, _ in tflite_weights(built)] == [False] * 4 + [True]


def test_a_small_stem_keeps_its_bits_when_it_is_folded(tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 160, 160), 16, 3, 2))
    built = build(net.model(net.conv(net.Relu(net.conv(x, 96, 3, 2)), 96, 3, 2)), tmp_path, weight_bits=3)
    (stem, _), *_, (last, _) = tflite_weights(built)
    assert stem.shape[1] > 4
    assert np.abs(last).max() <= 4 < np.abs(stem).max()


def test_coarse_steps_stay_within_what_can_be_rescaled():
    conv = Convolution(np.full((2, 8, 1, 1), 100, np.float32), None)
    integer = quantize_convolution(conv, QuantParams(1.0, 0), QuantParams(0.01, 0), bits=3)
    assert 100 < integer.scales.max() / 0.01 < 256


def test_an_empty_region_is_refused(tmp_path):
    with pytest.raises(graphfix.GraphfixError, match="--region neck is empty"):
        build(encoder_decoder(), tmp_path, weight_bits=3, region="neck")


def test_low_bit_activations_take_only_so_many_values(tmp_path):
    built = build(encoder_decoder(), tmp_path, activation_bits=3)
    loud = {name: 3 * values for name, values in built.samples[0].items()}
    assert [len(np.unique(values)) for values in built.run(loud).values()] == [8]


@pytest.mark.parametrize("damage", [lambda content: content[:-40], lambda content: b"", lambda c: c[:300] + c[301:]])
def test_a_damaged_file_is_named(damage, tmp_path):
    path = build(encoder_decoder(), tmp_path, weight_bits=4).folder / "weights.packed"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(graphfix.GraphfixError, match=r"weights\.packed"):
        graphfix.load_weights(path)


@pytest.mark.torch
@pytest.mark.parametrize(("rounds_jointly", "error_left"), [(False, 0.85), (True, 0.97)])
def test_recovery_learns_steps_and_keeps_the_bits(rounds_jointly, error_left, tmp_path, monkeypatch):
    """Joint rounding wins most of what training would, so training is also judged without it."""
    if not rounds_jointly:
        monkeypatch.setattr("graphfix.quantize.calibrate.round_jointly", lambda stages, *_: stages)
    options = {"weight_bits": 3, "activation_bits": 4, "resize": "keep"}
    samples = smooth_samples(encoder_decoder(), 48)  # Training zooms its inputs, which noise does not bear.
    plain, trained = (build(encoder_decoder(), tmp_path / str(n), samples, recover=n, **options) for n in (None, 120))
    assert trained.error() < error_left * plain.error()
    assert all(len(np.unique(steps)) <= 8 for steps, _ in tflite_weights(trained))
    ports = [each.manifest["stages"][0]["outputs"][0] for each in (plain, trained)]
    assert (ports[0]["scale"] != ports[1]["scale"], ports[1]["zero_point"]) == (True, 127 - 15)
    feeds = trained.samples[0]
    (wanted,), (got,) = run_onnx(trained.onnx(), feeds).values(), trained.run(feeds).values()
    assert np.abs(got - wanted).mean() < 0.1 * ports[1]["scale"]


@pytest.mark.ethos_n
def test_low_bits_compile(tvmc, tmp_path):
    report = build(encoder_decoder(), tmp_path, weight_bits=3, activation_bits=4, tvmc=tvmc).report
    assert [step.status for step in report.compiles] == ["compiled"]
