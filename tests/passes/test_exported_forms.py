"""Each form that exporters write between convolutions ends up, exactly, in one NPU stage."""

import numpy as np
import onnx
import pytest
from support.builds import build
from support.exported_forms import END, FORMS, ONE_IMAGE_ONLY, around, conv_nd, linear
from support.graphs import Net
from support.rewriting import plan

import graphfix


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", FORMS)
def test_it_is_exact_and_wholly_on_the_npu(name, seed):
    options = [{}, {"driver": "25.03"}, {"target": "ethos-u85"}][seed % 3]
    result = plan(around(FORMS[name], seed, opset=17 + seed % 2), **options).assert_exact_and_supported()
    assert result.devices == ["npu"]


@pytest.mark.parametrize("name", sorted(FORMS.keys() - {*ONE_IMAGE_ONLY, "two_images"}))
def test_it_is_the_same_for_a_batch(name):
    assert plan(around(FORMS[name], 7, batch=3)).assert_exact_and_supported().devices == ["npu"]


@pytest.mark.parametrize("name", FORMS)
def test_in_int8_it_keeps_20_decibels(name, tmp_path):
    assert build(around(FORMS[name], 11), tmp_path).error() < 0.1


@pytest.mark.parametrize("layers", ["sequence", "tokens", "rows", "volume"])
def test_a_model_with_no_feature_map_at_all_has_one_npu_stage_and_no_lint_error(layers):
    net = Net()
    x = net.Mul(
        net.input(*{"sequence": (2, 4, 30), "tokens": (1, 10, 12), "rows": (6, 12)}.get(layers, (1, 2, 4, 6, 6))), 0.5
    )
    for _ in range(2):
        kernel = {"sequence": [3], "volume": [2, 3, 3]}.get(layers)
        x = net.Relu(conv_nd(net, x, 16, kernel) if kernel else linear(net, x, 16))
    result = plan(model := net.model(x)).assert_exact()
    assert result.devices.count("npu") == 1
    assert not {"Conv", "MatMul"} & set(result.refused)
    assert {finding.severity for finding in graphfix.lint(model)} == {"note"}


def test_a_matrix_that_only_decodes_boxes_stays_in_the_head():
    net = Net()
    boxes = net.Transpose(net.Reshape(net.conv(net.input(1, 3, 8, 8), 4), [1, 4, 64]), perm=[0, 2, 1])
    assert plan(net.model(net.MatMul(net.Mul(boxes, 32.0), net.random(4, 4)))).refused[-1] == "MatMul"


def test_a_mean_over_channels_merges_into_the_next_convolution():
    result = plan(around(lambda net, x, *_: net.Mul(net.Sub(x, net.ReduceMean(x, axes=[1])), 2.0))).assert_exact()
    assert result.ops == ["Conv", "Relu", "Conv"]


def test_a_lowering_that_is_far_slower_than_the_cpu_is_declined():
    def flipped(net, x, *_):
        return net.Slice(x, [-1], [END], [3], [-1])

    assert "times the trip to the CPU" in plan(around(flipped, size=(2, 240))).assert_exact().declined
    assert plan(around(flipped, size=(2, 24))).assert_exact().refused == []


def test_taps_that_never_touch_the_image_are_dropped():
    result = plan(around(lambda net, x, *_: net.conv(x, 16, 3, pads=12, dilations=[12, 12]), size=(12, 12)))
    assert result.assert_exact().ops == ["Conv", "Relu", "Conv", "Conv"]
    assert sorted(w.dims[2] for w in result.model.graph.initializer if len(w.dims) == 4) == [1, 1, 3]


def test_the_taps_of_a_wide_dilation_share_their_shifts():
    result = plan(around(lambda net, x, *_: net.conv(x, 16, 3, pads=6, dilations=[6, 6]), size=(16, 16)))
    assert result.assert_exact().ops.count("Split") == 4


LOSSY = {
    "silu": lambda net, x: net.silu(x),
    "hard-swish": lambda net, x: net.HardSwish(x),
    "aligned corners": lambda net, x: net.resize(x, 4, "linear", "align_corners"),
}


@pytest.mark.parametrize("name", LOSSY)
def test_after_the_last_convolution_nothing_is_approximated(name):
    net = Net()
    result = plan(net.model(LOSSY[name](net, net.conv(net.input(1, 3, 8, 8), 16, 3)))).assert_exact()
    assert [node.op for node in result.stages[0].network.nodes] == ["Conv"]
    assert result.devices == ["npu", "cpu"]


def test_a_last_activation_that_the_npu_has_stays_there():
    net = Net()
    assert plan(net.model(net.silu(net.conv(net.input(1, 3, 8, 8), 16, 3))), target="ethos-u85").devices == ["npu"]


def test_lint_and_the_build_both_warn_of_a_convolution_in_the_head(tmp_path):
    net = Net()
    x = net.conv(net.input(1, 3, 8, 8), 16, 3)
    model = net.model(net.Conv(x, net.Reshape(net.GlobalAveragePool(x), [1, 16, 1, 1])))
    assert ("GF203", "warning") in [(finding.code, finding.severity) for finding in graphfix.lint(model)]
    assert [text for text in build(model, tmp_path).report.warnings if "the CPU head has 1 convolution" in text]


CASES = (
    *("conv1d", "batch_2", "deconv_stride_3", "concat_constant", "sub_channel_mean", "float16_two_inputs"),
    *("flipped_features", "align_corners_last", "dilated_wide"),
)


def smooth_feeds(model, count):
    from scipy.ndimage import gaussian_filter

    rng, samples = np.random.default_rng(0), []
    for _ in range(count):
        samples.append({})
        for value in model.graph.input:
            shape, kind = [dim.dim_value for dim in value.type.tensor_type.shape.dim], value.type.tensor_type.elem_type
            values = gaussian_filter(rng.random(shape), [0, 0, *[2] * len(shape[2:])])
            samples[-1][value.name] = ((values - values.min()) / np.ptp(values)).astype(
                onnx.helper.tensor_dtype_to_np_dtype(kind)
            )
    return samples


@pytest.mark.parametrize("name", CASES)
def test_each_shared_case_has_every_convolution_in_one_npu_stage(name, shared, tmp_path):
    model = onnx.load(shared / "cases" / f"{name}.onnx")
    built = build(model, tmp_path, smooth_feeds(model, 16))
    assert [stage for stage in built.stages if stage.startswith("npu")] == ["npu"]
    assert built.report.npu_mac_share == 1
    assert built.error() < 0.1
    assert "error" not in {finding.severity for finding in graphfix.lint(model)}
