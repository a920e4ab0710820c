import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support.builds import build
from support.graphs import Net


def floors(folder, kernels):
    """What each LeakyRelu makes of its clip's floor, in steps."""
    interpreter = Interpreter(str(folder / "npu.tflite"), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    (image,) = interpreter.get_input_details()
    interpreter.set_tensor(image["index"], np.random.default_rng(0).integers(-128, 128, image["shape"], np.int8))
    interpreter.invoke()
    return [interpreter.get_tensor(output["index"]).min() for output in interpreter.get_output_details()]


def test_kernels_that_round_differently_agree_on_the_floor(tmp_path, monkeypatch):
    net = Net()
    image, slopes = net.input(1, 4, 16, 16), np.linspace(0.3, 0.6, 12).tolist()
    model = net.model(*(net.LeakyRelu(net.Clip(net.conv(image, 16, 3), -0.5), alpha=slope) for slope in slopes))

    def agree(name):
        folder = build(model, tmp_path / name).folder
        return floors(folder, OpResolverType.AUTO) == floors(folder, OpResolverType.BUILTIN_REF)

    assert agree("settled")
    monkeypatch.setattr("graphfix.quantize.stage.settle_slopes", lambda *_: None)
    assert not agree("as fitted")
