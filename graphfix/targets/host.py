"""What the board's CPU is taken to cost: one small Arm core at about 1.8 GHz. No board has confirmed these."""

NS_PER_MAC, NS_PER_VALUE, NS_PER_PIXEL = 0.25, 1.0, 6.0
NS_PER_MOVED_BYTE, NS_PER_SCANNED_BYTE = 0.25, 0.2
MS_PER_CALL = 0.2
ASSUMPTIONS = (
    f"a CPU core that takes {NS_PER_MAC:g} ns a MAC, {NS_PER_VALUE:g} ns a value and {NS_PER_PIXEL:g} ns an input "
    f"pixel; {MS_PER_CALL:g} ms a stage and {NS_PER_MOVED_BYTE:g} ns a byte to hand over"
)
FAR_SLOWER = 4
"""Since those are assumptions, work leaves the NPU only if it is estimated to take so many times as long there."""


def trip_milliseconds(values: int) -> float:
    """Of leaving the NPU for one simple operator, which reads and writes so many values, and calling it again."""
    return MS_PER_CALL + values * (NS_PER_VALUE + NS_PER_MOVED_BYTE) / 1e6
