"""The chips that graphfix compiles for. Each is data, made from the user's options."""

from __future__ import annotations

from collections.abc import Callable

from graphfix.errors import GraphfixError
from graphfix.options import Options
from graphfix.targets.base import Target
from graphfix.targets.ethos_n import ethos_n78

TargetFactory = Callable[[Options], Target]
_BUILT_IN: dict[str, TargetFactory] = {"ethos-n78": ethos_n78}


def get_target(options: Options) -> Target:
    if options.target not in _BUILT_IN:
        raise GraphfixError(f"unknown target {options.target!r}; choose from {', '.join(_BUILT_IN)}")
    return _BUILT_IN[options.target](options)
