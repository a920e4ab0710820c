"""What a decoder is."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphfix.evaluate.decoders.evidence import Evidence, Outputs
from graphfix.evaluate.decoders.tables import Selection, Tables
from graphfix.evaluate.predictions import Layout, ModelInfo, Objects, Prediction


@dataclass(frozen=True)
class Decoder:
    name: str
    read: Callable[[Outputs, ModelInfo], Tables | Prediction]
    """A built-in one gives `Tables`. It takes traced arrays too, and so becomes a graph for C and for training."""
    fits: Callable[[Outputs, ModelInfo], object] = lambda outputs, model: False
    """Whether a blank picture's outputs make it worth trying. It may raise ValueError for no."""
    study: Callable[[Evidence], Layout | None] = lambda evidence: None
    """Raises ValueError unless the evidence bears it out. `read` gets the result as `ModelInfo.layout`."""
    check_guess: Callable[[Evidence, Layout], object] = lambda evidence, layout: None
    """Likewise for what more it needs, unless the user or the metadata named it."""
    class_scores: Callable[[Outputs, Outputs, ModelInfo], list[np.ndarray]] | None = None
    """Of arrays shaped like the outputs, and those: views of the former with a class at each place of the last axis."""
    stated_as: str | None = None
    """The `task` in Ultralytics' metadata that names it."""
    takes_any_shape: bool = False
    """So that its objections say nothing about a model that did not name it."""

    def __call__(self, outputs: Outputs, model: ModelInfo, selection: Selection | None = None) -> Prediction:
        found, selection = self.read(outputs, model), selection or Selection()
        if isinstance(found, Tables):
            return found.prediction(model.size, selection)
        if isinstance(found, Objects) and selection != Selection():  # For scoring, a user's decoder has chosen.
            return found.only(found.scores > selection.confidence)
        return found
