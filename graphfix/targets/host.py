"""What the board's CPU costs, and its traffic with the NPU. docs/speed.md says which figures a board has confirmed."""

from dataclasses import dataclass

NS_PER_MAC, NS_PER_VALUE, NS_PER_PIXEL = 0.25, 1.0, 6.0
"""Assumed, for one small Arm core at about 1.8 GHz. So are the next four."""
NS_PER_INT8_MAC, NS_PER_LOGIT = 0.06, 2.0
"""In the library's attention kernel, whose dot products do four MACs for the price of one."""
NS_PER_CACHED_BYTE = 0.25
MS_PER_CALL = 0.2
NS_PER_NPU_BYTE = 10.8
"""For reading an Ethos-N's output through TVM. benchmarks/d5_times.py fits it to the times of a real board."""
FAR_SLOWER = 4
"""Work leaves the NPU only if that pays even where the CPU is so many times slower than is assumed."""


@dataclass(frozen=True)
class HandOver:
    """How the CPU gets at the NPU's inputs and outputs."""

    runner: str | None = None
    ns_per_read_byte: float = NS_PER_CACHED_BYTE
    copies: bool = True
    """Whether each call copies all of them. Otherwise only what the CPU reads costs time."""

    @property
    def is_fitted(self) -> bool:
        return self.runner == "tvm"

    @property
    def assumptions(self) -> str:
        cpu = f"{NS_PER_MAC:g} ns a MAC, {NS_PER_VALUE:g} ns a value and {NS_PER_PIXEL:g} ns an input pixel"
        rate = f"{self.ns_per_read_byte:g} ns"
        traffic = {
            None: f"{rate} a byte to hand over",
            "tvm": f"TVM's runner, whose {rate} for each output byte are fitted to a real board",
            "driver": f"the driver's runner, at TVM's {rate} on a real board for each byte that the CPU reads",
        }
        return f"a CPU core that takes {cpu}; {MS_PER_CALL:g} ms to call a stage; {traffic[self.runner]}"

    def reading(self, count: float) -> float:
        """Milliseconds, for so many bytes of output."""
        return count * self.ns_per_read_byte / 1e6

    def copying(self, inputs: int, outputs: int) -> float:
        """Milliseconds that a call takes for an NPU stage with so many bytes in and out."""
        return inputs * NS_PER_CACHED_BYTE / 1e6 + self.reading(outputs) if self.copies else 0


def trip_milliseconds(values: int) -> float:
    """Of leaving the NPU for one simple operator, which reads and writes so many values, and calling it again."""
    return MS_PER_CALL + values * NS_PER_VALUE / 1e6


RUNNERS = {name: HandOver(name, NS_PER_NPU_BYTE, copies=name == "tvm") for name in ("driver", "tvm")}
"""Those of an Ethos-N."""
