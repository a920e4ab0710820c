"""Starts a recovery for the pipeline. torch is imported only once there is something to train."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from importlib.metadata import version
from pathlib import Path

import onnx

from graphfix.config.budget import Budget
from graphfix.config.options import Options
from graphfix.config.plan import Plan
from graphfix.data.samples import Calibration
from graphfix.ir.convert import from_onnx
from graphfix.ir.network import Network
from graphfix.partition.stages import Stage
from graphfix.quantize.stage import IntegerStage
from graphfix.train.record import Recovery

_NO_EFFECT_ON_TRAINING = ("recover", "max_drop", "dump_after", "tvmc", "tvmc_timeout", "host", "optimize")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    options: Options
    """Those that rebuild the network that it trains."""


def find_checkpoint(output: Path, model: onnx.ModelProto, options: Options, data: Calibration) -> Checkpoint:
    """The one that this run resumes, or will write."""
    path = checkpoint_path(output, model, options, data)
    if options.plan is not None:
        return Checkpoint(path, options)
    if path.exists():  # From the first release, which folded no stem unless a plan said so.
        return Checkpoint(path, replace(options, plan=Plan()))
    return Checkpoint(path.with_suffix(".2.pt"), options)


def checkpoint_path(output: Path, model: onnx.ModelProto, options: Options, data: Calibration) -> Path:
    """Beside the build, and named after all that went into it, so that no other run resumes or replaces it."""
    settings = [getattr(options, f.name) for f in fields(options) if f.name not in _NO_EFFECT_ON_TRAINING]
    digest = hashlib.sha256(model.SerializeToString(deterministic=True))
    digest.update(repr([version("graphfix"), settings, len(data.fit)]).encode())
    for feeds in [*data.check, data.fit[0], data.fit[-1]]:
        for array in feeds.values():
            digest.update(array.tobytes())
    folder = output.resolve()
    return folder.with_name(f"{folder.name}.recovery-{digest.hexdigest()[:12]}.pt")


def recover(
    model: onnx.ModelProto,
    stages: Sequence[Stage],
    integer: Mapping[str, IntegerStage],
    data: Calibration,
    options: Options,
    checkpoint: Path,
    progress: Callable[[str, float], None],
) -> tuple[dict[str, IntegerStage | Network], Recovery]:
    """`model` is the normalized source. Under `torchrun`, every process but the first exits when training ends."""
    from graphfix.train.recovery import distil

    assert options.recover is not None
    budget = Budget.parse(options.recover)
    result = distil(
        from_onnx(model), stages, integer, data, budget, options.seed, options.changes_layers, checkpoint, progress
    )
    if result is None:
        raise SystemExit(0)
    return result
