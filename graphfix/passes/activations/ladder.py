"""Magnifies single channels inside a hinge, so that int8 gives them more steps.

A hinge has one floor and one zero for all channels. So the more a channel is magnified, the less it has of the leaky
part between them, and the closer it comes to a plain clip: it trades error of fit for error of rounding.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from graphfix.passes.activations.distribution import FitProblem, Points
from graphfix.passes.activations.hinge import Hinge
from graphfix.passes.activations.hinge_fit import own_fields, step_channels

RUNG = 2**0.5
"""The factor between two magnifications that are tried."""
_ROUNDS = 2
_ARRAYS = [each.name for each in fields(Hinge) if each.type == "np.ndarray"]


@dataclass(frozen=True)
class Ladder:
    """Fits of one activation, each with all channels magnified by one more `RUNG` than the last."""

    hinges: list[Hinge]
    errors: np.ndarray
    """The mean square, [rungs, channels]."""

    def hinge(self, rungs: np.ndarray, layer_rung: int) -> Hinge:
        """Channel c is magnified by `rungs[c]`. The first `layer_rung` rungs move the floor too, so are exact."""
        own, channels, factor = rungs - layer_rung, np.arange(len(rungs)), RUNG**layer_rung
        arrays = {name: np.stack([getattr(each, name) for each in self.hinges])[own, channels] for name in _ARRAYS}
        hinge = replace(self.hinges[0], **arrays)
        grown = ("scale", "shift", "branch_scale", "branch_shift", "floor", "lift", "branch_top")
        # From the rungs alone, so that channels which are added together get exactly the same gain.
        gain = self.hinges[0].gain / RUNG**rungs
        return replace(hinge, gain=gain, **{name: getattr(hinge, name) * factor for name in grown})


def ladder(hinge: Hinge, problem: FitProblem, top: int) -> Ladder:
    points, own = problem.points, [name for name in own_fields(hinge, problem) if name != "gain"]
    hinges = [hinge]
    for _ in range(top):
        hinge = _best(points, *(_magnified(hinge, points, pivot, "offset" in own) for pivot in _pivots(hinge, points)))
        damping = np.full(len(points.x), 1e-2)
        for _ in range(_ROUNDS):
            hinge, damping = step_channels(hinge, points, own, damping, relative=True)
        hinges.append(hinge)
    return Ladder(hinges, np.stack([points.errors(each) for each in hinges]))


def _pivots(hinge: Hinge, points: Points) -> list[np.ndarray]:
    """What stays in place: the corner of the two asymptotes, or the mean of a channel that keeps to one piece."""
    return [np.full(len(points.x), hinge.alpha * hinge.floor), (points.weight * hinge.line(points.x)).sum(axis=1)]


def _magnified(hinge: Hinge, points: Points, pivot: np.ndarray, has_offset: bool) -> Hinge:
    grown = replace(hinge, scale=hinge.scale * RUNG, shift=(hinge.shift - pivot) * RUNG + pivot, gain=hinge.gain / RUNG)
    if not has_offset:
        return grown
    return replace(grown, offset=grown.offset + (points.weight * (points.y - grown(points.x))).sum(axis=1))


def _best(points: Points, first: Hinge, second: Hinge) -> Hinge:
    is_first = points.errors(first) <= points.errors(second)
    return replace(first, **{name: np.where(is_first, getattr(first, name), getattr(second, name)) for name in _ARRAYS})
