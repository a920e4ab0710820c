"""The state of a recovery, and the file that lets it go on after a kill."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from pathlib import Path

import torch

from graphfix.errors import GraphfixError
from graphfix.ir.files import write_whole
from graphfix.train.optimizer import State
from graphfix.train.student import Weights

FORMAT = "graphfix-recovery"
FORMAT_VERSION = 1


@dataclass
class TrainingState:
    weights: Weights
    average: Weights
    """A running average of `weights`, which is what gets checked and kept."""
    moments: list[State]
    best: Weights | None = None
    """None while no state has beaten the build without recovery."""
    best_step: int = 0
    step: int = 0
    seconds: float = 0.0
    is_settling: bool = False
    history: list[dict[str, float]] = field(default_factory=list)

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        torch.save({"format": FORMAT, "format_version": FORMAT_VERSION, **vars(self)}, content)
        return content.getvalue()

    def save(self, path: Path) -> None:
        write_whole(path, self.to_bytes())

    def resumed(self, content: bytes, path: Path) -> TrainingState:
        """The stored state in place of this fresh one. Only tensors and plain values are ever loaded."""
        remedy = "delete it to start afresh"
        try:
            stored = torch.load(io.BytesIO(content), self.weights[0].device, weights_only=True)
            kind, version = stored.pop("format"), stored.pop("format_version")
        except Exception as error:  # torch's errors for a damaged file share no base class.
            raise GraphfixError(f"{path} is not a recovery checkpoint, or is damaged; {remedy}") from error
        if (kind, version) != (FORMAT, FORMAT_VERSION):
            raise GraphfixError(f"{path} has format version {version}; this graphfix reads {FORMAT_VERSION}; {remedy}")
        shapes = [tensor.shape for tensor in self.weights]
        if stored.keys() != vars(self).keys() or [tensor.shape for tensor in stored["weights"]] != shapes:
            raise GraphfixError(f"{path} does not fit this network; {remedy}")
        return TrainingState(**stored)


def read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise GraphfixError(f"cannot read {path}: {error.strerror}") from error
