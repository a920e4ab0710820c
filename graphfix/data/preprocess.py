"""How a picture becomes a model input: where it is placed, and how its pixels are scaled."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from graphfix.errors import GraphfixError

FITS = ("letterbox", "stretch", "crop")
# ImageNet classifiers are scored on the middle 224 pixels of 256.
CROP_FRACTION = 0.875


@dataclass(frozen=True)
class ImageTransform:
    """Where a picture lies in the model's input: input = picture * scale + offset, as (x, y)."""

    scale: tuple[float, float]
    offset: tuple[float, float]

    def then(self, other: "ImageTransform") -> "ImageTransform":
        """Where the picture lies once its canvas is itself placed so."""
        (x, y), (left, top) = other.scale, other.offset
        return ImageTransform(
            (self.scale[0] * x, self.scale[1] * y), (self.offset[0] * x + left, self.offset[1] * y + top)
        )


AS_IT_IS = ImageTransform((1.0, 1.0), (0.0, 0.0))


@dataclass(frozen=True)
class Preprocess:
    """Fit the picture, then compute (pixel * scale - mean) / std, in the model's channel order."""

    fit: Literal["letterbox", "stretch", "crop"] = "letterbox"
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False

    def __post_init__(self) -> None:
        if self.fit not in FITS:
            raise GraphfixError(f"Unknown fit {self.fit!r}. Choose from {', '.join(FITS)}.")
        if not isinstance(self.scale, int | float) or not 0 < self.scale < math.inf:
            raise GraphfixError(f"The pixel scale must be a number above zero, not {self.scale!r}.")
        # Lists arrive from JSON and TOML; tuples keep equal settings equal.
        object.__setattr__(self, "mean", _per_channel("mean", self.mean))
        object.__setattr__(self, "std", _per_channel("std", self.std))
        if min(self.std) <= 0:
            raise GraphfixError(f"std must be above zero, not {_spell(self.std)}.")

    def describe(self) -> str:
        parts = [self.fit, "BGR" if self.bgr else "RGB"]
        if self.scale == 1:
            parts.append("0-255")
        else:
            parts.append(f"/{1 / self.scale:.5g}" if self.scale < 1 else f"x{self.scale:g}")
        if any(self.mean):
            parts.append(f"mean {_spell(self.mean)}")
        if set(self.std) != {1}:
            parts.append(f"std {_spell(self.std)}")
        return ", ".join(parts)

    def flags(self, over: "Preprocess") -> str:
        """The scaling flags that give this, for a user who now has `over`."""
        words = [f"--scale {'1' if self.scale == 1 else f'1/{1 / self.scale:.5g}'}"]
        if any(self.mean + over.mean) or set(self.std + over.std) != {1}:
            words.append(f"--mean {_spell(self.mean)} --std {_spell(self.std)}")
        if self.bgr or over.bgr:
            words.append("--bgr" if self.bgr else "--no-bgr")
        return " ".join(words)

    @property
    def has_default_scaling(self) -> bool:
        return (self.scale, set(self.mean), set(self.std)) == (Preprocess.scale, {0}, {1})

    def placement(self, picture: tuple[int, int], canvas: tuple[int, int]) -> ImageTransform:
        """Where a picture of this (width, height) lands in an input of that (width, height)."""
        ratios = canvas[0] / picture[0], canvas[1] / picture[1]
        if self.fit == "stretch":
            return ImageTransform(ratios, (0, 0))
        ratio = min(ratios) if self.fit == "letterbox" else max(ratios) / CROP_FRACTION
        width, height = (max(1, round(side * ratio)) for side in picture)
        offset = (canvas[0] - width) // 2, (canvas[1] - height) // 2
        return ImageTransform((width / picture[0], height / picture[1]), offset)


def stated_preprocess(metadata: Mapping[str, str]) -> Preprocess:
    """The default for a model with this metadata. Ultralytics crops for its classifiers, and pads for all else."""
    return Preprocess("crop" if metadata.get("task") == "classify" else "letterbox")


def _per_channel(name: str, given: object) -> tuple[float, ...]:
    values = given if isinstance(given, list | tuple) else (given,)
    if len(values) not in (1, 3) or not all(isinstance(v, int | float) and math.isfinite(v) for v in values):
        raise GraphfixError(f"{name} takes one number, or three (one for each channel), not {given!r}.")
    return tuple(float(value) for value in values)


def _spell(values: tuple[float, ...]) -> str:
    return ",".join(f"{value:g}" for value in values)


UNKNOWN = (
    "the build is calibrated on arrays, so how an image becomes its input is not known. Say it with the image flags "
    "(--fit, --scale, --mean, --std, --bgr), or give arrays"
)
USUAL_SCALINGS = (
    Preprocess(),
    Preprocess(scale=1),
    Preprocess(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    Preprocess(mean=(0.5,), std=(0.5,)),
)
