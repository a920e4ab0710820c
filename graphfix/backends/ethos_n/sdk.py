"""Finds the user's copy of Arm's Support Library, and tells its release from its header."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from graphfix.backends.ethos_n.variant import DRIVERS
from graphfix.config.toolchain import BILINEAR_RESIZE, DECONV_BY_CHANNEL, OBLONG_POOL, PRODUCT, SILU, ToolchainProfile
from graphfix.errors import GraphfixError, attempt_to

_HEADER = "include/ethosn_support_library/Support.hpp"
_LIBRARIES = "lib/libEthosNSupport.*"
_Version = tuple[int, ...]

_RELEASES: dict[_Version, str] = {
    (3, 2, 0): "23.02",
    (4, 0, 0): "23.05 or 23.08",
    (5, 0, 0): "23.11 or 24.05",
    (5, 0, 1): "24.07 or 24.10",
    (6, 0, 0): "25.03",
}
"""By the library's own version."""
_VERSIONS = {release: version for version, release in _RELEASES.items()}
_NEW_IN_23_02 = "InternalErrorException(const char"
"""Stacks 22.08.1 and 22.11 have the same version number as 23.02, but not this in the header."""
_FORMS = {
    # 23.02 takes a bilinear resize too, but lacks the workaround for the NPU's blending int8 as if it had no sign.
    "23.02": (DECONV_BY_CHANNEL,),
    "25.03": (SILU, PRODUCT, BILINEAR_RESIZE, DECONV_BY_CHANNEL, OBLONG_POOL),
}


def sdk_folder(given: str | os.PathLike[str] | None) -> Path | None:
    """`given`, or else GRAPHFIX_SDK. None if neither is set."""
    folder = given or os.environ.get("GRAPHFIX_SDK", "").strip()
    return Path(os.path.expanduser(folder)).absolute() if folder else None  # noqa: PTH111


@dataclass(frozen=True)
class Sdk:
    folder: Path
    version: _Version
    """The library's own, which is not the stack's release."""

    @classmethod
    def at(cls, folder: Path) -> Sdk:
        if not folder.is_dir():
            raise GraphfixError(f"the SDK {folder} is not a folder")
        for pattern in (_HEADER, _LIBRARIES):
            if not any(path.is_file() for path in folder.glob(pattern)):
                raise GraphfixError(f"{folder} does not hold Arm's Support Library: it has no {pattern}")
        with attempt_to(f"read {folder / _HEADER}"):
            header = (folder / _HEADER).read_text("utf-8", "replace")
        parts = dict(re.findall(r"#define\s+ETHOSN_SUPPORT_LIBRARY_VERSION_(\w+)\s+(\d{1,9})", header))
        if not parts.keys() >= {"MAJOR", "MINOR", "PATCH"}:
            raise GraphfixError(f"{folder / _HEADER} does not give the version of Arm's Support Library")
        sdk = cls(folder, tuple(int(parts[name]) for name in ("MAJOR", "MINOR", "PATCH")))
        oldest = _VERSIONS[DRIVERS[0]]
        if sdk.version < oldest or (sdk.version == oldest and _NEW_IN_23_02 not in header):
            raise GraphfixError(
                f"{folder} has Support Library {sdk.version_text}, from a driver stack before {DRIVERS[0]}, which "
                f"is too old for --sdk; it takes {DRIVERS[0]} or later. Stack 22.11 works through --tvmc"
            )
        return sdk

    @property
    def version_text(self) -> str:
        return ".".join(map(str, self.version))

    @property
    def release(self) -> str:
        return _RELEASES.get(self.version, f"of Support Library {self.version_text}")

    @property
    def driver(self) -> str:
        """The nearest tested release that is no newer."""
        return max(driver for driver in DRIVERS if _VERSIONS[driver] <= self.version)

    @property
    def is_tested(self) -> bool:
        return self.release in DRIVERS

    @property
    def profile(self) -> ToolchainProfile:
        return ToolchainProfile("sdk", self.driver, self.release, _FORMS[self.driver])

    @property
    def files(self) -> list[Path]:
        """Those that a client is built from."""
        return sorted([*(self.folder / _HEADER).parent.glob("*.h*"), *self.folder.glob(_LIBRARIES)])
