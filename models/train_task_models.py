"""Train a small model for each task that the tests take from a picture to C, on generated scenes.

python models/train_task_models.py [NAME...]
"""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from draw_tasks import BARS, DIGITS, LINE, SHAPES, SIZE, Scene, draw
from torch import Tensor, nn
from torch.nn import functional
from train_shapes_detector import conv

STEPS, BATCH = 2000, 16
STRIDES, PROTOTYPES = (8, 16), 8


class Trunk(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.early = nn.Sequential(conv(3, 8, 3, 2), conv(8, 16, 3, 2))
        self.fine = conv(16, 24, 3, 2)
        self.coarse = nn.Sequential(conv(24, 24, 3, 2), conv(24, 24, 3))
        self.merge, self.detail = conv(24, 24, 3), conv(40, 16, 3)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """At strides 4, 8 and 16."""
        coarse = self.coarse(fine := self.fine(early := self.early(images)))
        fine = self.merge(fine + functional.interpolate(coarse, scale_factor=2.0))
        return self.detail(torch.cat([early, functional.interpolate(fine, scale_factor=2.0)], 1)), fine, coarse


class Detector(nn.Module):
    """A subclass has a last layer for each of `parts`, and says how those become outputs and boxes."""

    parts: Sequence[tuple[int, float]]
    """Channels, and the first bias."""
    per_cell = 1

    def __init__(self) -> None:
        super().__init__()
        self.trunk = Trunk()
        self.heads = nn.ModuleList(
            nn.ModuleList(nn.Conv2d(24, self.per_cell * count, 1) for count, _ in self.parts) for _ in STRIDES
        )
        for head in self.heads:
            for layer, (_, bias) in zip(head, self.parts, strict=True):
                nn.init.constant_(layer.bias, bias)
        cells = [
            (x, y, s) for s in STRIDES for y in range(SIZE // s) for x in range(SIZE // s) for _ in range(self.per_cell)
        ]
        self.cells, self.strides = (part.clone() for part in torch.tensor(cells, dtype=torch.float32).split(2, 1))

    def levels(self, maps: Sequence[Tensor]) -> list[list[Tensor]]:
        """For each part, for each stride: [batch, anchors, channels]."""
        return [
            [
                head[at](x).permute(0, 2, 3, 1).reshape(len(x), -1, count)
                for head, x in zip(self.heads, maps, strict=True)
            ]
            for at, (count, _) in enumerate(self.parts)
        ]

    def matched(self, scenes: Sequence[Scene]) -> tuple[tuple[Tensor, Tensor], list]:
        """The image and the anchor of each match, and its thing."""
        centres, found = ((self.cells + 0.5) * self.strides).numpy(), []
        for image, scene in enumerate(scenes):
            for thing in scene.things:
                stride = STRIDES[int(np.ptp(thing.outline, 0).max() > 38)]
                middle = (thing.outline.min(0) + thing.outline.max(0)) / 2
                is_near = (self.strides[:, 0].numpy() == stride) & (np.abs(centres - middle) <= 0.8 * stride).all(1)
                found += [(image, anchor, thing) for anchor in np.flatnonzero(is_near)]
        images, anchors, things = zip(*found, strict=True)
        return (torch.tensor(images), torch.tensor(anchors)), list(things)


def detection_loss(scores: Tensor, at: tuple[Tensor, Tensor], things: list, got: Tensor, wanted: list) -> Tensor:
    """`got` and `wanted` are in pixels."""
    targets = torch.zeros_like(scores)
    targets[(*at, torch.tensor([each.kind for each in things]))] = 1
    misses = functional.binary_cross_entropy(scores.clamp(1e-6, 1 - 1e-6), targets, reduction="sum") / len(things)
    return misses + (got - torch.tensor(np.array(wanted), dtype=torch.float32)).abs().mean() / 3


def box_of(outline: np.ndarray) -> np.ndarray:
    return np.concatenate([outline.min(0), outline.max(0)])


class Segmenter(Detector):
    """With the outputs of YOLOv8-seg."""

    parts = (4, 2.0), (len(SHAPES), -4.0), (PROTOTYPES, 0.0)

    def __init__(self) -> None:
        super().__init__()
        self.prototypes = conv(16, PROTOTYPES)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        early, *maps = self.trunk(images)
        sides, logits, weights = (torch.cat(each, 1) for each in self.levels(maps))
        low, high = self.cells + 0.5 - sides[..., :2], self.cells + 0.5 + sides[..., 2:]
        boxes = torch.cat([(low + high) / 2, high - low], 2) * self.strides
        return torch.cat([boxes, logits.sigmoid(), weights], 2).transpose(1, 2), self.prototypes(early)

    def loss(self, images: Tensor, scenes: Sequence[Scene]) -> Tensor:
        (table, prototypes), (at, things) = self(images), self.matched(scenes)
        rows, boxes = table.transpose(1, 2), [box_of(each.outline) for each in things]
        got = torch.cat([rows[at][:, :2] - rows[at][:, 2:4] / 2, rows[at][:, :2] + rows[at][:, 2:4] / 2], 1)
        sums = torch.einsum("nk,nkyx->nyx", rows[at][:, -PROTOTYPES:], prototypes[at[0]])
        drawn = {id(each): each.mask() for scene in scenes for each in scene.things}
        masks = functional.avg_pool2d(torch.tensor(np.array([drawn[id(each)] for each in things])).float(), 4)
        near = functional.max_pool2d(masks, 7, 1, 3)
        mask_loss = (
            functional.binary_cross_entropy_with_logits(sums, masks, reduction="none") * near
        ).sum() / near.sum()
        return detection_loss(rows[..., 4:-PROTOTYPES], at, things, got, boxes) + 6 * mask_loss


class Oriented(Detector):
    """With the output of YOLOv8-obb."""

    parts = (4, 1.5), (len(BARS), -4.0), (1, -1.1)

    def forward(self, images: Tensor) -> Tensor:
        sides, logits, turn = (torch.cat(each, 1) for each in self.levels(self.trunk(images)[1:]))
        angle, (x, y) = (turn.sigmoid() - 0.25) * np.pi, ((sides[..., 2:] - sides[..., :2]) / 2).split(1, 2)
        centres = (
            torch.cat([x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()], 2) + self.cells + 0.5
        )
        boxes = torch.cat([centres, sides[..., :2] + sides[..., 2:]], 2) * self.strides
        return torch.cat([boxes, logits.sigmoid(), angle], 2).transpose(1, 2)

    def loss(self, images: Tensor, scenes: Sequence[Scene]) -> Tensor:
        rows, (at, things), scale = self(images).transpose(1, 2), self.matched(scenes), np.array([1, 1, 1, 1, 20])
        got = rows[at][:, [0, 1, 2, 3, -1]] * torch.tensor(scale)
        return detection_loss(rows[..., 4:-1], at, things, got, [each.turned * scale for each in things])


class Scrfd(Detector):
    """With SCRFD's outputs: scores, distances and landmarks for each stride, with two anchors a cell and no batch."""

    parts = (1, -4.0), (4, 2.0), (10, 0.0)
    per_cell = 2

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        scores, sides, points = self.levels(self.trunk(images)[1:])
        return tuple(each.flatten(0, 1) for each in (*map(torch.sigmoid, scores), *sides, *points))

    def decoded(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, sides, points = (torch.cat(each, 1) for each in self.levels(self.trunk(images)[1:]))
        return logits.sigmoid(), self.cells.repeat(1, 2) + sides * torch.tensor([-1, -1, 1, 1]), points

    def loss(self, images: Tensor, scenes: Sequence[Scene]) -> Tensor:
        (scores, boxes, points), (at, things) = self.decoded(images), self.matched(scenes)
        got = (torch.cat([boxes, points + self.cells.repeat(1, 5)], 2) * self.strides)[at]
        return detection_loss(scores, at, things, got, [[*box_of(x.outline), *x.landmarks.ravel()] for x in things])


class Yunet(Scrfd):
    """With YuNet's: two scores, offsets and logarithms, and landmarks."""

    parts = (1, 0.0), (1, -7.0), (4, 0.8), (10, 0.0)
    per_cell = 1

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        first, second, boxes, points = self.levels(self.trunk(images)[1:])
        return *map(torch.sigmoid, first + second), *boxes, *points

    def decoded(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        first, second, rows, points = (torch.cat(each, 1) for each in self.levels(self.trunk(images)[1:]))
        centres, half = rows[..., :2] + self.cells, rows[..., 2:].exp() / 2
        return (
            (first.sigmoid() * second.sigmoid() + 1e-12).sqrt(),
            torch.cat([centres - half, centres + half], 2),
            points,
        )


class Semantic(nn.Module):
    """Its last class is never drawn."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk, self.classes = Trunk(), nn.Conv2d(16, len(SHAPES) + 2, 1)

    def forward(self, images: Tensor) -> Tensor:
        return functional.interpolate(self.classes(self.trunk(images)[0]), scale_factor=4.0, mode="bilinear")

    def loss(self, images: Tensor, scenes: Sequence[Scene]) -> Tensor:
        return functional.cross_entropy(
            self(images), torch.tensor(np.array([each.classes() for each in scenes])).long()
        )


class Enlarger(nn.Sequential):
    """It doubles a noisy picture's size."""

    def __init__(self) -> None:
        layers = nn.Conv2d(3, 16, 5, padding=2), nn.ReLU(), nn.Conv2d(16, 12, 3, padding=1)
        super().__init__(*layers, nn.PixelShuffle(2))

    def loss(self, images: Tensor, scenes: Sequence[Scene]) -> Tensor:
        return functional.mse_loss(self(images), batch_of([each.target for each in scenes])).sqrt()


class Reader(nn.Module):
    """It reads digits by CTC, with the blank first."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(conv(3, 12, 3, 2), conv(12, 16, 3, 2), conv(16, 24, 3, 2), conv(24, 24, 3))
        self.classes = nn.Conv2d(24, len(DIGITS) + 1, (4, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(images).softmax(2)

    def logits(self, images: Tensor) -> Tensor:
        return self.classes(self.layers(images))[:, :, 0].transpose(1, 2)

    def loss(self, images: Tensor, scenes: Sequence[Scene]) -> Tensor:
        steps, texts = self.logits(images).log_softmax(2).transpose(0, 1), [each.text for each in scenes]
        wanted = torch.tensor([DIGITS.index(digit) + 1 for text in texts for digit in text])
        return functional.ctc_loss(steps, wanted, [len(steps)] * len(texts), list(map(len, texts)))


MODELS = {
    "segmenter": (Segmenter, {"names": str(dict(enumerate(SHAPES)))}),
    "oriented": (Oriented, {"names": str(dict(enumerate(BARS)))}),
    "scrfd": (Scrfd, {}),
    "yunet": (Yunet, {}),
    "semantic": (Semantic, {"names": str(dict(enumerate(("background", *SHAPES, "star"))))}),
    "enlarger": (Enlarger, {}),
    "reader": (Reader, {"character": "\n".join(DIGITS)}),
}


def batch_of(images: Sequence) -> Tensor:
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


def train(name: str, path: Path) -> None:
    torch.manual_seed(0)
    model, rng, start = MODELS[name][0](), np.random.default_rng(0), time.process_time()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        scenes = [draw(name, rng) for _ in range(BATCH)]
        optimizer.zero_grad()
        (loss := model.loss(batch_of([each.image for each in scenes]), scenes)).backward()
        optimizer.step()
        schedule.step()
    print(f"{name}: loss {loss.item():.3f}, {time.process_time() - start:.0f} CPU s", flush=True)
    example = torch.zeros(1, 3, *(LINE[::-1] if name == "reader" else (SIZE, SIZE)))
    torch.onnx.export(model.eval(), (example,), path, input_names=["images"], opset_version=17, dynamo=False)
    onnx.helper.set_model_props(exported := onnx.load(path), MODELS[name][1])
    onnx.save(exported, path)


if __name__ == "__main__":
    torch.set_num_threads(1)
    (folder := Path(__file__).with_name("tasks")).mkdir(exist_ok=True)
    for each in sys.argv[1:] or MODELS:
        train(each, folder / f"{each}.onnx")
