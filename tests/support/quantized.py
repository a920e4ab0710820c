"""Quantized forms of a float model, as onnxruntime's own tools write them."""

import onnx
from onnx import numpy_helper
from onnxruntime import quantization

from support.graphs import random_feeds


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self._samples = iter(samples)

    def get_next(self):
        return next(self._samples, None)


def statically_quantized(model, folder, form="QDQ", activations="QInt8", **options):
    """Calibrated on the samples that `support.builds.build` draws."""
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "quantized.onnx",
        _Reader(random_feeds(model, 12)),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        **options,
    )
    return onnx.load(folder / "quantized.onnx")


def dynamically_quantized(model, folder):
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_dynamic(
        folder / "float.onnx", folder / "quantized.onnx", weight_type=quantization.QuantType.QUInt8
    )
    return onnx.load(folder / "quantized.onnx")


def scales_of(model, op_type="QuantizeLinear"):
    """The scales of these nodes, each as a tuple."""
    stored = {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}
    return {tuple(stored[node.input[1]].ravel().tolist()) for node in model.graph.node if node.op_type == op_type}
