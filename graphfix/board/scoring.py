"""Scores the library on a board beside other models, on the same data."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from graphfix.board.predictor import BoardPredictor
from graphfix.board.protocol import Link, Request
from graphfix.data.images import read_image
from graphfix.data.inputs import Feeds
from graphfix.data.preprocess import AS_IT_IS
from graphfix.data.samples import image_files, read_samples
from graphfix.evaluate.labels.discover import find_labels
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import Prediction, in_picture
from graphfix.evaluate.predictor import Predictor
from graphfix.evaluate.scoring import Score, scores_of
from graphfix.evaluate.without_labels import agreement_with_the_first


class Scoring:
    """The last of `predictors` is the build's simulation. With no labels, the first one stands in for them."""

    def __init__(self, predictors: Sequence[Predictor], data: Path, options: EvalOptions) -> None:
        self._predictors, self._data, self._options = predictors, data, options
        self._simulated = simulated = predictors[-1]
        dataset, self._samples, self._notes = find_labels(data, simulated.wanted), None, list[str]()
        if dataset:
            self.images = [example.image for example in dataset.examples]
        else:
            self._samples, self._notes = read_samples(
                data, simulated.runner.inputs, simulated.preprocess, options.limit
            )
            self.images = image_files(self._samples)

    def write_requests(self, add: Callable[[Request], None], progress: Callable[[int, int], None]) -> None:
        """All that `scores` will ask."""
        board = BoardPredictor(self._simulated, add)
        if self._samples is None:
            scores_of([board], self._data, self._options, progress)
        else:
            for _ in self._findings([board], self._samples, progress):
                pass

    def scores(self, link: Link, progress: Callable[[int, int], None]) -> list[Score]:
        """The board's comes last."""
        every = [*self._predictors, BoardPredictor(self._simulated, link.ask)]
        if self._samples is None:  # The board is asked first, since it is what may fail.
            return scores_of(every[::-1], self._data, self._options, progress)[::-1]
        found = agreement_with_the_first(every, self._findings(every, self._samples, progress))
        kind, decoder, count = self._simulated.kind, self._simulated.decoder.name, len(self._samples)
        return [Score(kind, decoder, each, count, None, tuple(self._notes)) for each in found]

    def _findings(
        self, predictors: Sequence[Predictor], samples: Sequence[Feeds], progress: Callable[[int, int], None]
    ) -> Iterator[list[Prediction]]:
        for at in range(len(samples)):
            if self.images:
                picture = read_image(self.images[at])
                yield [each.on_picture(picture) for each in predictors]
            else:
                yield list(map(partial(_on_its_input, feeds=samples[at]), predictors))
            progress(at + 1, len(samples))


def _on_its_input(predictor: Predictor, feeds: Feeds) -> Prediction:
    """With maps of the input's size, as the library gives them."""
    found, size = predictor.on_feeds(feeds), predictor.input.size
    return found if isinstance(predictor, BoardPredictor) else in_picture(found, AS_IT_IS, size, size)
