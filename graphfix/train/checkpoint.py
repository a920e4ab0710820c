"""The state of a recovery, and the file that lets it go on after a kill."""

from __future__ import annotations

import glob
import io
from dataclasses import dataclass, field
from pathlib import Path

import torch

from graphfix.errors import GraphfixError, OldCheckpoint, read_file
from graphfix.ir.files import write_whole
from graphfix.train.optimizer import State
from graphfix.train.student import Weights
from graphfix.train.workers import Workers

FORMAT = "graphfix-recovery"
FORMAT_VERSION = 2
_REMEDY = "delete it to start afresh"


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
    curvatures: dict[str, State] = field(default_factory=dict)
    """For gradual pruning, by layer."""
    pruned_share: float = 0.0
    """Of its rounds."""
    pruned_at: int = 0
    """The step of its latest round."""
    losses_when_pruned: list[float] = field(default_factory=list)
    """On the held-back samples, just after its last round."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: TrainingState
    network: bytes
    """What the state trains, in its caller's own form."""

    def save(self) -> None:
        content = io.BytesIO()
        network = torch.frombuffer(bytearray(self.network), dtype=torch.uint8)
        torch.save(
            {"format": FORMAT, "format_version": FORMAT_VERSION, "network": network, **vars(self.state)}, content
        )
        write_whole(self.path, content.getvalue())

    @classmethod
    def read(cls, path: Path, workers: Workers) -> Checkpoint | None:
        """The first process's file, if it has one. Only tensors and plain values are ever loaded."""
        content = workers.from_first(read_file(path) if workers.rank == 0 and path.exists() else None)
        if content is None:
            return None
        try:
            stored = torch.load(io.BytesIO(content), workers.device, weights_only=True)
            kind, version = stored.pop("format"), stored.pop("format_version")
        except Exception as error:  # torch's errors for a damaged file share no base class.
            raise damaged(path) from error
        if kind != FORMAT or version != FORMAT_VERSION:
            raise GraphfixError(f"{path} has format version {version}; this graphfix reads {FORMAT_VERSION}; {_REMEDY}")
        try:
            network = stored.pop("network").cpu().numpy().tobytes()
            return cls(path, TrainingState(**stored), network)
        except (AttributeError, KeyError, TypeError) as error:
            raise damaged(path) from error

    def state_for(self, weights: Weights) -> TrainingState:
        if [tensor.shape for tensor in self.state.weights] != [tensor.shape for tensor in weights]:
            raise GraphfixError(f"{self.path} does not fit this network; {_REMEDY}")
        return self.state


def refuse_version_1(output: Path) -> None:
    """Such a checkpoint holds only weights, and only its own release can tell its name or make its network."""
    for path in sorted(output.parent.glob(f"{glob.escape(output.name)}.recovery-*.pt")):
        try:
            version = torch.load(path, "meta", weights_only=True)["format_version"]
        except Exception:  # Another run's, which that run will report.
            continue
        if version == 1:
            raise OldCheckpoint(path)


def damaged(path: Path) -> GraphfixError:
    return GraphfixError(f"{path} is not a recovery checkpoint, or is damaged; {_REMEDY}")
