"""The model of the layer engine's kernels, and the scales at which they wrap."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.boards import on_the_npu
from support.builds import build
from support.direct_forms import SDK_25_03, direct_net
from support.miscompiled_nets import CASES
from support.random_nets import random_net

import graphfix
from graphfix.backends.ethos_n.ranges import within_range
from graphfix.backends.ethos_n.truncation import with_stored_offsets
from graphfix.backends.registry import stored_backend
from graphfix.backends.tflite.graph import Graph, Operator, Tensor
from graphfix.backends.tflite.simulator import in_litert
from graphfix.ir.quant_params import QuantParams

LEVELS = np.arange(-128, 128, dtype=np.int8)
OPTIONS = {"ADD": schema.AddOptionsT(), "LEAKY_RELU": schema.LeakyReluOptionsT(alpha=0.1)}
RESULTS = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}


def alone(code, *params):
    """The operator on every byte, or every pair. The last parameters are the result's."""
    *inputs, result = (Tensor.computed(f"t{n}", (1, 256, 256, 1), QuantParams(*each)) for n, each in enumerate(params))
    return Graph([Operator(code, inputs, [result], OPTIONS.get(code))], inputs, [result])


def errors(graph, meant=None):
    grids = [np.ascontiguousarray(each[None, :, :, None]) for each in np.meshgrid(LEVELS, LEVELS)][: len(graph.inputs)]
    return on_the_npu(graph)(grids)[0].astype(int) - in_litert(meant or graph, "")(grids)[0]


def mended(graph):
    return Graph(within_range(graph.operators[0]), graph.inputs, graph.outputs)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("code", ["ADD", "LEAKY_RELU", "LOGISTIC", "TANH"])
def test_at_usual_scales_a_kernel_is_within_two_steps_of_tflite(code, seed):
    rng = np.random.default_rng(seed)
    params = [(rng.uniform(0.02, 0.08), int(rng.integers(-128, 128))) for _ in range(3 if code == "ADD" else 2)]
    assert np.abs(errors(alone(code, *params[:-1], RESULTS.get(code, params[-1])))).max() <= 1 + (code in RESULTS)


def test_an_add_rounds_each_operand_and_its_ties_upwards():
    graph = alone("ADD", (1, 0), (1, 0), (2, 0))
    ones = np.ones((1, 256, 256, 1), np.int8)
    assert [on_the_npu(graph)([ones * n, ones * n])[0].flat[0] for n in (1, -1, 2)] == [2, 0, 2]


@pytest.mark.parametrize(
    "graph",
    [
        alone("LOGISTIC", (1, 0), RESULTS["LOGISTIC"]),
        alone("LOGISTIC", (300, -128), RESULTS["LOGISTIC"]),
        alone("TANH", (0.2, -128), RESULTS["TANH"]),
        alone("ADD", (1, -128), (1, 127), (0.0125, 0)),
    ],
    ids=["sigmoid", "huge sigmoid", "tanh", "add"],
)
def test_beyond_its_range_a_kernel_wraps_and_a_copy_mends_that(graph):
    assert np.abs(errors(graph)).max() > 100
    assert np.abs(errors(mended(graph), graph)).max() <= 3


def test_a_mean_rounds_to_the_nearest_but_for_a_few_negative_sums():
    source, result = (Tensor.computed(f"t{n}", (1, n, n, 256), QuantParams(0.1, 0)) for n in (7, 1))
    graph = Graph([Operator("MEAN", [source, Tensor.indices([1, 2])], [result])], [source], [result])
    values = (np.random.default_rng(0).integers(-20, 20, source.shape) + np.arange(-100, 156) * 0.7).astype(np.int8)
    wrong = on_the_npu(graph)([values])[0] != np.rint(values.mean(axis=(1, 2), keepdims=True))
    assert wrong.mean() < 0.05
    assert not wrong.ravel()[values.sum(axis=(0, 1, 2), dtype=int) >= 0].any()


def test_a_build_is_judged_and_checked_on_the_npus_arithmetic(tmp_path):
    built = build(direct_net("excite-after-silu"), tmp_path, toolchain=SDK_25_03, silu="exact")
    inputs, expected = (list(np.load(built.folder / f"npu_{role}.npz").values()) for role in ("input", "expected"))
    np.testing.assert_equal(on_the_npu(with_stored_offsets(built.folder / "npu.tflite"))(inputs), expected)
    in_the_file = in_litert(built.graphs()[0], "")(inputs)
    assert 0 < np.abs(in_the_file[0].astype(int) - expected[0]).mean() < 1
    sample, outputs = (dict(np.load(built.folder / f"{name}.npz")) for name in ("sample_input", "expected_output"))
    np.testing.assert_equal(graphfix.open_build(built.folder).run(sample), outputs)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_stage_is_near_its_file_in_litert(seed, tmp_path):
    for graph in build(random_net(seed), tmp_path, count=4).graphs():
        inputs = [np.random.default_rng(seed).integers(-40, 40, each.shape, np.int8) for each in graph.inputs]
        for own, meant in zip(on_the_npu(graph)(inputs), in_litert(graph, "")(inputs), strict=True):
            assert np.abs(own.astype(int) - meant).mean() < 1.5


@pytest.mark.parametrize(("driver", "is_right"), [("23.02", True), ("25.03", False)])
def test_an_earlier_builds_large_sigmoid_wraps_only_with_the_stack_that_does_not_clamp(driver, is_right):
    graph = Graph.read(CASES["large_sigmoid"].stored("large_sigmoid").read_bytes())
    (sigmoid,) = (operator for operator in graph.operators if operator.code == "LOGISTIC")
    alone = Graph([sigmoid], sigmoid.inputs, sigmoid.outputs)
    inputs = [np.resize(np.arange(-128, 128, dtype=np.int8), sigmoid.inputs[0].shape)]
    backend = stored_backend({"name": "tvm-ethos-n"}, [], "ethos-n78", {}, driver)
    errors = backend.arithmetic(alone, "")(inputs)[0].astype(int) - in_litert(alone, "")(inputs)[0]
    assert (np.abs(errors).max() <= 1) == is_right
