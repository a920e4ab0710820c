"""The toolchain profile: what a user's Ethos-N compiler takes, as `graphfix doctor` writes it."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from graphfix.config.json_file import Format
from graphfix.errors import GraphfixError

_FORMAT = Format("graphfix-toolchain", "a toolchain profile from `graphfix doctor`")
Route = Literal["sdk", "tvmc"]

SILU = "silu"
PRODUCT = "product"
BILINEAR_RESIZE = "bilinear-resize"
DECONV_BY_CHANNEL = "per-channel-deconvolution"
OBLONG_POOL = "oblong-max-pool"


@dataclass(frozen=True)
class ToolchainProfile:
    route: Route
    driver: str
    """The tested release of Arm's driver stack whose rules apply."""
    release: str | None = None
    """The one that was found."""
    forms: tuple[str, ...] = ()
    """What it takes beyond upstream TVM 0.18. Those of a later graphfix are passed over."""

    def to_json(self) -> str:
        return _FORMAT.text(asdict(self))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> ToolchainProfile:
        return _FORMAT.read(path, cls._parse)

    @classmethod
    def _parse(cls, content: Any) -> ToolchainProfile:
        route, driver, release, forms = (content.get(key) for key in ("route", "driver", "release", "forms"))
        if route not in get_args(Route):
            raise GraphfixError(f"its route is {route!r}, not one of {', '.join(get_args(Route))}")
        if not isinstance(driver, str) or not isinstance(release, str | None):
            raise GraphfixError('its driver and release must be text, such as "25.03"')
        if not isinstance(forms, list) or not all(isinstance(form, str) for form in forms):
            raise GraphfixError("its forms must be a list of names")
        return cls(content["route"], driver, release, tuple(forms))


def refuse_both_routes(sdk: object, tvmc: object) -> None:
    if sdk and tvmc:
        raise GraphfixError("--sdk and --tvmc are two ways to compile; give one of them")
