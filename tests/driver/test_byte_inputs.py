"""An input of bytes goes to the NPU as it is."""

import numpy as np
import onnx
import pytest
from support.builds import build
from support.graphs import Net, run_onnx
from support.rewriting import relative_error

FLOAT = onnx.TensorProto.FLOAT
TO_NCHW = {"perm": [0, 3, 1, 2]}
MEAN = np.array([120.0, 110.0, 100.0]).reshape(3, 1, 1)
FRONTS = {
    "cast": lambda net, x: net.Div(net.Sub(net.Cast(x, to=FLOAT), MEAN), 58.0),
    "nhwc-cast-first": lambda net, x: net.Transpose(net.Div(net.Cast(x, to=FLOAT), 255.0), **TO_NCHW),
    "nhwc-transpose-first": lambda net, x: net.Div(net.Cast(net.Transpose(x, **TO_NCHW), to=FLOAT), 255.0),
    "dequantize": lambda net, x: net.DequantizeLinear(x, 0.02, np.array(100, np.uint8)),
    "signed": lambda net, x: net.Div(net.Cast(x, to=FLOAT), 128.0),
}


def built_with(name, folder, ending=lambda net, floats: [], **options):
    net, dtype = Net(), np.dtype(np.int8 if name == "signed" else np.uint8)
    shape = (1, 9, 10, 3) if "nhwc" in name else (1, 3, 9, 10)
    floats = FRONTS[name](net, net.input(*shape, dtype=onnx.helper.np_dtype_to_tensor_dtype(dtype)))
    model = net.model(net.conv(net.Relu(net.conv(floats, 16, 3)), 8), *ending(net, floats))
    dim = np.random.default_rng(0).integers(20, 120, (12, *shape)).astype(dtype)  # Far from the type's whole range.
    return build(model, folder, [{"input0": each} for each in dim], **options)


@pytest.mark.parametrize("target", ["ethos-n78", "ethos-u85"])
@pytest.mark.parametrize("name", FRONTS)
def test_there_is_no_cpu_stage_and_no_byte_is_rounded(name, target, tmp_path):
    built = built_with(name, tmp_path, target=target)
    (stage,) = built.manifest["stages"]
    (port,) = stage["inputs"]
    assert built.stages == ["npu"] and not list(built.folder.glob("cpu_*"))
    assert (port["name"], port["scale"], port["zero_point"]) == ("input0", 1, 0 if name == "signed" else -128)
    assert port["onnx_layout"] == ("NHWC" if "nhwc" in name else "NCHW")
    assert built.error() < 0.05
    feeds = built.samples[0]
    assert (
        relative_error(*(next(iter(each.values())) for each in (built.run(feeds), run_onnx(built.onnx(), feeds))))
        < 0.02
    )


def test_the_conversion_stays_where_the_cpu_reads_its_result(tmp_path):
    built = built_with("dequantize", tmp_path, lambda net, floats: [net.Sin(floats)])
    assert built.stages[0] == "cpu_1" and built.error() < 0.05
