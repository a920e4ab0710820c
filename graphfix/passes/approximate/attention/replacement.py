"""All that stands in for one block: linear attention and the near blurs, mixed by a 1x1 convolution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor
from graphfix.passes.approximate.attention.block import Block
from graphfix.passes.approximate.attention.blurs import near_blurs
from graphfix.passes.approximate.attention.linear import MOST_DEPTH, Design
from graphfix.passes.approximate.attention.on_maps import OnMaps, pointwise

_FEWEST_FEATURES = 2


def design_for(block: Block, size: int, *, has_products: bool, shares: np.ndarray | None = None) -> Design:
    """With `size` features a head on average, given out by `shares`."""
    heads, depth = block.heads.shape
    due = np.cumsum(np.ones(heads) if shares is None else shares + 1e-30)
    spare = np.diff(np.rint(due / due[-1] * heads * (size - _FEWEST_FEATURES)), prepend=0)
    features = tuple(_FEWEST_FEATURES + int(each) for each in spare)
    return Design(features, min(depth + (not has_products), MOST_DEPTH), has_products, block.size)


@dataclass(frozen=True)
class Replacement:
    """Matrices are [inputs and then a constant, outputs]. All but `mix` read the Concat of the block's maps."""

    design: Design
    values: np.ndarray
    """The channels that are blurred."""
    projection: np.ndarray
    """To the values of linear attention."""
    parameters: Feeds
    mix: np.ndarray

    @classmethod
    def generic(cls, block: Block, design: Design) -> Replacement:
        """For a build with no data, where only the structure counts."""
        rng, width = np.random.default_rng(0), len(design.features) * design.depth
        shapes = (block.channel_count + 1, width), (3 * block.heads.size + width + 1, block.result.shape[1])
        projection, mix = (rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for shape in shapes)
        return cls(design, block.values, projection, design.first_parameters(block.channel_count), mix)

    def features(self, build: Builder, maps: Tensor) -> Tensor:
        attended = OnMaps(build, self.design, self.parameters).attend(maps, _affine(build, maps, self.projection))
        return build.concat([*near_blurs(build, maps, self.values), attended], 1)

    def build(self, build: Builder, block: Block) -> Tensor:
        return _affine(build, self.features(build, build.concat(block.maps, 1)), self.mix)


def _affine(build: Builder, image: Tensor, matrix: np.ndarray) -> Tensor:
    return pointwise(build, image, matrix[:-1], matrix[-1])
