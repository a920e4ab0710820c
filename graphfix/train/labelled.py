"""A labelled training set, as recovery takes it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.evaluate.predictions import Objects
from graphfix.ir.network import Network

Truth = Objects | int
"""A class, or objects in the input's pixels. An object with a score of 0 is neither a hit nor a miss."""


@dataclass(frozen=True)
class Labelled:
    count: int
    read: Callable[[int, np.random.Generator | None], tuple[Feeds, Truth]]
    """With a generator, the picture is zoomed and moved at random."""
    decoder: Network | None
    """From a detector's outputs to its boxes, scores and any keypoints, with a row for each anchor."""
    images_digest: str
    truths_digest: str

    @property
    def held_back(self) -> int:
        """So many of the first examples only judge the training."""
        return min(max(self.count // 8, 1), 32)
