"""One step of a frame, and how steps are named."""

import re
from dataclasses import dataclass
from typing import Literal

from graphfix.config.messages import rounded

CALL, READ = "call_", "read_"
"""Before an NPU stage's name: calling it, and reading its outputs."""
NPU_STEP = re.compile(r"(npu(?:_\d+)?)(?:_image_\d+)?")


@dataclass(frozen=True)
class FrameStep:
    name: str
    device: Literal["npu", "cpu"]
    milliseconds: float
    is_measured: bool = False
    """On the user's board."""
    is_fitted: bool = False
    """Whether its rate is fitted to a real board's times."""

    @property
    def basis(self) -> str:
        return "measured" if self.is_measured else "fitted" if self.is_fitted else "assumed"

    @property
    def shown(self) -> str:
        return rounded(self.milliseconds, 3 if self.is_measured else 2 if self.is_fitted else 1)
