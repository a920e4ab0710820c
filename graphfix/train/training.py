"""What one phase of a recovery is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.data.samples import Calibration
from graphfix.evaluate.dense import DenseDecoder
from graphfix.evaluate.task import Task
from graphfix.ir.network import Network
from graphfix.ir.stage import Stage
from graphfix.passes.compress.prune.gradual import Goal
from graphfix.quantize.stage import IntegerStage
from graphfix.train.labelled import Labelled
from graphfix.train.record import Recovery

Trained = dict[str, IntegerStage | Network]


@dataclass(frozen=True)
class Training:
    """The stages are to imitate `teacher` on `data`."""

    teacher: Network
    """The source model, or the network that a float phase left."""
    stages: Sequence[Stage]
    integer: Mapping[str, IntegerStage]
    data: Calibration
    task: Task
    seed: int
    is_compressed: bool
    labelled: Labelled | None = None
    pruning: Goal | None = None
    """To do on the way, in the one float stage that trains."""
    earlier: Recovery | None = None
    """The phase before this one."""
    decoder: DenseDecoder | None = None


@dataclass(frozen=True)
class Result:
    trained: Trained
    """Empty if training did not help."""
    record: Recovery
    removed: Mapping[str, np.ndarray]
    """By tensor, whether each channel has been pruned. Nothing reads those any more."""
