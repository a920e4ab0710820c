"""Writes timm's pretrained ResNet-18 or ResNet-50 as ONNX, with its batch norms unfolded."""

import sys
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from models.builders.layers import Layers


def timm_resnet(name: str) -> onnx.ModelProto:
    weights, net = load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")), Layers(224, 224)

    def unit(x: str, conv: str, norm: str, stride: int = 1) -> str:
        kernel = weights[f"{conv}.weight"]
        y = net.op("Conv", x, kernel, strides=[stride] * 2, pads=[kernel.shape[2] // 2] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return net.op("BatchNormalization", y, *(weights[f"{norm}.{part}"] for part in parts))

    x = net.op("Relu", unit("images", "conv1", "bn1", 2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in sorted({key[:8] for key in weights if key.startswith("layer")}):
        depth = 3 if f"{block}.conv3.weight" in weights else 2
        stride, y = 2 if block.endswith(".0") and block != "layer1.0" else 1, x
        for at in range(1, depth + 1):
            y = unit(y, f"{block}.conv{at}", f"{block}.bn{at}", stride if at == depth - 1 else 1)
            y = net.op("Relu", y) if at < depth else y
        if f"{block}.downsample.0.weight" in weights:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = net.op("Relu", net.op("Add", y, x))
    pooled = net.op("Flatten", net.op("GlobalAveragePool", x))
    return net.model(net.op("Gemm", pooled, weights["fc.weight"], weights["fc.bias"], transB=1))
