"""Each form in which exporters write a model goes through the whole pipeline."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import builds
from support.graphs import Net, op_types, random_feeds, run_onnx

import graphfix
from graphfix import GraphfixError

INT8_ERROR = 0.05


def small_net(*shape, opset=17):
    net = Net(opset=opset)
    x = net.Relu(net.Conv(net.input(*(shape or (1, 3, 8, 8)), name="image"), net.random(8, 3, 3, 3), pads=[1] * 4))
    pooled = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    return net.model(net.Conv(pooled, net.random(4, 8, 1, 1), net.random(4)))


build = partial(builds.build, count=16)


def assert_all_on_the_npu(built):
    assert (built.stages, built.report.status) == (["npu"], "ok")
    assert built.error() < INT8_ERROR


def newest_opset():
    for opset in range(onnx.defs.onnx_opset_version(), 17, -1):
        model = small_net(opset=opset)
        try:
            run_onnx(model, random_feeds(model)[0])
        except Exception:  # onnxruntime's exceptions share no base class.
            continue
        return opset
    raise AssertionError("onnxruntime runs no opset above 17")


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12, 13, 18, 21, "newest"])
def test_opsets_with_the_operators_whose_form_changed(opset, tmp_path):
    net = Net(opset=newest_opset() if opset == "newest" else opset)

    def spelt(op_type, x, since, outputs=1, fixed=None, **moved):
        """`moved` are attributes before opset `since`, and inputs from then on."""
        inputs, attributes = ([], moved) if net.opset < since else (moved.values(), {})
        return net.node(op_type, x, *inputs, outputs=outputs, **attributes, **(fixed or {}))

    x = net.conv(spelt("Pad", net.input(1, 3, 8, 8), 11, pads=[0, 0, 0, 0, 0, 0, 1, 1]), 32, 3, 2, 0)
    left, right = spelt("Split", spelt("Clip", x, 11, min=0.0, max=6.0), 13, 2, {"axis": 1}, split=[16, 16])
    x = spelt("Slice", net.batch_norm(net.Add(left, right)), 10, starts=[4], ends=[12], axes=[1])
    row = spelt("Squeeze", spelt("ReduceMean", x, 18, axes=[2, 3]), 13, axes=[2, 3])
    built = build(net.model(net.Softmax(net.Gemm(row, net.random(8, 5), net.random(5)))), tmp_path)
    assert (built.stages, built.cpu_ops) == (["npu", "head"], ["Reshape", "Softmax"])
    assert built.error() < INT8_ERROR


@pytest.mark.parametrize("opset", [6, 999])
def test_opset_out_of_reach_is_named(opset, tmp_path):
    model = small_net()
    model.opset_import[0].version = opset
    with pytest.raises(GraphfixError, match=f"opset {opset}; graphfix reads 7 to"):
        graphfix.compile(model, tmp_path / "build")


def test_old_ir_version_whose_weights_are_inputs_too(tmp_path):
    model = small_net(opset=8)
    model.ir_version = 3
    model.graph.input.extend(
        helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in model.graph.initializer
    )
    built = build(model, tmp_path)
    assert [value.name for value in built.onnx().graph.input] == ["image"]
    onnx.checker.check_model(built.onnx(), full_check=True)
    assert_all_on_the_npu(built)


def test_nodes_out_of_order_with_stale_shapes(tmp_path):
    reference, model = small_net(), small_net()
    model.graph.node.reverse()
    model.graph.value_info.append(helper.make_tensor_value_info(model.graph.node[-1].output[0], 1, [1, 99, 2, 2]))
    assert build(model, tmp_path).error(reference) < INT8_ERROR


def test_weights_in_constant_nodes_and_shapes_computed_at_run_time(tmp_path):
    net = Net()
    x = net.Conv(net.input(1, 3, 4, 4), net.Constant(value=numpy_helper.from_array(net.random(8, 3, 1, 1))))
    size = net.Mul(net.Shape(x), [1, 1, 2, 2])
    y = net.Conv(net.Resize(x, "", "", size), net.Mul(net.random(4, 8, 1, 1), 0.5))
    assert_all_on_the_npu(build(net.model(y), tmp_path))


def test_nhwc_input_and_output_need_no_transpose(tmp_path):
    net = Net()
    x = net.Transpose(net.Mul(net.input(1, 6, 10, 3), [0.5, 1.0, 2.0]), perm=[0, 3, 1, 2])
    built = build(net.model(net.Relu(net.Transpose(net.conv(x, 4, 3), perm=[0, 2, 3, 1]))), tmp_path)
    (stage,) = built.manifest["stages"]
    assert [port["onnx_layout"] for port in stage["inputs"] + stage["outputs"]] == ["NHWC", "NHWC"]
    assert_all_on_the_npu(built)


@pytest.mark.parametrize("half_at_the_edges", [False, True])
def test_float16(half_at_the_edges, tmp_path):
    net, half = Net(), TensorProto.FLOAT16
    x = net.input(1, 3, 8, 8, dtype=half) if half_at_the_edges else net.Cast(net.input(1, 3, 8, 8), to=half)
    for channels in ((8, 3), (4, 8)):
        x = net.Relu(net.Conv(x, net.random(*channels, 3, 3, scale=0.2).astype(np.float16)))
    assert_all_on_the_npu(build(net.model(x if half_at_the_edges else net.Cast(x, to=1)), tmp_path))


@pytest.fixture
def with_external_data(tmp_path):
    path = tmp_path / "source" / "my model.onnx"
    path.parent.mkdir()
    onnx.save(small_net(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data(with_external_data, tmp_path):
    built = build(small_net(), tmp_path, path=with_external_data)
    (with_external_data.parent / "weights.bin").unlink()
    assert_all_on_the_npu(built)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"short")])
def test_external_data_that_is_missing_or_short(damage, with_external_data, tmp_path):
    damage(with_external_data.parent / "weights.bin")
    with pytest.raises(GraphfixError, match="external weights"):
        graphfix.compile(with_external_data, tmp_path / "build")


def test_several_inputs_keep_their_order_even_when_one_is_unused(tmp_path):
    net = Net()
    names = [net.input(1, count, 8, 8, name=name) for name, count in (("z", 3), ("unused", 2), ("a", 1))]
    built = build(net.model(net.conv(net.Add(net.conv(names[2], 8), net.conv(names[0], 8, 3)), 4)), tmp_path)
    assert [value.name for value in built.onnx().graph.input] == names
    assert_all_on_the_npu(built)


@pytest.mark.parametrize(
    ("shape", "metadata", "given"),
    [
        (("batch", 3, 8, 12), {}, {}),
        ((None, 3, "h", "w"), {"imgsz": "[8, 12]"}, {}),
        ((-1, 3, -1, -1), {"imgsz": "[640, 640]"}, {"image": (1, 3, 8, 12)}),
        (("n", "c", "h", "w"), {}, {"": (1, 3, 8, 12)}),
    ],
)
def test_dynamic_axes(shape, metadata, given, tmp_path):
    model = small_net(*shape)
    helper.set_model_props(model, metadata)
    built = build(model, tmp_path, random_feeds(small_net(1, 3, 8, 12), 16), input_shapes=given)
    assert built.manifest["inputs"][0]["shape"] == [1, 3, 8, 12]
    assert_all_on_the_npu(built)


@pytest.mark.parametrize(
    ("given", "words"),
    [({}, "--input-shape image=1,3,224,224"), ({"image": (1, 4, 8, 8)}, "does not fit"), ({"x": (1,)}, "no input 'x'")],
)
def test_dynamic_axes_without_a_fitting_size_show_what_to_type(given, words, tmp_path):
    with pytest.raises(GraphfixError, match=words):
        graphfix.compile(small_net("n", 3, "h", "w"), tmp_path / "build", graphfix.Options(input_shapes=given))


def test_custom_operator_goes_whole_to_the_head(tmp_path):
    net = Net()
    features = net.Relu(net.conv(net.input(1, 3, 8, 8), 8, 3))
    model = net.model(net.Conv(features, net.random(8, 8, 1, 1), domain="acme", mode="mine"))
    built = build(model, tmp_path)
    assert built.stages == ["npu", "head"]
    assert list(built.onnx("head").graph.node) == [model.graph.node[-1]]
    assert "acme" in [entry.domain for entry in built.onnx("head").opset_import]
    assert min(built.report.agreement.values()) > 0.95
    with pytest.raises(GraphfixError, match="acme"):
        built.run(built.samples[0])


def test_local_function_is_inlined(tmp_path):
    net = Net()
    model = net.model(net.Conv(net.Act(net.conv(net.input(1, 3, 8, 8), 8), domain="local"), net.random(4, 8, 1, 1)))
    body = [helper.make_node("Relu", ["x"], ["y"])]
    model.functions.append(helper.make_function("local", "Act", ["x"], ["y"], body, model.opset_import[:1]))
    assert_all_on_the_npu(build(model, tmp_path))


def test_loop_between_two_npu_stages(tmp_path):
    net = Net()
    x = net.conv(net.input(1, 8, 12, 12), 32, 3)
    body = onnx.parser.parse_graph(f"""
        body (int64 i, bool go, float[1,32,12,12] sum) => (bool again, float[1,32,12,12] more) {{
            again = Identity(go)
            more = Add(sum, {x})
        }}""")
    looped = net.Reshape(net.Loop(np.array(2), np.array(True), net.Relu(x), body=body), [1, 32, 12, 12])
    built = build(net.model(net.conv(looped, 32, 3)), tmp_path)
    assert built.stages == ["npu", "cpu_1", "npu_1"]
    assert "Loop" in op_types(built.onnx("cpu_1"))
    assert built.error() < INT8_ERROR


def test_metadata_survives(tmp_path):
    model, metadata = small_net(opset=11), {"names": "{0: '고양이', 1: 'a \"dog\"'}", "stride": "32"}
    helper.set_model_props(model, metadata)
    built = build(model, tmp_path)
    assert {entry.key: entry.value for entry in built.onnx().metadata_props} == metadata
    assert graphfix.open_build(built.folder).metadata == metadata
