"""What can be learnt of a model by running it: on a blank input, on some samples, and on those mirrored or shifted."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from graphfix.data.inputs import Feeds, InputSpec, pixels_of
from graphfix.data.preprocess import ImageTransform, Preprocess
from graphfix.data.views import mirrored, viewed
from graphfix.evaluate.predictions import ModelInfo
from graphfix.ir.cores import side_by_side

Outputs = Sequence[np.ndarray]
_SHIFT = 0.07
"""Of the input's sides. It is no whole number of cells, at any usual size."""
_ZOOM = 0.85


class Unsure(ValueError):
    """The outputs may be a decoder's, but the user must say more. The message names the flag."""


@dataclass(frozen=True)
class Evidence:
    """Each run is made when it is first asked for."""

    model: ModelInfo
    image: InputSpec
    run: Callable[[Feeds], Outputs]
    blank: Outputs
    samples: Sequence[Feeds]
    preprocess: Preprocess | None = None
    head: frozenset[str] | None = None
    """The operators after the last layers with weights, if the graph is at hand."""
    box_format: str | None = None
    """As the user gave it."""
    known: list[Outputs] = field(default_factory=list)
    """The runs of the first samples."""

    @cached_property
    def runs(self) -> list[Outputs]:
        return [*self.known, *side_by_side(self.run, self.samples[len(self.known) :])] or [self.blank]

    @cached_property
    def pictures(self) -> list[np.ndarray]:
        """Of the samples, as [channels, height, width] in the model's order, from 0 to 255."""
        return [pixels_of(feeds[self.image.name], self.image, self.preprocess) for feeds in self.samples]

    @cached_property
    def mirrored(self) -> list[Outputs]:
        return self._on_views(mirrored)

    @cached_property
    def shifted(self) -> list[Outputs]:
        """With each sample at `shift`."""
        return self._on_views(lambda tensor, spec: viewed(tensor, spec, self.shift))

    @property
    def shift(self) -> ImageTransform:
        return ImageTransform((_ZOOM, _ZOOM), (2 * _SHIFT * self.image.size[0], _SHIFT / 4 * self.image.size[1]))

    def has_any(self, operators: Iterable[str]) -> bool | None:
        """None if the head is not known."""
        return None if self.head is None else not self.head.isdisjoint(operators)

    def _on_views(self, view: Callable[[np.ndarray, InputSpec], np.ndarray]) -> list[Outputs]:
        name = self.image.name
        return side_by_side(self.run, (feeds | {name: view(feeds[name], self.image)} for feeds in self.samples))
