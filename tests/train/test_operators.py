"""Every torch operator against onnxruntime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support.graphs import Net, random_feeds, run_onnx

from graphfix.errors import GraphfixError
from graphfix.ir.convert import from_onnx

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

from graphfix.train import operators  # noqa: E402
from graphfix.train.module import GraphModule  # noqa: E402

UNARY = (
    "Abs Cos Elu Erf Exp Flatten Gelu GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Identity LeakyRelu "
    "LogSoftmax Mish Neg ReduceSum Relu Sigmoid Sin Softmax Softplus Softsign Tanh Transpose"
)
COPIES = np.eye(8)[:, :, None, None] * np.ones((2, 2))


def positive(net, x):
    return net.Add(net.Abs(x), 0.5)


def each(op_types, make):
    return {op: lambda n, x, op=op: make(n, x, getattr(n, op)) for op in op_types.split()}


def named(label, op_types, make):
    return {f"{op} {label}": case for op, case in each(op_types, make).items()}


CASES = {
    **each(UNARY, lambda n, x, op: op(x)),
    **each("Log Reciprocal Sqrt", lambda n, x, op: op(positive(n, x))),
    **each("Add Div Max Min Mul Pow Sub Sum", lambda n, x, op: op(positive(n, x), n.random(8, 1, 1))),
    **each("Greater Less", lambda n, x, op: n.Where(op(x, 0.1), x, n.Neg(x))),
    **each("ReduceMax ReduceMean ReduceMin", lambda n, x, op: op(x, [1, -1], keepdims=0)),
    **named("alpha", "Elu HardSigmoid LeakyRelu", lambda n, x, op: op(x, alpha=0.3)),
    **named("axis", "Flatten LogSoftmax Softmax", lambda n, x, op: op(x, axis=2)),
    **named("pads", "AveragePool MaxPool", lambda n, x, op: op(x, kernel_shape=[3, 2], pads=[1, 0, 2, 1])),
    **named("ceil", "AveragePool MaxPool", lambda n, x, op: op(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)),
    **{
        f"Pad {mode}": lambda n, x, mode=mode: n.Pad(x, [0, 0, 1, 2, 0, 0, 3, 0], mode=mode)
        for mode in ("constant", "edge", "reflect", "wrap")
    },
    **{
        f"Resize {mode} {factor} {rule}": lambda n, x, given=(factor, mode, rule): n.resize(x, *given)
        for mode in ("nearest", "linear")
        for factor in (0.5, 2, 3)
        for rule in ("asymmetric", "half_pixel", "align_corners")
    },
    "AveragePool counting pads": lambda n, x: n.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
    "BatchNormalization": lambda n, x: n.batch_norm(x),
    "Cast and whole Div": lambda n, x: n.Cast(n.Div(n.Cast(n.Mul(x, 9.0), to=7), 2), to=1),
    "Clip": lambda n, x: n.Clip(x, -0.5, 0.7),
    "Clip above": lambda n, x: n.Clip(x, "", 0.7),
    "Concat": lambda n, x: n.Concat(x, n.Neg(x), axis=-1),
    "Conv": lambda n, x: n.conv(x, 4, 3),
    "Conv dilated in groups": lambda n, x: n.conv(x, 4, 3, group=2, dilations=[2, 1]),
    "Conv same": lambda n, x: n.conv(x, 4, 4, 2, auto_pad="SAME_LOWER"),
    "Conv uneven": lambda n, x: n.conv(x, 4, (3, 2), (2, 1), pads=[0, 1, 2, 0]),
    "ConvTranspose": lambda n, x: n.deconv(x, 4, 4, pads=1),
    "ConvTranspose in groups": lambda n, x: n.deconv(x, 4, 3, pads=[1, 0, 0, 1], group=2, output_padding=[1, 1]),
    "ConvTranspose repeating": lambda n, x: n.ConvTranspose(x, COPIES, strides=[2, 2]),
    "DepthToSpace": lambda n, x: n.DepthToSpace(x, blocksize=2),
    "DepthToSpace CRD": lambda n, x: n.DepthToSpace(x, blocksize=2, mode="CRD"),
    "Einsum": lambda n, x: n.Einsum(x, n.random(8, 3), equation="nchw,cd->ndwh"),
    "Equal": lambda n, x: n.Where(n.Equal(x, n.ReduceMax(x, [1])), x, n.Neg(x)),
    "Expand": lambda n, x: n.Expand(x, [3, 1, 1, 1]),
    "Gather": lambda n, x: n.Gather(x, [[0, -1], [2, 2]], axis=-2),
    "Gelu tanh": lambda n, x: n.Gelu(x, approximate="tanh"),
    "Gemm": lambda n, x: n.Gemm(n.Flatten(x), n.random(3, 480), n.random(3), transB=1, alpha=0.1, beta=2.0),
    "InstanceNormalization": lambda n, x: n.InstanceNormalization(x, n.random(8), n.random(8)),
    "LayerNormalization": lambda n, x: n.LayerNormalization(x, n.random(6, 10), n.random(6, 10), axis=2),
    "MatMul": lambda n, x: n.MatMul(x, n.random(10, 3)),
    "MaxPool dilated": lambda n, x: n.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 3]),
    "PRelu": lambda n, x: n.PRelu(x, n.random(8, 1, 1)),
    "Pad channels": lambda n, x: n.Pad(x, [0, 1, 0, -1, 0, 2, 0, 0], 0.5),
    "Reshape": lambda n, x: n.Reshape(x, [0, -1, 5]),
    "Slice": lambda n, x: n.Slice(x, [1, -4], [2**62, -1], [-1, 1], [2, 1]),
    "Split": lambda n, x: n.split(x, [3, 5])[1],
    "Squeeze and Unsqueeze": lambda n, x: n.Unsqueeze(n.Squeeze(x, [0]), [2]),
    "Transpose perm": lambda n, x: n.Transpose(x, perm=[0, 2, 3, 1]),
}


def model_of(case):
    net = Net(opset=20)
    return onnx.shape_inference.infer_shapes(net.model(case(net, net.input(1, 8, 6, 10))), data_prop=True)


@pytest.mark.parametrize("name", CASES)
def test_an_operator_matches_onnxruntime_and_passes_gradients(name):
    model = model_of(CASES[name])
    (feeds,) = random_feeds(model)
    x = torch.tensor(feeds["input0"], requires_grad=True)
    got = GraphModule(from_onnx(model))(x)
    (wanted,) = run_onnx(model, feeds).values()
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got.detach(), wanted, rtol=1e-4, atol=1e-5)
    assert got.requires_grad or "Cast" in name


def test_every_operator_that_onnx_has_and_torch_runs_here_has_a_case():
    source = Path(operators.__file__).read_text("utf-8")
    offered = {schema.name for schema in onnx.defs.get_all_schemas() if f'"{schema.name}"' in source}
    assert offered == {node.op_type for case in CASES.values() for node in model_of(case).graph.node}


@pytest.mark.parametrize(
    "case", [lambda n, x: n.Tan(x), lambda n, x: n.Slice(x, [-1], [0], [2], [-1]), lambda n, x: n.resize(x, 2, "cubic")]
)
def test_a_node_with_no_torch_version_is_named(case):
    with pytest.raises(GraphfixError, match=r"node '\w+_0' cannot be trained through"):
        GraphModule(from_onnx(model_of(case)))
