"""The two ways in which a read-back fails."""

from graphfix.backends.base import CompilerFault


class Unreadable(Exception):
    """The network is not in a form that Arm's own library writes, so nothing could be compared."""


class Miscompiled(CompilerFault):
    """The compiled network is not the stage."""
