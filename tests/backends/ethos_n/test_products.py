"""Products of two tensors stay right under the arithmetic of Arm's kernel."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.boards import on_the_npu
from support.builds import build
from support.direct_forms import PRODUCTS, SDK_25_03, direct_net

from graphfix.backends.ethos_n import kernels
from graphfix.backends.ethos_n.products import can_wrap, without_wrapping
from graphfix.backends.ethos_n.truncation import with_stored_offsets
from graphfix.backends.tflite.graph import Graph, Operator, Tensor
from graphfix.backends.tflite.simulator import Simulator
from graphfix.ir.quant_params import QuantParams

LEVELS = np.arange(-128, 128, dtype=np.int8)


def product(left, right, result):
    tensors = [
        Tensor.computed(n, (1, 256, 256, 1), QuantParams(*p)) for n, p in zip("aby", (left, right, result), strict=True)
    ]
    return Graph([Operator("MUL", tensors[:2], tensors[2:], schema.MulOptionsT())], tensors[:2], tensors[2:])


def every_pair():
    return [np.ascontiguousarray(values[None, :, :, None]) for values in np.meshgrid(LEVELS, LEVELS)]


def in_litert(graph, inputs):
    return Simulator(graph.to_bytes(), "the stage").run(inputs)[0].astype(int)


@pytest.mark.parametrize(
    ("fault", "scales", "operands", "kernel", "meant"),
    [
        ("rounds down", [(1, 0), (1 / 128, 0), (1, 0)], (3, 120), 2, 3),
        ("wraps 200 x 255 in 16 bits", [(1, -128), (1 / 256, -128), (2, -128)], (72, 127), 99, -28),
        ("does not saturate", [(1, 0), (1 / 128, 0), (0.5, 0)], (100, 127), 198 - 256, 127),
        ("loses the sign in a long shift", [(1, 0), (1 / 128, 0), (16, 0)], (-64, 64), 126, -2),
    ],
)
def test_how_the_kernel_differs_from_tflite(fault, scales, operands, kernel, meant):
    graph = product(*scales)
    assert kernels.product(graph.operators[0], *map(np.array, operands)) == kernel, fault
    assert in_litert(graph, every_pair())[0, operands[1] + 128, operands[0] + 128, 0] == meant


@pytest.mark.parametrize("seed", range(20))
def test_copies_make_any_scales_right(seed):
    rng = np.random.default_rng(seed)
    (a, za), (b, zb) = ((rng.uniform(0.01, 0.2), rng.integers(-128, 128)) for _ in range(2))
    graph = product((a, za), (b, zb), (a * b * rng.uniform(100, 3000), rng.integers(-128, 128)))
    safe = without_wrapping(graph)
    assert not any(can_wrap(safe, operator) for operator in safe.operators if operator.code == "MUL")
    got = on_the_npu(safe)(every_pair())[0]
    assert np.abs(got - in_litert(safe, every_pair())).max() <= 3
    assert np.abs(got - in_litert(graph, every_pair())).max() <= 6


@pytest.mark.parametrize("options", [{}, {"symmetric": True}], ids=str)
@pytest.mark.parametrize("name", PRODUCTS)
def test_no_input_makes_a_built_product_wrap(name, options, tmp_path):
    (graph,) = build(direct_net(name), tmp_path, toolchain=SDK_25_03, silu="exact", **options).graphs()
    products = [operator for operator in graph.operators if operator.code == "MUL"]
    assert products
    extreme = [np.random.default_rng(0).choice(np.array([-128, 127], np.int8), graph.inputs[0].shape)]
    for operator in products:
        exposed = Graph(graph.operators, graph.inputs, [*operator.inputs, operator.outputs[0]])
        left, right, meant = Simulator(exposed.to_bytes(), name).run(extreme)
        assert np.abs(kernels.product(operator, left, right).astype(int) - meant).max() <= 1


@pytest.mark.parametrize("name", PRODUCTS[:9])
def test_the_quantizer_leaves_no_gate_to_be_mended_by_copies(name, tmp_path):
    (graph,) = build(direct_net(name), tmp_path, toolchain=SDK_25_03, silu="exact").graphs()
    assert [tensor.name for tensor in graph.producers if tensor.name.endswith(("/product", "/centred"))] == []


@pytest.mark.parametrize("name", ["silu", "hard-swish", "excite-after-silu", "split-after-silu"])
def test_the_next_biases_make_up_for_rounding_down(name, tmp_path):
    built = build(direct_net(name, 32, 32), tmp_path, toolchain=SDK_25_03, silu="exact")
    (graph,) = built.graphs()
    inputs = [graph.inputs[0].params.quantize(built.samples[5]["input0"]).transpose(0, 2, 3, 1)]

    def bias(stage):
        errors = on_the_npu(stage)(inputs)[0] - in_litert(graph, inputs)
        return np.sqrt(np.mean(errors.mean(axis=(0, 1, 2)) ** 2))

    assert bias(with_stored_offsets(built.folder / "npu.tflite")) < 0.2 * bias(graph)


def test_those_biases_follow_the_calibration_data_and_not_the_sample(tmp_path):
    built = build(direct_net("silu"), tmp_path, toolchain=SDK_25_03, silu="exact")
    before = with_stored_offsets(built.folder / "npu.tflite").to_bytes()
    np.savez(built.folder / "npu_input.npz", input_0=0 * np.load(built.folder / "npu_input.npz")["input_0"])
    assert with_stored_offsets(built.folder / "npu.tflite").to_bytes() == before
    (built.folder / "npu_products.npy").unlink()  # As in an earlier build, whose sample is calibration data.
    assert with_stored_offsets(built.folder / "npu.tflite").to_bytes() != before


def test_a_fork_that_takes_only_silu_gets_nothing_between_its_two_operators(tmp_path):
    fork = replace(SDK_25_03, route="tvmc", forms=("silu",))
    (graph,) = build(direct_net("split-after-silu"), tmp_path, toolchain=fork).graphs()
    products = [operator for operator in graph.operators if operator.code == "MUL"]
    assert len(products) == 2
    for operator in products:
        sigmoid = graph.producers[operator.inputs[1]]
        assert (sigmoid.code, sigmoid.inputs, can_wrap(graph, operator)) == ("LOGISTIC", operator.inputs[:1], False)
