"""The kernels that apache-tvm compiles for the CPU."""

import numpy as np
import onnx
from support.graphs import Net, random_feeds, run_onnx

from graphfix.backends.cpu.objects import compile_objects


def test_a_kernel_may_take_some_parts_of_many_splits():
    net = Net()
    x, terms, rest = net.input(4, 12), [], []
    for _ in range(24):  # Enough for two to collide in the hash table by which TVM orders them.
        first, second, third = net.split(net.MatMul(x, net.random(12, 12)), [4] * 3)
        terms.append(net.Sub(first, second))
        rest.append(third)
    model = onnx.shape_inference.infer_shapes(net.model(net.Concat(*terms, axis=0), net.Concat(*rest, axis=1)))
    (feeds,) = random_feeds(model)
    (results,) = compile_objects([model], [list(feeds.values())], "kernel").results
    for got, wanted in zip(results, run_onnx(model, feeds).values(), strict=True):
        np.testing.assert_allclose(got.view(np.float32), wanted.ravel(), atol=1e-4)
