"""Train a small YOLO11-shaped detector on generated shapes, and export it to ONNX.

python models/train_shapes_detector.py
"""

import io
import time
from pathlib import Path

import numpy as np
import onnx
import torch
from draw_shapes import NAMES, SIZE, TRAIN_SEED, draw_scene
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

STEPS, BATCH = 1400, 16
STRIDES = (8, 16)


def conv(c_in: int, c_out: int, kernel: int = 1, stride: int = 1, groups: int = 1, act: bool = True) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(c_in, c_out, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(c_out),
        nn.SiLU() if act else nn.Identity(),
    )


class SplitBlock(nn.Module):
    """YOLO11's C3k2: split in two, refine one half, concatenate all three parts."""

    def __init__(self, c_in: int, c_out: int, half: int) -> None:
        super().__init__()
        self.half_channels = half
        self.enter = conv(c_in, 2 * half)
        self.refine = nn.Sequential(conv(half, half, 3), conv(half, half, 3))
        self.leave = conv(3 * half, c_out)

    def forward(self, x: Tensor) -> Tensor:
        a, b = self.enter(x).split([self.half_channels] * 2, 1)
        return self.leave(torch.cat([a, b, b + self.refine(b)], 1))


class SPPF(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter = conv(channels, channels // 2)
        self.leave = conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [self.enter(x)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        return self.leave(torch.cat(pooled, 1))


class AttentionBlock(nn.Module):
    """YOLO11's C2PSA: two-headed softmax attention over positions, on half of the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.width = width = channels // 2
        self.enter = conv(channels, channels)
        self.qkv = conv(width, 2 * width, act=False)
        self.position = conv(width, width, 3, groups=width, act=False)
        self.project = conv(width, width, act=False)
        self.feed_forward = nn.Sequential(conv(width, 2 * width), conv(2 * width, width, act=False))
        self.leave = conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        side, key = SIZE // STRIDES[-1], self.width // 4
        a, b = self.enter(x).split([self.width] * 2, 1)
        q, k, v = self.qkv(b).reshape(-1, 2, 4 * key, side * side).split([key, key, 2 * key], 2)
        weights = (q.transpose(2, 3) @ k * key**-0.5).softmax(-1)
        mixed = (v @ weights.transpose(2, 3)).reshape(-1, self.width, side, side)
        b = b + self.project(mixed + self.position(v.reshape(-1, self.width, side, side)))
        return self.leave(torch.cat([a, b + self.feed_forward(b)], 1))


class Branch(nn.Sequential):
    def __init__(self, c_in: int, c_out: int, bias: float) -> None:
        last = nn.Conv2d(16, c_out, 1)
        last.bias = nn.Parameter(torch.full((c_out,), bias))
        super().__init__(conv(c_in, 16, 3), last)


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.to_fine = nn.Sequential(
            conv(3, 8, 3, 2), conv(8, 16, 3, 2), conv(16, 32, 3, 2), SplitBlock(32, 32, half=12)
        )
        self.to_coarse = nn.Sequential(conv(32, 64, 3, 2), SPPF(64), AttentionBlock(64))
        self.neck = SplitBlock(96, 32, half=16)
        self.box = nn.ModuleList(Branch(channels, 4, 2.0) for channels in (32, 64))
        self.score = nn.ModuleList(Branch(channels, len(NAMES), -4.0) for channels in (32, 64))
        cells = [(x + 0.5, y + 0.5, s) for s in STRIDES for y in range(SIZE // s) for x in range(SIZE // s)]
        self.anchors, self.strides = (part.clone() for part in torch.tensor(cells).T[None].split(2, 1))

    def forward(self, images: Tensor) -> Tensor:
        """[batch, 4 + classes, anchors]: centre and size in pixels, then a score for each class."""
        fine = self.to_fine(images)
        coarse = self.to_coarse(fine)
        levels = self.neck(torch.cat([functional.interpolate(coarse, scale_factor=2.0), fine], 1)), coarse
        distances = torch.cat([box(x).flatten(2) for box, x in zip(self.box, levels, strict=True)], 2)
        logits = torch.cat([score(x).flatten(2) for score, x in zip(self.score, levels, strict=True)], 2)
        before, after = distances.split([2, 2], 1)
        low, high = self.anchors - before, self.anchors + after
        boxes = torch.cat([(low + high) / 2, high - low], 1) * self.strides
        return torch.cat([boxes, logits.sigmoid()], 1)


def make_batch(rng: np.random.Generator, model: Detector) -> tuple[Tensor, Tensor]:
    """Fresh images, and the outputs wanted from the anchors near the middle of each shape."""
    x, y = (model.anchors * model.strides)[0].numpy()
    strides = model.strides[0, 0].numpy()
    images, wanted = [], np.zeros((BATCH, 4 + len(NAMES), len(x)), np.float32)
    for target in wanted:
        image, boxes = draw_scene(rng)
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=int(rng.integers(70, 96)))
        images.append(np.asarray(Image.open(jpeg)))
        for kind, left, top, right, bottom in boxes:
            cx, cy, side = (left + right) / 2, (top + bottom) / 2, right - left
            stride = STRIDES[side > 40]
            near = (strides == stride) & (abs(x - cx) <= stride) & (abs(y - cy) <= stride)
            target[:4, near] = [[cx], [cy], [side], [side]]
            target[4 + kind, near] = 1
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255, torch.from_numpy(wanted)


def detection_loss(output: Tensor, wanted: Tensor) -> Tensor:
    positive = wanted[:, 4:].amax(1)
    score_loss = functional.binary_cross_entropy(output[:, 4:], wanted[:, 4:], reduction="sum")
    box_error = (output[:, :4] - wanted[:, :4]).abs().sum(1) / wanted[:, 2].clamp(min=1)
    return (score_loss + 2 * (box_error * positive).sum()) / positive.sum()


def train() -> Detector:
    torch.manual_seed(TRAIN_SEED)
    rng = np.random.default_rng(TRAIN_SEED)
    model = Detector()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=STEPS, pct_start=0.1)
    for step in range(1, STEPS + 1):
        images, wanted = make_batch(rng, model)
        loss = detection_loss(model(images), wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}, {time.process_time():.0f} CPU s", flush=True)
    return model.eval()


def export(model: Detector, path: Path) -> None:
    example = (torch.zeros(1, 3, SIZE, SIZE),)
    torch.onnx.export(
        model, example, path, input_names=["images"], output_names=["output0"], opset_version=17, dynamo=False
    )
    exported = onnx.load(path)
    metadata = {"task": "detect", "imgsz": str([SIZE, SIZE]), "names": str(dict(enumerate(NAMES)))}
    onnx.helper.set_model_props(exported, metadata)
    onnx.save(exported, path)


if __name__ == "__main__":
    torch.set_num_threads(1)
    export(train(), Path(__file__).with_name("shapes_detector.onnx"))
