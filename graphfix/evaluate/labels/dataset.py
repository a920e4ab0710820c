"""Labelled images, in one form for every file format."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphfix.errors import GraphfixError, attempt_to
from graphfix.evaluate.maps import Mask
from graphfix.evaluate.predictions import TaskKind

# A class as the label file writes it: a number or a name.
ClassKey = int | str
# The share of its box that a person covers, on average, in COCO. OKS needs an area.
PERSON_SHARE_OF_BOX = 0.53


@dataclass(frozen=True)
class Wanted:
    """What a model needs of its labels."""

    task: TaskKind
    joints: int = 0

    @property
    def has_shapes(self) -> bool:
        return self.task in ("instances", "oriented")


@dataclass(frozen=True)
class TrueObject:
    label: ClassKey
    box: np.ndarray  # left, top, right, bottom
    ignored: bool = False  # a crowd, or a difficult object: neither a hit nor a miss
    keypoints: np.ndarray | None = None  # [joints, 3]: x, y, visibility
    area: float | None = None
    head_size: float | None = None
    outlines: Sequence[np.ndarray] = ()  # polygons, each [points, 2]
    mask: Mask | dict[str, Any] | None = None  # or COCO's run lengths

    def scaled(self, x: float, y: float) -> "TrueObject":
        return replace(
            self,
            box=self.box * (x, y, x, y),
            keypoints=None if self.keypoints is None else self.keypoints * (x, y, 1),
            area=self.area and self.area * x * y,
            outlines=[each * (x, y) for each in self.outlines],
            head_size=self.head_size and self.head_size * (x * y) ** 0.5,
        )

    @property
    def has_shape(self) -> bool:
        return bool(self.outlines) or self.mask is not None

    @property
    def has_joints(self) -> bool:
        return not self.ignored and self.keypoints is not None and bool(self.keypoints[:, 2].any())


@dataclass(frozen=True)
class Example:
    image: Path
    objects: Sequence[TrueObject] = ()
    # The width and height that the objects are measured against; (1, 1) for fractions.
    frame: tuple[float, float] | None = None
    label: ClassKey | None = None
    target: Path | None = None  # a depth map, a mask or a picture
    text: str | None = None

    def objects_in(self, width: int, height: int) -> Sequence[TrueObject]:
        if self.frame is None:
            return self.objects
        x, y = width / self.frame[0], height / self.frame[1]
        if self.frame != (1, 1) and abs(x / y - 1) > 0.02:
            raise GraphfixError(
                f"{self.image} is {width}x{height} when upright, but its labels are for "
                f"{self.frame[0]:g}x{self.frame[1]:g}. Was it rotated or cropped after labelling?"
            )
        return [each.scaled(x, y) for each in self.objects]


@dataclass(frozen=True)
class Dataset:
    origin: str
    examples: Sequence[Example]
    # Every class that the labels declare, in their order, with its name.
    classes: dict[ClassKey, str] = field(default_factory=dict)
    # Whether class numbers are the model's own, as in YOLO text, or arbitrary, as in COCO.
    numbered_as_model: bool = False
    joint_names: Sequence[str] = ()
    notes: Sequence[str] = ()
    # For masks: the class that a stored value stands for, where that is another number.
    renumbered: dict[int, int] = field(default_factory=dict)


def skim(path: Path) -> str:
    """The ASCII in a file, which is enough to tell whether it is meant as labels."""
    with attempt_to(f"read {path}"):
        return path.read_bytes().decode("utf-8-sig", "replace").replace("\0", "") if path.is_file() else ""


def finite(values: object) -> np.ndarray:
    """Numbers, or numbers written as text. Raises ValueError for anything else."""
    numbers = np.array(values, float)
    if not np.isfinite(numbers).all():
        raise ValueError(f"{values} is not a finite number")
    return numbers


def whole(value: object) -> int:
    number = finite(value).item()
    if number % 1:
        raise ValueError(f"{value} is not a whole number")
    return int(number)
