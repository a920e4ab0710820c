"""Generate labelled scenes for the small models in `tasks/`, and write them in each task's usual label format."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIZE, LINE = 96, (128, 32)
SHAPES, BARS, DIGITS = ("circle", "square", "triangle"), ("plain", "striped"), "0123456789"
LANDMARKS = np.array([(-0.2, -0.15), (0.2, -0.15), (0, 0.05), (-0.17, 0.25), (0.17, 0.25)])


@dataclass
class Thing:
    kind: int
    outline: np.ndarray
    turned: tuple[float, ...] = ()
    """Its centre, sides and angle."""
    landmarks: np.ndarray | None = None

    def mask(self) -> np.ndarray:
        image = Image.new("L", (4 * SIZE, 4 * SIZE))
        ImageDraw.Draw(image).polygon((4 * self.outline).ravel().tolist(), 255)
        return np.asarray(image.reduce(4)) > 127


@dataclass
class Scene:
    image: Image.Image
    things: list[Thing] = field(default_factory=list)
    text: str = ""
    target: Image.Image | None = None

    def classes(self) -> np.ndarray:
        return sum(((each.kind + 1) * each.mask() for each in self.things), np.zeros((SIZE, SIZE), int)).astype(
            np.uint8
        )


def _ground(rng: np.random.Generator, size: tuple[int, int]) -> tuple[Image.Image, np.ndarray]:
    colour = rng.uniform(40, 215, 3)
    blotches = np.clip(colour + rng.normal(0, 18, (4, 4, 3)), 0, 255).astype(np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC), colour


def _unlike(other: np.ndarray, rng: np.random.Generator) -> tuple[int, ...]:
    while np.abs((colour := rng.integers(0, 256, 3)) - other).mean() < 70:
        continue
    return tuple(colour.tolist())


def _turned(points: np.ndarray, angle: float) -> np.ndarray:
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _ring(corners: int, start: float = 0.0) -> np.ndarray:
    angles = start + 2 * np.pi * np.arange(corners) / corners
    return np.stack([np.cos(angles), np.sin(angles)], 1) / 2


def _things(rng: np.random.Generator, style: str) -> Scene:
    """Drawn at twice the size, which is the target of the model that enlarges."""
    large, ground = _ground(rng, (2 * SIZE, 2 * SIZE))
    pen, things, taken = ImageDraw.Draw(large), [], []
    for _ in range(5):
        side, colour = rng.uniform(24, 46), _unlike(ground, rng)
        centre = rng.uniform(side / 2 + 2, SIZE - side / 2 - 2, 2)
        if any(np.linalg.norm(centre - other) < (side + reach) / 2 + 3 for other, reach in taken):
            continue
        taken.append((centre, side))
        if style == "bars":
            angle, sides = rng.uniform(-0.6, 0.6), side * np.array([0.9, rng.uniform(0.35, 0.5)])
            outline = centre + _turned(_ring(4, -3 * np.pi / 4) * 2**0.5 * sides, angle)
            thing = Thing(int(rng.integers(len(BARS))), outline, (*centre, *sides, angle))
        elif style == "faces":
            thing = Thing(
                0, centre + side * _ring(24), landmarks=centre + side * _turned(LANDMARKS, rng.uniform(-0.4, 0.4))
            )
        else:
            kind = int(rng.integers(len(SHAPES)))
            thing = Thing(kind, centre + side * (_ring(24), _ring(4, np.pi / 4), _ring(3, -np.pi / 2))[kind])
        pen.polygon((2 * thing.outline).ravel().tolist(), colour)
        other = _unlike(np.array(colour), rng)
        if style == "bars" and thing.kind:
            pen.line((thing.outline[[0, 1]] + thing.outline[[3, 2]]).ravel().tolist(), other, 8)
        for x, y in () if thing.landmarks is None else 2 * thing.landmarks:
            pen.ellipse((x - 4, y - 4, x + 4, y + 4), other)
        things.append(thing)
    return Scene(large.reduce(2), things, target=large)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _line(rng: np.random.Generator) -> Scene:
    image, ground = _ground(rng, LINE)
    text, left, colour = "".join(rng.choice(list(DIGITS), rng.integers(3, 7))), rng.uniform(2, 12), _unlike(ground, rng)
    for digit in text:
        ImageDraw.Draw(image).text((left, rng.uniform(0, 4)), digit, colour, _font(int(rng.integers(20, 26))))
        left += rng.uniform(15, 19)
    return Scene(image, text=text)


def _noisy(scene: Scene, rng: np.random.Generator) -> Scene:
    pixels = np.asarray(scene.image) + rng.normal(0, 8, (SIZE, SIZE, 3))
    return Scene(Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)), target=scene.target)


def draw(model: str, rng: np.random.Generator) -> Scene:
    """A scene for the model of this name."""
    if model == "reader":
        return _line(rng)
    scene = _things(rng, {"oriented": "bars", "scrfd": "faces", "yunet": "faces"}.get(model, "shapes"))
    return _noisy(scene, rng) if model == "enlarger" else scene


def write_labelled(model: str, root: Path, count: int, seed: int) -> Path:
    """The seed 0 is the training's."""
    rng, rows = np.random.default_rng(seed), []
    labels = root / {"semantic": "masks", "enlarger": "targets", "reader": "images"}.get(model, "labels")
    for folder in (root / "images", labels):
        folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        scene, name = draw(model, rng), f"{index:03}.png"
        scene.image.save(root / "images" / name, compress_level=1)
        if model == "reader":
            rows.append(f"images/{name}\t{scene.text}\n")
        elif model == "semantic":
            Image.fromarray(scene.classes()).save(labels / name)
        elif model == "enlarger" and scene.target:
            scene.target.save(labels / name, compress_level=1)
        else:
            lines = (f"{x.kind} " + " ".join(f"{v:.5f}" for v in x.outline.ravel() / SIZE) + "\n" for x in scene.things)
            (labels / f"{index:03}.txt").write_text("".join(lines))
    if rows:
        (root / "labels.tsv").write_text("".join(rows))
    return root
