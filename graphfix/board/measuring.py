"""Times a build on a board."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.board.inputs import Input
from graphfix.board.protocol import Link, Request
from graphfix.config.board_times import Measured, Spread
from graphfix.evaluate.options import MIN_CONFIDENCE

DESCRIBE, CHECK, _MEMORY = (Request(verb, is_the_only_one=True) for verb in ("describe", "check", "memory"))


@dataclass(frozen=True)
class Timing:
    inputs: Sequence[Input] = ()
    """They are run in turn. Replies that are there already can be read without them."""
    frames: int = 0

    @property
    def requests(self) -> list[Request]:
        timed = Request("time", [MIN_CONFIDENCE, self.frames], is_the_only_one=True)
        return [*(Request("hold", *each) for each in self.inputs), timed, _MEMORY]

    def measured(self, link: Link, runner: str, timed_on: str) -> Measured:
        *_, times, memory = (link.ask(request).fields for request in self.requests)
        steps = {name: _spread(each) for name, each in times["step_ms"].items() if any(each)}
        return Measured(
            timed_on,
            len(times["frame_ms"]),
            steps,
            _spread(times["frame_ms"]),
            times["in_flight"],
            round(times["in_flight_ms"], 4),
            round(float(np.median(times["cycles"]))) or None,
            # The other runners' buffers are ordinary memory.
            round(float(np.median(memory["ns_per_byte"])), 4) if runner == "driver" else None,
        )


def _spread(milliseconds: Sequence[float]) -> Spread:
    return Spread(*np.percentile(milliseconds, (50, 99, 100)).round(4).tolist())
