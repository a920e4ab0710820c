"""What a model made of one picture: as arrays, as JSON's types, as a line of text, and drawn."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphfix.evaluate.confidence import probabilities
from graphfix.evaluate.maps import UNSEEN, Mask
from graphfix.evaluate.naming import text_of
from graphfix.evaluate.predictions import (
    ClassMap,
    ClassScores,
    DepthMap,
    Objects,
    Picture,
    Prediction,
    TextLine,
    task_of,
)
from graphfix.report.drawing import MOST_CLASSES, class_name, drawn


@dataclass(frozen=True)
class Result:
    picture: np.ndarray
    """[height, width, 3] of RGB."""
    prediction: Prediction
    """In the picture's own pixels."""
    names: Mapping[int, str]
    path: Path | None = None
    frame: int | None = None
    """Of a video, from 0."""

    @property
    def size(self) -> tuple[int, int]:
        return self.picture.shape[1], self.picture.shape[0]

    def draw(self, title: str = "") -> np.ndarray:
        """A new RGB picture."""
        return drawn(self.picture, self.prediction, self.names, title)

    def as_dict(self) -> dict[str, Any]:
        """An entry of `graphfix predict --json`."""
        place = {"image": self.path and str(self.path)} | ({} if self.frame is None else {"frame": self.frame})
        return (
            place | {"width": self.size[0], "height": self.size[1], "task": task_of(self.prediction)} | self.findings()
        )

    def findings(self) -> dict[str, Any]:
        """As `run_model` prints them."""
        match found := self.prediction:
            case Objects():
                return {"objects": [self._object(found, at) for at in range(len(found.scores))]}
            case ClassScores():
                chances = probabilities(found)
                best = np.argsort(-chances, kind="stable")[:MOST_CLASSES]
                return {"classes": [self._class(at) | {"score": _plain(chances[at])} for at in best]}
            case ClassMap(classes):
                masks = ((at, Mask.cut_from(classes == at)) for at in self._pixel_counts(classes))
                return {
                    "regions": [self._class(at) | {"pixels": each.area, "mask": self._runs(each)} for at, each in masks]
                }
            case DepthMap(values, kind):
                return {"depth": {"kind": kind, "min": _plain(np.nanmin(values)), "max": _plain(np.nanmax(values))}}
            case TextLine(classes, score):
                text = text_of(found, self.names) if self.names else None
                return {"line": {"text": text, "classes": list(classes), "score": _plain(score)}}
        assert isinstance(found, Picture)
        return {"picture": dict(zip(("channels", "height", "width"), found.pixels.shape, strict=True))}

    def describe(self) -> str:
        match found := self.prediction:
            case Objects():
                counts = Counter(found.classes.tolist()).most_common()
                return ", ".join(f"{count} {class_name(self.names, at)}" for at, count in counts) or "nothing"
            case ClassScores():
                best = self.findings()["classes"][:3]
                return ", ".join(f"{class_name(self.names, each['class'])} {each['score']:.2f}" for each in best)
            case ClassMap(classes):
                counts = Counter(self._pixel_counts(classes)).most_common(MOST_CLASSES)
                return ", ".join(f"{class_name(self.names, at)} {count / classes.size:.1%}" for at, count in counts)
            case DepthMap(values, kind):
                return f"{kind} depth from {np.nanmin(values):.3g} to {np.nanmax(values):.3g}"
            case TextLine(classes, score):
                return f"{text_of(found, self.names) if self.names else f'classes {list(classes)}'} ({score:.2f})"
        assert isinstance(found, Picture)
        return f"a picture of {found.pixels.shape[2]}x{found.pixels.shape[1]}"

    @staticmethod
    def _pixel_counts(classes: np.ndarray) -> dict[int, int]:
        counts = np.bincount(classes.ravel(), minlength=UNSEEN)[:UNSEEN]
        return {int(at): int(counts[at]) for at in np.flatnonzero(counts)}

    def _class(self, number: int) -> dict[str, Any]:
        return {"class": int(number)} | ({"name": self.names[number]} if number in self.names else {})

    def _runs(self, mask: Mask) -> dict[str, Any]:
        return {"size": list(self.size[::-1]), "counts": mask.runs(self.size)}

    def _object(self, found: Objects, at: int) -> dict[str, Any]:
        entry = {"box": _plain(found.boxes[at]), **self._class(found.classes[at]), "score": _plain(found.scores[at])}
        if found.angles is not None:
            entry["angle"] = _plain(found.angles[at])
        if found.keypoints is not None:
            entry["keypoints"] = _plain(found.keypoints[at])
        if found.masks is not None:
            entry["mask"] = self._runs(found.mask(at))
        return entry


def _plain(values: Any) -> Any:
    """With a float32's digits. JSON has no infinity and no NaN."""
    if np.ndim(values):
        return list(map(_plain, values))
    return float(f"{values:.7g}") if np.isfinite(values) else None
