from dataclasses import dataclass, field

import numpy as np
import pytest

from graphfix.data.inputs import InputSpec


@dataclass
class FunctionRunner:
    """A model whose outputs are a Python function of its one image input."""

    function: object
    shape: tuple = (1, 3, 64, 64)
    metadata: dict = field(default_factory=dict)

    @property
    def inputs(self):
        return [InputSpec("x", self.shape, "float32")]

    def run(self, feeds):
        outputs = found if isinstance(found := self.function(feeds["x"]), tuple) else (found,)
        return {f"y{at or ''}": np.asarray(each, np.float32) for at, each in enumerate(outputs)}


@pytest.fixture
def runner():
    return FunctionRunner


@pytest.fixture
def colour_detector():
    """Boxes the red pixels as class 0 and the green pixels as class 1, in YOLOv8's layout."""

    def make(shift=0, metadata=None):
        def detect(x):
            output = np.zeros((1, 6, 84))
            for channel in (0, 1):
                rows, columns = np.nonzero(x[0, channel] > 0.5)
                if len(rows):
                    low = np.array([columns.min(), rows.min()])
                    high = np.array([columns.max(), rows.max()]) + 1
                    output[0, :4, channel] = [*((low + high) / 2 + (shift, 0)), *(high - low)]
                    output[0, 4 + channel, channel] = 0.9
            return output

        return FunctionRunner(
            detect, metadata={"names": "{0: 'red', 1: 'lime green'}"} if metadata is None else metadata
        )

    return make
