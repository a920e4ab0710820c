"""The Ethos-N78's configurations and driver stacks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from graphfix.errors import GraphfixError

DRIVERS = ("23.02", "25.03")

# (TOPS, PLE ratio): SRAM banks, their usual total size in KiB, the MAC engine's output groups, PLE lanes,
# and compute engines.
_PARTS = {
    (1, 2): (8, 448, 8, 2, 2),
    (1, 4): (8, 448, 8, 4, 2),
    (2, 2): (8, 768, 16, 4, 4),
    (2, 4): (8, 768, 16, 8, 4),
    (4, 2): (16, 1024, 16, 8, 4),
    (4, 4): (16, 1024, 16, 16, 8),
    (8, 2): (16, 2048, 32, 16, 8),
}
CASCADING_PARTS = ((1, 4), (4, 2), (4, 4), (8, 2))
"""Those for which stack 25.03 has kernels, in the order of the kernels' ids."""
_BANK_KIB = (32, 48, 56, 64, 80, 96, 112, 128, 256)
_TVM_DEFAULTS = {"tops": 1, "ple_ratio": 2, "sram_size": 0}


@dataclass(frozen=True)
class Variant:
    driver: str
    tops: int
    ple_ratio: int
    sram_bytes: int
    sram_banks: int
    """Also the input channels that the MAC engine takes at once."""
    output_groups: int
    ple_lanes: int
    engines: int

    @classmethod
    def of(cls, driver: str, tops: int, ple_ratio: int, sram: int | None) -> Variant:
        """`sram` is in KiB, and None for the usual size."""
        if driver not in DRIVERS:
            raise GraphfixError(f"unknown driver {driver!r}; choose from {', '.join(DRIVERS)}")
        if (tops, ple_ratio) not in _PARTS:
            parts = ", ".join(f"{tops}/{ratio}" for tops, ratio in _PARTS)
            raise GraphfixError(f"no Ethos-N78 has {tops} TOPS and PLE ratio {ple_ratio}; TOPS/ratio is one of {parts}")
        if driver != DRIVERS[0] and (tops, ple_ratio) not in CASCADING_PARTS:
            parts = ", ".join(f"{tops}/{ratio}" for tops, ratio in CASCADING_PARTS)
            raise GraphfixError(
                f"driver stack {driver} has no kernels for {tops} TOPS and PLE ratio {ple_ratio}, so it compiles "
                f"nothing for that part; it takes TOPS/ratio {parts}, and stack {DRIVERS[0]} takes all"
            )
        banks, usual, *engines = _PARTS[tops, ple_ratio]
        sizes = [banks * size for size in _BANK_KIB]
        if sram not in (None, *sizes):
            raise GraphfixError(
                f"--sram {sram} KiB does not exist at {tops} TOPS; choose from {', '.join(map(str, sizes))}"
            )
        return cls(driver, tops, ple_ratio, (sram or usual) * 1024, banks, *engines)

    @classmethod
    def from_settings(cls, settings: Mapping[str, str], driver: str = DRIVERS[0]) -> Variant:
        """Those of a back end, which are tvmc's, and have its defaults."""
        try:
            tops, ratio, sram = (int(settings.get(name, usual)) for name, usual in _TVM_DEFAULTS.items())
        except ValueError as error:
            raise GraphfixError(f"the back end's settings {dict(settings)} name no Ethos-N78") from error
        return cls.of(driver, tops, ratio, sram // 1024 or None)

    @property
    def is_cascading(self) -> bool:
        """Whether the driver has Arm's newer compiler, which lifts several limits."""
        return self.driver != "23.02"
