"""The arithmetic of linear attention, for any layout of its tensors.

Each head has some *features*. A feature has a gate on the keys and one on the queries, both sigmoids of a 1x1
convolution. The map is cut into *cells*. For each cell, a feature takes the mean of the values that its key gate lets
through, in the cells around. A pixel gets those means in the shares that its query gates give.

Nothing is divided. A gate is normalized by taking a logarithm from its logit, which keeps every product in the range
that int8 resolves. An NPU with no products gets sigmoid(value + logit) - sigmoid(logit), which is nearly one.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor

MOST_CELLS, MOST_DEPTH, REACH = 7, 32, 9
"""On a side of the map; the channels of a head that are kept; the side of the kernel over the cells."""
GAIN_OF_MEANS = 12.0
"""A normalized key gate is about one over this on average, which leaves it room to single out a few pixels."""
SWING = 0.7
"""How far a value of the usual size moves a sigmoid that stands in for a product."""
_LOGITS = -9.0, 5.0
_LEAST_MASS, _LEAST_SHARES = 0.01, 0.1


@dataclass(frozen=True)
class Design:
    features: tuple[int, ...]
    """How many each head has."""
    depth: int
    """The channels of each head. With no products, the last is zero, and so gives the sigmoid of the bare logit."""
    has_products: bool
    size: tuple[int, int]

    @property
    def count(self) -> int:
        return sum(self.features)

    @property
    def owners(self) -> np.ndarray:
        """[features, heads], with a 1 for each one's own."""
        return np.repeat(np.eye(len(self.features), dtype=np.float32), self.features, axis=0)

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """Of the map, halved until its pixels are the cells."""
        sizes = [self.size]
        while max(sizes[-1]) > MOST_CELLS:
            sizes.append((-(-sizes[-1][0] // 2), -(-sizes[-1][1] // 2)))
        return sizes

    @property
    def distances(self) -> np.ndarray:
        """For each tap of the kernel, its column among the parameters. Mirror images share one."""
        half = min(REACH // 2, max(self.sizes[-1]) - 1)
        away = np.abs(np.arange(-half, half + 1))
        return np.asarray(away[:, None] * (half + 1) + away)

    @property
    def less_bare(self) -> np.ndarray:
        """[depth, depth]: takes the last channel from each, if that is the bare logit's."""
        identity = np.eye(self.depth, dtype=np.float32)
        return identity if self.has_products else identity - identity[:, -1:]

    def first_parameters(self, inputs: int) -> Feeds:
        """A feature starts by matching like with like, nearby."""
        weights = np.random.default_rng(0).normal(0, 0.5 * inputs**-0.5, (inputs, self.count))
        away = np.hypot(*np.divmod(np.arange(self.distances.max() + 1), len(self.distances) // 2 + 1))
        even, near = np.ones(self.count), np.tile(-0.4 * away, (self.count, 1))
        found = {"key": weights, "key bias": -2 * even, "key level": -2.5 * even, "reach": near}
        found |= {"query": weights, "query bias": even, "query level": 0 * even}
        return {name: values.astype(np.float32) for name, values in found.items()}


class Layout(ABC):
    """Tensors have channels for each pixel, or for each cell. Parameters go by their names."""

    def __init__(self, build: Builder, design: Design) -> None:
        self.build, self.design = build, design

    def attend(self, matched: Tensor, values: Tensor) -> Tensor:
        """From the queries and keys, and `depth` channels of values for each head, to as many of results."""
        op = self.build.op
        key, query = (op("Clip", self.logits(matched, side), *_LOGITS) for side in ("key", "query"))
        mass = self.at_pixels(self.log(self.around(self.in_cells(op("Sigmoid", key))), _LEAST_MASS))
        key, query = self.less(key, mass, "key level"), op("Add", query, mass)
        query = self.less(query, self.log_by_head(op("Sigmoid", query), _LEAST_SHARES), "query level")
        return self.shared_out(self.gated_means(values, key), query)

    @abstractmethod
    def logits(self, matched: Tensor, side: str) -> Tensor: ...

    @abstractmethod
    def less(self, logits: Tensor, logarithm: Tensor, level: str) -> Tensor:
        """logits - logarithm + level."""

    @abstractmethod
    def in_cells(self, pixels: Tensor) -> Tensor:
        """Means. A cell that overhangs the map has zeros there."""

    @abstractmethod
    def around(self, cells: Tensor) -> Tensor:
        """Means over the cells nearby, weighted by the softmax of each feature's "reach"."""

    @abstractmethod
    def at_pixels(self, cells: Tensor) -> Tensor: ...

    @abstractmethod
    def log(self, values: Tensor, floor: float) -> Tensor:
        """Of values from 0 to 1, plus the floor."""

    @abstractmethod
    def log_by_head(self, values: Tensor, floor: float) -> Tensor:
        """Likewise, but each feature gets that of its head's sum."""

    @abstractmethod
    def gated_means(self, values: Tensor, logits: Tensor) -> Tensor:
        """`around` of `in_cells` of each feature's gated values, times `GAIN_OF_MEANS`."""

    @abstractmethod
    def shared_out(self, means: Tensor, logits: Tensor) -> Tensor:
        """Each head's sum of its features' gated means."""
