"""How fast each kind of phase trains."""

from dataclasses import dataclass, replace

from graphfix.train.training import Training


@dataclass(frozen=True)
class Pace:
    rate: float
    """The factor on all of the optimizer's rates."""
    feature_weight: float
    """Features give a far less noisy gradient than outputs do, which matters most while the rate is high."""
    weight_rate: float = 1.0
    """A further factor for the weights, but not their gains or the biases."""


_COMPRESSED = Pace(0.85, 2.0)
"""For one sample a step. It has far to go, so its rate rises with the root of the batch, up to `_HIGHEST_RATE`."""
_HIGHEST_RATE = 2.5
_LOW_BIT = Pace(1.5, 1.0, weight_rate=3.0)
"""A weight must move far before it changes at all."""
_USUAL = Pace(1.0, 2.0)
_GENTLE = replace(_USUAL, rate=0.3)
"""Where little is left that can be learned, a higher rate adds more noise than it removes error."""


def pace_of(training: Training, batch: int, *, is_low_bit: bool) -> Pace:
    if is_low_bit:
        return _LOW_BIT
    if training.is_compressed and not training.earlier:
        return replace(_COMPRESSED, rate=min(_COMPRESSED.rate * batch**0.5, _HIGHEST_RATE))
    return _GENTLE if training.earlier or not training.integer else _USUAL
