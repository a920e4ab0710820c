"""Models past a limit, or broken, are refused before any work is done on them."""

import numpy as np
import onnx
import pytest
from support.graphs import Net

import graphfix
from graphfix import GraphfixError
from graphfix.ir.files import MAX_MODEL_BYTES, MAX_NODES
from graphfix.ir.limits import MAX_COMPUTED_ELEMENTS, MAX_TENSOR_ELEMENTS


def refusal(source, folder):
    with pytest.raises(GraphfixError) as caught:
        graphfix.compile(source, folder / "build")
    assert not (folder / "build").exists()
    return str(caught.value)


def one_conv(*shape):
    net = Net()
    return net.model(net.conv(net.input(*(shape or (1, 3, 8, 8))), 4))


def test_too_many_nodes(tmp_path):
    model = one_conv()
    model.graph.node.extend([onnx.NodeProto(op_type="Relu")] * MAX_NODES)
    assert f"the limit is {MAX_NODES:,}" in refusal(model, tmp_path)


def test_nodes_inside_a_branch_count_too(tmp_path):
    model = one_conv()
    model.graph.node.add(op_type="If").attribute.add().g.node.extend([onnx.NodeProto(op_type="Relu")] * MAX_NODES)
    assert f"the limit is {MAX_NODES:,}" in refusal(model, tmp_path)


def test_file_too_large_is_not_read(tmp_path):
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES + 1)  # Sparse, so it takes no room.
    assert f"the limit is {MAX_MODEL_BYTES:,}" in refusal(tmp_path / "huge.onnx", tmp_path)


def test_external_weights_too_large_are_not_looked_for(tmp_path):
    model = one_conv()
    weight = model.graph.initializer.add(name="big", data_type=1, dims=[2**15] * 2, data_location="EXTERNAL")
    weight.external_data.add(key="location", value="absent.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert f"the limit is {MAX_MODEL_BYTES:,}" in refusal(tmp_path / "model.onnx", tmp_path)


@pytest.mark.parametrize("where", ["input", "inside", "constant"])
def test_tensor_too_large(where, tmp_path):
    net = Net()
    x = net.input(1, 3, *[10**5 if where == "input" else 8] * 2)
    y = {
        "input": lambda: net.Relu(x),
        "inside": lambda: net.GlobalMaxPool(net.resize(x, 10**4)),
        "constant": lambda: net.Add(x, net.ReduceSum(net.ConstantOfShape([10**5, 10**5]))),
    }[where]()
    assert f"the limit is {MAX_TENSOR_ELEMENTS:,}" in refusal(net.model(y), tmp_path)


@pytest.mark.parametrize("is_in_a_branch", [False, True])
@pytest.mark.parametrize("is_shape_computed", [False, True])
def test_many_large_constants(is_in_a_branch, is_shape_computed, tmp_path):
    net = Net()
    x = net.input(1, 3, 8, 8)
    y, start = net.conv(x, 4), len(net.nodes)
    shapes = [net.Add([16000, 15000], [0, n]) if is_shape_computed else [16000, 15000 + n] for n in range(12)]
    total = net.Sum(*(net.ReduceSum(net.ConstantOfShape(shape)) for shape in shapes))
    if is_in_a_branch:
        result = [onnx.helper.make_tensor_value_info(total, 1, [1, 1])]
        branch = onnx.helper.make_graph(net.nodes[start:], "branch", [], result)
        stop = len(net.nodes)
        zero = onnx.helper.make_node("Identity", [net.constant(np.zeros((1, 1), np.float32))], ["zero"])
        other = onnx.helper.make_graph([zero], "other", [], [onnx.helper.make_tensor_value_info("zero", 1, [1, 1])])
        total = net.If(net.Greater(net.constant(1.0), net.constant(0.0)), then_branch=branch, else_branch=other)
    y = net.Add(y, total)
    if is_in_a_branch:
        del net.nodes[start:stop]
    assert "elements from constants" in refusal(net.model(y), tmp_path)


def test_limits_are_in_the_manual(models):
    page = (models.parent / "docs" / "inputs.md").read_text("utf-8")
    assert all(
        f"{limit:,}" in page for limit in (MAX_MODEL_BYTES, MAX_NODES, MAX_TENSOR_ELEMENTS, MAX_COMPUTED_ELEMENTS)
    )


def reading(name):
    def damage(graph):
        graph.node[0].input[0] = name or graph.node[0].output[0]

    return damage


def with_wrong_channels(graph):
    graph.input[0].type.tensor_type.shape.dim[1].dim_value = 5


def with_short_weights(graph):
    graph.initializer[0].raw_data = b"1234"


def with_unknown_weight_type(graph):
    graph.initializer[0].data_type = 99


def with_nan_weights(graph):
    graph.initializer[0].raw_data = b"\xff" * len(graph.initializer[0].raw_data)


def with_unknown_operator(graph):
    graph.node[0].op_type = "Convolve"


def without_weights(graph):
    del graph.node[0].input[1:]


def with_two_makers(graph):
    graph.node.add().CopyFrom(graph.node[0])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (reading("ghost"), "'ghost', which nothing produces"),
        (reading(None), "cycle"),
        (with_wrong_channels, "hannel"),
        (with_short_weights, "w0"),
        (with_unknown_weight_type, "w0"),
        (with_nan_weights, "NaN"),
        (with_unknown_operator, "Convolve"),
        (without_weights, "a Conv needs 2"),
        (with_two_makers, "t0_0"),
    ],
)
def test_broken_graph_gets_a_message_that_names_the_fault(damage, words, tmp_path):
    model = one_conv()
    damage(model.graph)
    assert words in refusal(model, tmp_path)


def test_model_with_nothing_for_the_npu_says_why(tmp_path):
    net = Net()
    assert "Sin" in refusal(net.model(net.Sin(net.input(1, 3, 8, 8))), tmp_path)
