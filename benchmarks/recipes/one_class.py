"""Trains YOLOv3 on MobileNet to find one small shape, and prunes 84% of it, for the Ethos-N78 and the Jetson TX2.

    python benchmarks/recipes/one_class.py -o FOLDER

It needs the extra `train`, and draws its own scenes.
"""

import io
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import scenes
import torch
from PIL import Image
from steps import Recipe, graphfix, metrics
from torch import Tensor
from torch.nn import functional
from trainable import Trainable, with_batch_norms
from training import Lesson, train

from models.builders.yolov3 import yolov3_mobilenet

SIDE, RATIO, CYCLE_SHARE = 416, 0.842, 0.48
ANCHORS = np.array([11, 13, 15, 17, 20, 23, 27, 31, 36])
"""The sides of squares, finest grid first."""
SOURCE_STEPS = 3000
RECOVERY_STEPS = {"ethos-n78": 4000, "jetson-tx2": 1000}
"""The Ethos-N78's build loses more of its first layers, to halve its cycles."""
_SOURCE_SEED, _TRAIN_SEED, _VAL_SEED = 0, 1, 2
_NEAR_ENOUGH = 1.25
"""An anchor learns the objects whose side is within this factor of its own."""


def lesson(steps: int) -> Lesson:
    """Small and crowded scenes teach more for the same work, so only the last are like those that are scored."""

    def of_step(step: int) -> tuple[Tensor, partial[Tensor]]:
        rng = np.random.default_rng([_SOURCE_SEED, step])
        side, count, crowding = (96, 12, 4) if step < 0.6 * steps else (192, 4, 3)
        side, count, crowding = (side, count, crowding) if step < 0.93 * steps else (SIDE, 2, 1.5)
        drawn = [scenes.draw_scene(rng, side, crowding) for _ in range(count)]
        pixels = np.stack([np.asarray(Image.open(io.BytesIO(jpeg))) for jpeg, _ in drawn])
        return torch.tensor(pixels).permute(0, 3, 1, 2) / 255, partial(loss, [boxes for _, boxes in drawn], side)

    return of_step


def loss(boxes: Sequence[np.ndarray], side: int, outputs: Sequence[Tensor]) -> Tensor:
    """YOLOv3's: an object belongs to the cell that holds its centre."""
    corners, images = np.concatenate(boxes), np.repeat(np.arange(len(boxes)), list(map(len, boxes)))
    centres, sides = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    total, cross_entropy = torch.zeros(()), partial(functional.binary_cross_entropy_with_logits, reduction="sum")
    for output, anchors in zip(reversed(outputs), ANCHORS.reshape(3, 3), strict=True):
        grid, growth = output.unflatten(1, (3, 6)), np.log(sides[:, None] / anchors[:, None])
        objects, slots = np.nonzero(np.abs(growth.mean(2)) < np.log(_NEAR_ENOUGH))
        offsets, cells = np.modf(centres[objects] * grid.shape[3] / side)
        columns, rows = cells.astype(int).T
        own, present = grid[images[objects], slots, :, rows, columns], torch.zeros_like(grid[:, :, 4])
        present[images[objects], slots, rows, columns] = 1
        moves = (
            (own[:, :2].sigmoid() - torch.tensor(offsets)).abs() * side / grid.shape[3] / torch.tensor(sides[objects])
        )
        boxes_error = 2 * moves.sum() + (own[:, 2:4] - torch.tensor(growth[objects, slots])).abs().sum()
        total = total + 2 * boxes_error + cross_entropy(grid[:, :, 4], present) + functional.softplus(-own[:, 5]).sum()
    return total / max(len(corners), 1)


@torch.no_grad()
def start_nearly_linear(network: Trainable) -> None:
    """Through so many layers with no shortcut, random filters would leave nothing of the image to learn from."""
    generator = torch.Generator().manual_seed(_SOURCE_SEED)
    for layer in network.layers():
        weights = layer.parameters[0]
        if layer.is_last:
            weights.mul_(0.05)
            layer.parameters[1].copy_(torch.tensor([0, 0, 0, 0, -5.0, 3.0]).repeat(3))  # Nearly every cell is empty.
        elif layer.op == "BatchNormalization":
            layer.parameters[1].fill_(1)
        elif weights.shape[1] == 1:
            weights.mul_(0.3)[:, 0, 1, 1] += 1
        elif weights.shape[2] == 1:
            for block in weights.chunk(layer.groups):
                torch.nn.init.orthogonal_(block, generator=generator)


def train_source(recipe: Recipe, path: Path) -> None:
    model = with_batch_norms(yolov3_mobilenet(SIDE, SIDE, classes=1))
    onnx.helper.set_model_props(model, {"names": str({0: scenes.NAME})})
    network = Trainable(model)
    start_nearly_linear(network)
    torch.set_num_threads(recipe.jobs)
    steps = recipe.steps(SOURCE_STEPS)
    onnx.save(train(network, lesson(steps), steps, 3e-3, recipe.folder / "source.pt"), path)


def main() -> None:
    recipe = Recipe(__doc__)
    labelled = recipe.once("train", partial(scenes.write_labelled, count=2000, seed=_TRAIN_SEED, side=SIDE))
    val = recipe.once("val", partial(scenes.write_labelled, count=400, seed=_VAL_SEED, side=SIDE))
    source = recipe.once("source.onnx", partial(train_source, recipe))
    model = (source, "--calib", labelled / "images")
    scored = (*model, "--data", val, "--anchors", ",".join(map(str, ANCHORS.repeat(2))))
    scores = {}
    for target, suffix in (("ethos-n78", ""), ("jetson-tx2", "-jetson-tx2")):
        whole = recipe.build(f"unpruned{suffix}", *scored, "--target", target)
        budget = ("--max-cycles", round(CYCLE_SHARE * whole["estimated_cycles"])) if whole["estimated_cycles"] else ()
        goal = ("--target", target, "--prune", RATIO, *budget, "--jobs", recipe.jobs)
        sweep = partial(graphfix, "sensitivity", *model, *goal, "--no-config", "-o")
        plan = recipe.once(f"sweep{suffix}", sweep) / "plan.json"
        training = ("--labels", labelled, "--recover", recipe.steps(RECOVERY_STEPS[target]))
        pruned = recipe.build(f"build{suffix}", *scored, "--target", target, "--plan", plan, *training)
        scores |= {"source": metrics(whole, "source"), f"unpruned{suffix}": _row(whole), f"build{suffix}": _row(pruned)}
    recipe.finish(scores)


def _row(report: dict[str, Any]) -> dict[str, float | None]:
    sizes = {"parameters": report["size"]["parameters"], "macs": sum(stage["macs"] for stage in report["stages"])}
    return metrics(report, "build") | sizes | {"estimated_cycles": report["estimated_cycles"]}


if __name__ == "__main__":
    main()
