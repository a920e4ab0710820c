"""Exports one model of each family in docs/families.md, as its users would.

    pip install torch torchvision timm ultralytics onnxscript
    python benchmarks/export_families.py FOLDER

timm's weights are downloaded where the hub gives them. All others are random, with batch norms set from noise.
"""

import argparse
import json
import os
from functools import partial
from pathlib import Path

os.environ["YOLO_OFFLINE"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import timm
import torch
from torch import nn
from torchvision.models import segmentation
from ultralytics import YOLO

YOLOS = {
    "yolo26n": "yolo26n",
    "yolo12n": "yolo12n",
    "yolov10n": "yolov10n",
    "yolo11n_seg": "yolo11n-seg",
    "yolo11n_obb": "yolo11n-obb",
}
CLASSIFIERS = {
    "mobilenetv3_small": "mobilenetv3_small_100",
    "mobilenetv4_small": "mobilenetv4_conv_small",
    "efficientnet_b0": "efficientnet_b0",
    "repvit_m0_9": "repvit_m0_9",
    "convnext_atto": "convnext_atto",
}
BY_DYNAMO = ("mobilenetv4_small", "convnext_atto", "lraspp", "unet")


class UNet(nn.Module):
    """Ronneberger et al. (2015), with padding, batch norms and a quarter of the channels."""

    def __init__(self, widths=(16, 32, 64, 128, 256)):
        super().__init__()
        self.down = nn.ModuleList(map(self.pair, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(self.pair(2 * width, width) for width in widths[-2::-1])
        self.classes = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def pair(inputs, width):
        units = [(nn.Conv2d(each, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()) for each in (inputs, width)]
        return nn.Sequential(*units[0], *units[1])

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(x := block(nn.functional.max_pool2d(x, 2) if skips else x))
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, up(x)], 1))
        return self.classes(x)


def with_usable_norms(model, side):
    for layer in model.train().modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        coarse = torch.rand(8, 3, side // 16, side // 16) * torch.rand(8, 3, 1, 1)
        model(nn.functional.interpolate(coarse, (side, side)) + 0.3 * torch.rand(8, 3, side, side))
    return model.eval()


def classifier(name):
    try:
        return timm.create_model(name, pretrained=True).eval(), "trained"
    except OSError:
        return with_usable_norms(timm.create_model(name), 224), "random"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    (folder := parser.parse_args().folder).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    torch.manual_seed(0)
    weights = {}
    for name, config in YOLOS.items():
        yolo, weights[name] = YOLO(f"{config}.yaml"), "random"
        with_usable_norms(yolo.model, 320)
        Path(yolo.export(format="onnx", imgsz=320)).rename(f"{name}.onnx")
    makers = {name: (partial(classifier, model), 224) for name, model in CLASSIFIERS.items()}
    for name, make in {
        "deeplabv3": partial(segmentation.deeplabv3_mobilenet_v3_large, weights_backbone=None),
        "lraspp": partial(segmentation.lraspp_mobilenet_v3_large, weights_backbone=None),
        "unet": UNet,
    }.items():
        makers[name] = lambda make=make: (with_usable_norms(make(), 192), "random"), 192
    for name, (make, side) in makers.items():
        (model, weights[name]), image = make(), (torch.rand(1, 3, side, side),)
        exporter = {"dynamo": True, "external_data": False} if name in BY_DYNAMO else {"dynamo": False}
        torch.onnx.export(model, image, f"{name}.onnx", **exporter)
        weights[name] += ", by dynamo" * (name in BY_DYNAMO)
    Path("weights.json").write_text(json.dumps(weights, indent=1))


if __name__ == "__main__":
    main()
